//! A write that has begun and not ended: one call's, or all that a transaction scope has made in
//! one cache. Its fences and intents are renewed for as long as it lasts.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use cocache_api::{BoxFuture, Error, RecordWrite, StoreWrite, Token, WriteOutcome};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Author, Changed, LocalChange, Writer};
use crate::{
    backlog::{Eviction, Schedule},
    key::StorageKey,
    local::Stamp,
    records::Prepared,
    tasks::{Alarm, Unstoppable},
    transaction::{Changes, Commit, Participant},
};

/// A fence is renewed this often within `fence_ttl`, so that it outlasts one renewal that fails.
pub(crate) const RENEWALS_PER_TTL: u32 = 3;
/// Where no fence keeps old values out, the evictions after a commit in doubt begin at this fraction
/// of `fence_ttl`.
const UNFENCED_FRACTION: u32 = 128;

/// Dropping it unfinished leaves its commit in doubt.
pub(super) struct OpenWrite<V: Send + Sync + 'static> {
    state: Arc<State<V>>,
    /// `None` where there is nothing to renew.
    _renewal: Option<Alarm>,
}

/// What the renewal's task shares with the writer.
struct State<V> {
    writer: Arc<Writer<V>>,
    token: Token,
    owed: Mutex<Owed>,
    /// Held during a renewal, which would put a fence back up if it landed after the end.
    renewing: tokio::sync::Mutex<()>,
}

/// What has to be done at the end.
#[derive(Default)]
struct Owed {
    changes: Changes,
    /// The prefixes that the store may hold an intent for.
    intents: BTreeSet<StorageKey>,
    /// Whether the store acknowledged the fences. Otherwise they may have landed after a later write,
    /// and so not have noticed it.
    is_fenced: bool,
    /// Nor would a fence have noticed it that a renewal has put in the place of one that had lapsed.
    is_renewed: bool,
    /// With no shared tier, the stamp of a write's only key does the fence's job of noticing other
    /// writers.
    stamp: Option<Stamp>,
}

impl<V: Send + Sync + 'static> OpenWrite<V> {
    pub(super) fn new(writer: &Arc<Writer<V>>) -> Self {
        let (token, owed, renewing) = (writer.entropy.token(), Mutex::default(), ().into());
        let state = Arc::new(State { writer: Arc::clone(writer), token, owed, renewing });
        // A task of its own goes on while the writer's is busy, or is not being polled.
        let renewed = Arc::downgrade(&state);
        let renew =
            || writer.renewals.set(&writer.tasks.runtime(), || State::keep_renewing(renewed));
        Self { state, _renewal: (writer.has_fences() || writer.has_intents()).then(renew) }
    }

    /// Fences the keys of `changes`, and tells the store of their prefixes. It fails if fences are
    /// required, and one is not up.
    pub(super) async fn extend(&self, changes: Changes) -> Result<WriteOutcome, Error> {
        let intents: BTreeSet<_> = changes.prefixes().cloned().collect();
        {
            let mut owed = self.state.owed.lock();
            owed.changes.keys.extend(changes.keys.iter().cloned());
            owed.intents.extend(intents.iter().cloned());
        }
        let (writer, failovers) = (&self.state.writer, self.state.writer.backlog.failovers());
        let (raised, has_intents) = self.state.raise(&changes.keys, &intents).await;
        let mut required = Ok(());
        if writer.settings.requires_fences {
            let is_up = raised.outcome == WriteOutcome::Applied && has_intents;
            required = Box::pin(writer.require_fences(&changes, is_up, failovers)).await;
        }
        // Only now can the source be touched. A caller who leaves earlier has changed nothing.
        let mut owed = self.state.owed.lock();
        if required.is_ok() {
            owed.changes.clears.extend(changes.clears);
            owed.changes.unnamed.extend(changes.unnamed);
        }
        owed.is_fenced = raised.acknowledged;
        owed.stamp = raised.stamp.filter(|_| owed.changes.keys.len() == 1);
        required.map(|()| raised.outcome)
    }

    /// For a write that ends without having touched the source.
    pub(super) fn forget_clears(&self) {
        self.state.owed.lock().changes.clears.clear();
    }

    /// Ends the write, for the `named` keys too. What matters to this instance's own reads is done
    /// before it returns, and the rest finishes whether it is awaited or not.
    pub(super) fn finish(
        &self,
        commit: Commit,
        named: Vec<StorageKey>,
        saved: Option<(StorageKey, Prepared<V>)>,
    ) -> Unstoppable<'_, WriteOutcome> {
        let (state, writer) = (Arc::clone(&self.state), &self.state.writer);
        let mut owed = std::mem::take(&mut *state.owed.lock());
        owed.changes.keys.extend(named);
        // A closed cache cannot evict again, so only a fence can see to that.
        let is_stranded = commit == Commit::Unconfirmed && writer.local.is_closed();
        let commit = if is_stranded { Commit::InDoubt } else { commit };
        state.clear_unnamed(&mut owed.changes);
        if commit != Commit::Settled {
            state.doubt(&owed.changes, commit);
        }
        writer.tasks.tracked(async move {
            let _renewing = state.renewing.lock().await;
            state.end(owed, commit, saved).await
        })
    }
}

