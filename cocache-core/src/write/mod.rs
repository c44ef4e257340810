//! The write path. Every change takes the same four steps: invalidate locally, change the shared
//! tier, invalidate locally again, publish. Once begun, they finish.

mod clear;
mod fence;
mod guard;
mod intents;
mod open;
mod receipts;
mod required;
mod restore;
mod retry;
mod set;
mod unfence;

use std::sync::Arc;

use cocache_api::{
    __validity::Validity, Error, Intent, RecordWrite, StoreWrite, Token, WriteOutcome,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

#[cfg(feature = "macros")]
pub(crate) use self::fence::Ending;
pub use self::guard::WriteGuard;
pub(crate) use self::{
    fence::Fence, open::RENEWALS_PER_TTL, receipts::Receipts, restore::RestoreGuard,
    retry::Retrier, unfence::LeftFences,
};
use crate::{
    backlog::{AnyTier, Backlog, Eviction, Siblings},
    bus::Announcer,
    entropy::Entropy,
    key::{KeySpace, StorageKey},
    local::{Found, LocalTier, Provenance, ReadContext, Stamp},
    observe::{Count, Monitor},
    records::Recorder,
    settings::Settings,
    shared::{Announcements, SharedTier, is_uncacheable},
    tasks::{Alarms, Tasks, Unstoppable},
    transaction::{Changes, Member},
    usage::Usage,
    written::note_write,
};

/// What an instance knows of its own intents.
pub(crate) struct Intents {
    /// For the clears that are still owed after their writes have ended.
    shared_token: Token,
    unremoved: Mutex<Vec<Intent>>,
}

impl Intents {
    pub(crate) fn new(shared_token: Token) -> Self {
        Self { shared_token, unremoved: Mutex::default() }
    }
}

/// Writes to distinct keys.
type Writes<V> = Vec<(StorageKey, StoreWrite<V>)>;

/// Who makes a change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    /// A caller, who should not wait for a bus that is known to fail.
    Caller,
    /// The timer, whose evictions are themselves the repeats.
    Timer,
    /// The retry queue, which has to find out whether the bus is back.
    Retry,
}

/// What a change needs where there is no shared tier, and so stores its values locally.
#[derive(Default)]
struct LocalChange {
    /// A value is kept only if its key's stamp is still this.
    expected: Option<Stamp>,
    /// Those of each write, if any has them.
    validity: Vec<Option<Arc<Validity>>>,
}

struct Changed {
    outcome: WriteOutcome,
    /// Whether the shared tier acknowledged every write.
    acknowledged: bool,
    /// Why a value could not be stored. Its key was evicted instead.
    rejected: Option<Error>,
    /// The last key's stamp after the second invalidation.
    stamp: Option<Stamp>,
    /// Its number among the recent changes, if it is one and was acknowledged.
    number: Option<u64>,
}

/// How far one write has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Failed,
    Stored,
    Published,
}

/// A change that has begun. If it is dropped unfinished, by a panic in the store or because its
/// runtime has ended, its keys are queued.
struct Pending<V: Send + Sync> {
    writer: Arc<Writer<V>>,
    writes: Writes<V>,
}

impl<V: Send + Sync> Drop for Pending<V> {
    fn drop(&mut self) {
        let keys: Vec<_> = self.writes.drain(..).map(|(key, _)| key).collect();
        self.writer.backlog.evict_soon(&keys);
        // The local tier may be what panicked, and a second panic would abort the process.
        if !std::thread::panicking() {
            for key in &keys {
                self.writer.drop_copy(key);
            }
        }
    }
}

pub(crate) struct Writer<V> {
    pub(crate) keys: KeySpace,
    pub(crate) local: Arc<LocalTier<V>>,
    /// `None` on a bus that has no address.
    pub(crate) siblings: Option<Arc<Siblings>>,
    /// Whether this is a repository without reads, whose writes drop its siblings' copies.
    pub(crate) only_writes: bool,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) recorder: Option<Arc<Recorder<V>>>,
    pub(crate) announcer: Announcer,
    /// Whether the store publishes on the announcer's bus, which saves each change a round trip.
    pub(crate) store_publishes: bool,
    pub(crate) backlog: Arc<Backlog>,
    /// `None` in a cache that was built with a source, or whose store has no markers.
    pub(crate) receipts: Option<Arc<Receipts<V>>>,
    pub(crate) intents: Intents,
    pub(crate) left_fences: LeftFences,
    /// For the first renewal of each open write.
    pub(crate) renewals: Alarms,
    pub(crate) usage: Arc<Usage>,
    pub(crate) announcements: Arc<Announcements>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V: Send + Sync> Writer<V> {
    /// Invalidates `key` wherever this process reads what is written here. Returns its new stamp.
    fn drop_copy(&self, key: &str) -> Stamp {
        self.other_tiers().for_each(|tier| tier.drop_copy(key));
        self.local.invalidate(key)
    }

    /// The same for every key.
    fn drop_copies(&self) {
        self.other_tiers().for_each(|tier| tier.drop_copies());
        self.local.reset();
    }

    fn other_tiers(&self) -> impl Iterator<Item = Arc<dyn AnyTier>> {
        self.siblings.iter().filter(|_| self.only_writes).flat_map(|it| it.readers.all())
    }
}