impl<V: Send + Sync + 'static> State<V> {
    /// A renewal is a whole change, since the fence may have lapsed and let an old value in.
    async fn keep_renewing(state: Weak<Self>) {
        let open = || state.upgrade().filter(|state| !state.writer.backlog.has_stopped());
        while let Some(state) = open() {
            state.renew().await;
            let interval = state.writer.settings.fence_ttl / RENEWALS_PER_TTL;
            drop(state);
            sleep(interval).await;
        }
    }

    async fn renew(&self) {
        let _renewing = self.renewing.lock().await;
        let (keys, intents) = {
            let mut owed = self.owed.lock();
            owed.is_renewed = true;
            (owed.changes.keys.clone(), owed.intents.clone())
        };
        self.raise(&keys, &intents).await;
    }

    /// Where there are no fences, both ends of a write are plain evictions. Also returns whether the store has
    /// taken the intents, if it keeps any.
    async fn raise(
        &self,
        keys: &BTreeSet<StorageKey>,
        intents: &BTreeSet<StorageKey>,
    ) -> (Changed, bool) {
        let (writer, life) = (&self.writer, self.writer.settings.fence_life());
        let write = if writer.has_fences() {
            StoreWrite::Fence(self.token, life)
        } else {
            StoreWrite::Evict
        };
        let writes = keys.iter().map(|key| (Arc::clone(key), write.clone())).collect();
        let fences = writer.change(writes, Author::Caller);
        let (raised, is_put) = tokio::join!(fences, writer.put_intents(self.token, intents));
        (raised, is_put || !writer.has_intents())
    }

    /// Turns the keys that no result has named into clears. A run of failing writes shares one clear
    /// for each `fence_ttl`, since a clear is costly.
    fn clear_unnamed(&self, changes: &mut Changes) {
        let Writer { backlog, settings, monitor, .. } = &*self.writer;
        if changes.unnamed.is_empty() {
            return;
        }
        monitor.clearing_unnamed_keys();
        if self.writer.check_clear().is_err() {
            changes.unnamed.clear();
            return self.writer.drop_copies();
        }
        let is_shared = |prefix: &mut StorageKey| {
            backlog.doubts.has_recent(&Eviction::Prefix(Arc::clone(prefix)), settings.fence_life())
        };
        changes.clears.extend(changes.unnamed.extract_if(.., |prefix| !is_shared(prefix)));
    }

    /// Has `changes` evicted again later, for a commit that may still arrive.
    fn doubt(&self, changes: &Changes, commit: Commit) {
        let Writer { backlog, settings, usage, .. } = &*self.writer;
        let life = settings.fence_life();
        // A commit that is later than the TTL leaves an old value for less time than it was late.
        // A cache that knows of no source may hold only what was `set`, which each eviction would destroy.
        let may_be_late = commit == Commit::InDoubt || usage.knows_of_source();
        let last = if may_be_late { settings.longest_life().max(life) } else { life };
        let is_exposed = commit == Commit::InDoubt && !self.writer.has_fences();
        let first = if is_exposed { life / UNFENCED_FRACTION } else { life };
        let keys = changes.keys.iter().cloned().map(Eviction::Key);
        backlog.doubts.add(keys, Schedule { first, last });
        let prefixes = changes.prefixes().cloned().map(Eviction::Prefix);
        backlog.doubts.add(prefixes, Schedule { first: life, last });

        // A write that was dropped ends in another task, which this instance's next read may overtake.
        for key in &changes.keys {
            self.writer.drop_copy(key);
        }
    }

    async fn end(
        &self,
        owed: Owed,
        commit: Commit,
        saved: Option<(StorageKey, Prepared<V>)>,
    ) -> WriteOutcome {
        let Owed { changes, intents, is_fenced, is_renewed, stamp } = owed;
        let (writer, token, lag) = (&self.writer, self.token, self.writer.settings.replica_lag);
        let may_store = commit == Commit::Settled && is_fenced && !is_renewed && lag.is_zero();
        let saved = saved.filter(|(_, saved)| may_store && saved.is_storable());
        let hold = if commit == Commit::InDoubt { writer.settings.fence_life() } else { lag };

        let (mut writes, mut local) =
            (Vec::new(), LocalChange { expected: stamp, validity: Vec::new() });
        for key in &changes.keys {
            let saved = saved.as_ref().filter(|(own, _)| own == key).map(|(_, saved)| saved);
            let write = match (writer.has_fences(), saved) {
                (true, _) if !hold.is_zero() => StoreWrite::Hold(token, hold),
                (true, Some(saved)) => saved.write(RecordWrite::Unfence(token)),
                (true, None) => StoreWrite::Unfence(token, None),
                (false, Some(saved)) if stamp.is_some() => saved.write(RecordWrite::Set),
                (false, _) => StoreWrite::Evict,
            };
            writes.push((Arc::clone(key), write));
            local.validity.push(saved.and_then(|saved| saved.found.validity.clone()));
        }
        let mut outcome = writer.change_with(writes, Author::Caller, local).await.outcome;

        // An intent stays wherever this process may still owe a clear, in case it ends first.
        let mut owing = BTreeSet::new();
        for prefix in &changes.clears {
            let cleared = writer.clear_after_write(prefix).await;
            outcome = outcome.and(cleared);
            owing.extend((cleared != WriteOutcome::Applied).then(|| Arc::clone(prefix)));
        }
        if commit != Commit::Settled {
            owing.extend(changes.prefixes().cloned());
        }
        writer.end_intents(token, &intents, &owing).await;
        outcome
    }
}

impl<V: Send + Sync + 'static> Participant for OpenWrite<V> {
    fn add(&self, changes: Changes) -> BoxFuture<'_, Result<WriteOutcome, Error>> {
        Box::pin(self.extend(changes))
    }

    fn forget_unnamed(&self, prefixes: &[StorageKey]) {
        let unnamed = &mut self.state.owed.lock().changes.unnamed;
        for prefix in prefixes {
            if let Some(at) = unnamed.iter().position(|own| own == prefix) {
                unnamed.swap_remove(at);
            }
        }
    }

    fn renew(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.state.renew())
    }

    fn clear(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let clears = self.state.owed.lock().changes.clears.clone();
            for prefix in &clears {
                self.state.writer.clear_after_write(prefix).await;
            }
        })
    }

    fn end(self: Arc<Self>, commit: Commit) -> BoxFuture<'static, WriteOutcome> {
        Box::pin(async move { self.finish(commit, Vec::new(), None).await })
    }
}

impl<V: Send + Sync + 'static> Drop for OpenWrite<V> {
    fn drop(&mut self) {
        let is_owed = {
            let owed = self.state.owed.lock();
            !owed.changes.is_empty() || !owed.intents.is_empty()
        };
        if is_owed {
            self.finish(Commit::InDoubt, Vec::new(), None).detach();
        }
    }
}