impl<V: Send + Sync + 'static> Writer<V> {
    /// For an eviction of the cache's own, which has no caller to refuse.
    pub(crate) async fn evict(self: &Arc<Self>, keys: Vec<StorageKey>) -> WriteOutcome {
        self.try_evict(keys).await.unwrap_or_else(|_| self.backlog.queued_outcome())
    }

    /// Inside a transaction scope an eviction is a fence, and fails if that is required and not up.
    pub(crate) async fn try_evict(
        self: &Arc<Self>,
        keys: Vec<StorageKey>,
    ) -> Result<WriteOutcome, Error> {
        match Member::of_current_scope() {
            Some(member) => self.add_to_scope(member, Changes::of_keys(keys)).await,
            None => Ok(self.change(evictions(keys), Author::Caller).await.outcome),
        }
    }

    fn has_fences(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.capabilities().fences())
    }

    /// `None` too once the cache has turned out to be read with loaders.
    fn receipts(&self) -> Option<&Arc<Receipts<V>>> {
        self.receipts.as_ref().filter(|_| !self.usage.reloads())
    }

    /// Has the recent changes repeated on a new master, which may lack them.
    pub(crate) fn fail_over(&self) {
        let repeats = self.backlog.repeats(self.usage.holds_only_copies());
        match self.receipts() {
            Some(receipts) => receipts.defer(repeats),
            None => self.backlog.queue.push_all(repeats.into_iter().map(|repeat| repeat.eviction)),
        }
        if let Some(shared) = &self.shared {
            shared.admission.server_changed();
        }
        // Last, so that a reader who sees the count move also finds the queue and waits for the check.
        self.backlog.count_failover();
        self.drop_copies();
    }

    fn change(self: &Arc<Self>, writes: Writes<V>, author: Author) -> Unstoppable<'_, Changed> {
        self.change_with(writes, author, LocalChange::default())
    }

    fn change_with(
        self: &Arc<Self>,
        writes: Writes<V>,
        author: Author,
        local: LocalChange,
    ) -> Unstoppable<'_, Changed> {
        if author == Author::Caller {
            self.tasks.worker.follow_caller();
            note_write();
        }
        let cache = &**self.monitor.name();
        let span = tracing::debug_span!("cocache.change", cache, keys = writes.len());
        let mut pending = Pending { writer: Arc::clone(self), writes };
        let steps = async move {
            let changed = pending.writer.four_steps(&pending.writes, author, local).await;
            pending.writes.clear();
            changed
        };
        self.tasks.tracked(steps.instrument(span))
    }

    async fn four_steps(&self, writes: &Writes<V>, author: Author, local: LocalChange) -> Changed {
        let mut changed = Changed {
            outcome: WriteOutcome::Applied,
            acknowledged: true,
            rejected: None,
            stamp: None,
            number: None,
        };
        let progress = match &self.shared {
            Some(shared) => self.change_both_tiers(shared, writes, author, &mut changed).await,
            None => self.change_local_tier(writes, local, &mut changed),
        };

        // Announcing a change that the store lacks would only make peers copy the old value again.
        let keys = keys_at(Progress::Stored, writes, &progress);
        let bus_is_down = author != Author::Retry
            && self.announcer.is_failing()
            && !self.backlog.queue.is_empty()
            && !self.local.is_closed();
        let published = if bus_is_down { 0 } else { self.announcer.publish(&keys).await };
        self.backlog.evict_soon(&keys[published..]);

        if author == Author::Caller {
            self.repeat_after_replica_lag(writes, &progress);
        }
        let has_receipt = self.leave_receipt(writes, changed.number).await;
        if published < keys.len() || !changed.acknowledged || !has_receipt {
            changed.outcome = self.backlog.queued_outcome();
            self.monitor.add(Count::QueuedWrites, usize::from(author == Author::Caller));
        }
        changed
    }

    async fn change_both_tiers(
        &self,
        shared: &SharedTier<V>,
        writes: &Writes<V>,
        author: Author,
        changed: &mut Changed,
    ) -> Vec<Progress> {
        for (key, _) in writes {
            self.drop_copy(key);
        }
        let noted = (author != Author::Retry).then(|| {
            let evictions = writes.iter().map(|(key, _)| Eviction::Key(Arc::clone(key)));
            self.backlog.recent.note(evictions.collect())
        });
        let mut results = self.store(shared, writes).await;

        // A value that cannot be stored must not leave the old one in its place.
        let unstorable: Vec<_> = (0..writes.len())
            .filter(|&at| results[at].as_ref().is_err_and(is_uncacheable))
            .collect();
        let instead: Writes<V> = unstorable
            .iter()
            .map(|&at| (Arc::clone(&writes[at].0), without_value(&writes[at].1)))
            .collect();
        for (at, result) in unstorable.into_iter().zip(self.store(shared, &instead).await) {
            changed.rejected = std::mem::replace(&mut results[at], result).err();
        }
        let progress: Vec<_> =
            results.into_iter().map(|result| result.unwrap_or(Progress::Failed)).collect();

        // Queued first: from the second invalidation on, readers have to keep off the shared tier.
        let failed = keys_at(Progress::Failed, writes, &progress);
        self.backlog.evict_soon(&failed);
        for ((key, write), _) in
            writes.iter().zip(&progress).filter(|(_, it)| **it == Progress::Failed)
        {
            self.left_fences.note(key, write);
        }
        changed.acknowledged = failed.is_empty();
        let taken = noted.filter(|_| changed.acknowledged);
        changed.number = taken.map(|change| self.backlog.recent.acknowledge(&change));

        // A reader may have copied the old shared value meanwhile, and this instance ignores its
        // own event.
        for (key, _) in writes {
            self.drop_copy(key);
        }
        progress
    }

    async fn store(
        &self,
        shared: &SharedTier<V>,
        writes: &Writes<V>,
    ) -> Vec<Result<Progress, Error>> {
        let results = if self.store_publishes {
            shared.write_and_publish(writes, self.announcer.client_id()).await
        } else {
            shared.write(writes).await
        };
        let progress = |published| {
            if !(self.store_publishes && published) {
                return Progress::Stored;
            }
            self.monitor.add(Count::EventsPublished, 1);
            Progress::Published
        };
        results.into_iter().map(|result| result.map(progress)).collect()
    }

    fn change_local_tier(
        &self,
        writes: &Writes<V>,
        LocalChange { expected, validity }: LocalChange,
        changed: &mut Changed,
    ) -> Vec<Progress> {
        let mut validity = validity.into_iter();
        for (key, write) in writes {
            let validity = validity.next().flatten();
            match write {
                StoreWrite::Set(entry) => {
                    let read = ReadContext { began: Instant::now(), degraded: false };
                    self.other_tiers().for_each(|tier| tier.drop_copy(key));
                    self.local.replace(
                        key,
                        expected,
                        &Found::new(entry.clone(), validity, Provenance::Local),
                        read,
                    );
                }
                _ => changed.stamp = Some(self.drop_copy(key)),
            }
        }
        vec![Progress::Stored; writes.len()]
    }

    /// A change that stores a value waits for its receipt, since a failover may evict it until then.
    /// Returns `false` if that one failed.
    async fn leave_receipt(&self, writes: &Writes<V>, number: Option<u64>) -> bool {
        let (Some(receipts), Some(shared), Some(number)) = (self.receipts(), &self.shared, number)
        else {
            return true;
        };
        let partitions = writes.iter().map(|(key, _)| shared.partition(key)).collect();
        let receipts = Arc::clone(receipts);
        let receipt = self.tasks.tracked(async move { receipts.write(number, partitions).await });
        let stores = |(_, write): &(_, StoreWrite<V>)| {
            matches!(write, StoreWrite::Set(_) | StoreWrite::Record(RecordWrite::Set, _))
        };
        !writes.iter().any(stores) || receipt.await
    }

    /// A key that is left empty and unfenced could be filled from a replica that lags.
    fn repeat_after_replica_lag(&self, writes: &Writes<V>, progress: &[Progress]) {
        let lag = self.settings.replica_lag;
        if !lag.is_zero() {
            let exposed = writes.iter().zip(progress).filter(|((_, write), progress)| {
                matches!(write, StoreWrite::Evict) || **progress == Progress::Failed
            });
            self.backlog.evict_after(exposed.map(|((key, _), _)| Arc::clone(key)), lag);
        }
    }
}

fn evictions<V>(keys: impl IntoIterator<Item = StorageKey>) -> Writes<V> {
    keys.into_iter().map(|key| (key, StoreWrite::Evict)).collect()
}

fn keys_at<V>(stage: Progress, writes: &Writes<V>, progress: &[Progress]) -> Vec<StorageKey> {
    let at_stage = writes.iter().zip(progress).filter(|(_, progress)| **progress == stage);
    at_stage.map(|((key, _), _)| Arc::clone(key)).collect()
}

fn without_value<V>(write: &StoreWrite<V>) -> StoreWrite<V> {
    match write {
        StoreWrite::Unfence(token, _) | StoreWrite::Record(RecordWrite::Unfence(token), _) => {
            StoreWrite::Unfence(*token, None)
        }
        _ => StoreWrite::Evict,
    }
}
