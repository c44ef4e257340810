//! Puts a loaded value into the tiers, as far as it may be kept. A fill publishes nothing.
//!
//! Each tier refuses a value that an eviction has overtaken: the shared one because the lease is gone,
//! and the local one because the key's stamp has moved.

use std::{sync::Arc, time::Duration};

use cocache_api::{RecordWrite, Seen, StoreWrite, Token};
use foldhash::HashSet;
use tokio::time::Instant;

use super::{
    caller::Caller,
    job::{Answers, Job},
};
use crate::{
    clock::{Clock, later},
    key::{PerKey, StorageKey},
    local::{Found, Keep, LocalTier, ReadContext},
    observe::{Count, Monitor},
    records::Prepared,
    settings::Settings,
    shared::{SharedTier, is_uncacheable},
    tasks::Tasks,
    write::Writer,
};

/// For how long a flight that has answered early can still be joined.
const EARLY_WINDOW: Duration = Duration::from_millis(500);

/// Leases that no fill has taken over. Dropping them releases them, so that a load which fails,
/// panics or is cancelled keeps nobody waiting.
pub(super) struct Leases<'a, V: Send + Sync + 'static> {
    pub(super) filler: &'a Filler<V>,
    pub(super) token: Token,
    pub(super) keys: PerKey<StorageKey>,
}

impl<V: Send + Sync + 'static> Leases<'_, V> {
    /// Releases the `unfilled` keys, by being dropped, and leaves the others to their fills.
    pub(super) fn release_only(mut self, unfilled: &HashSet<StorageKey>) {
        self.keys.retain(|key| unfilled.contains(key));
    }
}

impl<V: Send + Sync + 'static> Drop for Leases<'_, V> {
    fn drop(&mut self) {
        self.filler.write_once(
            self.keys.drain(..).map(|key| (key, StoreWrite::Release(self.token))).collect(),
        );
    }
}

type Fill<V> = (Job<V>, Prepared<V>);

enum Destination {
    /// The shared tier, and the local one if that takes it.
    Shared(RecordWrite),
    LocalOnly(Keep),
}

struct Filled<V> {
    job: Job<V>,
    found: Found<V>,
    /// Whether the value itself cannot be stored, so that an old entry of its key has to go.
    is_unstorable: bool,
}

pub(crate) struct Filler<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) writer: Arc<Writer<V>>,
    pub(crate) clock: Clock,
    pub(crate) settings: Arc<Settings>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> Filler<V> {
    /// Caches the results of a load that `began` then, and finishes the flights.
    ///
    /// It cannot be cancelled: without leases, leaving between the write and the second look at the
    /// stamp would leave an old value in the shared tier.
    pub(super) async fn fill(
        self: &Arc<Self>,
        loaded: PerKey<Fill<V>>,
        began: Instant,
        caller: Caller,
    ) -> Answers<V> {
        // A load that has made this read has to know whether the store took this answer.
        let early = if caller.is_in_load || caller.must_ask_store() {
            None
        } else {
            self.answer_early(&loaded)
        };
        let filler = Arc::clone(self);
        let fill = self.tasks.tracked(async move { filler.fill_tiers(loaded, began).await });
        match early {
            // The usual case: the caller returns now, and the fill goes on in a task of its own.
            Some(answers) => {
                fill.start();
                answers
            }
            None => fill.await,
        }
    }

    /// Answers without waiting for the shared tier, if every key is under a lease. The store then
    /// refuses an outdated value by itself, so nothing is left for the caller to see to.
    ///
    /// The local copy does wait. Until then the flight stands in for it, for a short window,
    /// which the entry has to outlive.
    fn answer_early(&self, loaded: &[Fill<V>]) -> Option<Answers<V>> {
        let date = self.clock.now() + EARLY_WINDOW;
        // Those who refuse an unproven result need its tags to be stored before they try again.
        let may = |(job, Prepared { found, .. }): &Fill<V>| {
            job.lease.is_some() && !found.entry.ttl_at().is_expired(date) && !found.is_unproven()
        };
        if !loaded.iter().all(may) {
            return None;
        }
        let until = later(Instant::now(), EARLY_WINDOW.min(self.settings.local_ttl));
        let answer = |(job, Prepared { found, .. }): &Fill<V>| {
            if let Some(leader) = &job.leader {
                leader.answer_early(found.clone(), until);
            }
            (job.position, Some(found.clone()))
        };
        Some(loaded.iter().map(answer).collect())
    }

    /// The shared tier comes first, since its answer says whether a local copy may be kept.
    async fn fill_tiers(&self, loaded: PerKey<Fill<V>>, began: Instant) -> Answers<V> {
        let (mut done, mut sent, mut writes) = (PerKey::new(), PerKey::new(), PerKey::new());
        for (job, entry) in loaded {
            let is_unstorable = entry.rejected.is_some()
                || entry.found.keep == Keep::Nowhere
                || entry.found.entry.ttl_at().is_expired(self.clock.now());
            match self.destination(&job) {
                Destination::Shared(write) => {
                    writes.push((Arc::clone(job.key()), entry.write(write)));
                    sent.push(Filled { job, found: entry.found, is_unstorable });
                }
                Destination::LocalOnly(keep) => {
                    let found = self.fill_local(&job, entry.found, keep, began);
                    done.push(Filled { job, found, is_unstorable });
                }
            }
        }

        let (mut overtaken, mut unused_leases) = (Vec::new(), Vec::new());
        let stored = match &self.shared {
            Some(shared) => shared.write(&writes).await,
            None => Vec::new(),
        };
        for (Filled { job, found, is_unstorable }, stored) in sent.into_iter().zip(stored) {
            let is_rejected = stored.as_ref().is_err_and(is_uncacheable);
            let found = match stored {
                Ok(true) => self.fill_local(&job, found, Keep::Everywhere, began),
                // An eviction has taken the lease away.
                Ok(false) => self.fill_local(&job, found, Keep::Nowhere, began),
                Err(_) if is_rejected => found.kept(Keep::Nowhere),
                Err(_) => self.fill_local(&job, found, Keep::Briefly, began),
            };
            match job.lease {
                Some(token) if stored.is_err() => {
                    unused_leases.push((Arc::clone(job.key()), StoreWrite::Release(token)));
                }
                // An eviction may have passed just before the write, and has to be repeated.
                None if !self.is_current(&job) => overtaken.push(Arc::clone(job.key())),
                _ => {}
            }
            done.push(Filled { job, found, is_unstorable: is_unstorable || is_rejected });
        }
        self.write_once(unused_leases);
        if !overtaken.is_empty() {
            Box::pin(self.writer.evict(overtaken)).await;
        }
        let outdated = done.iter().filter(|it| it.is_unstorable).map(|it| &it.job);
        self.evict_outdated(outdated.collect()).await;
        done.into_iter().map(|it| it.job.answer(Some(it.found))).collect()
    }

    fn destination(&self, job: &Job<V>) -> Destination {
        let has_store = self.shared.is_some() && !self.local.is_closed();
        match job.lease {
            Some(token) => Destination::Shared(RecordWrite::Fill(token)),
            None if !has_store || job.keep != Keep::Everywhere => Destination::LocalOnly(job.keep),
            None if self.is_current(job) => Destination::Shared(RecordWrite::Set),
            None => Destination::LocalOnly(Keep::Nowhere),
        }
    }

    /// In a store without leases, only the stamp can tell that an eviction has passed. It may move during
    /// the write, so it is looked at before and after. A local fill checks it again, under its lock.
    fn is_current(&self, job: &Job<V>) -> bool {
        self.local.stamp(job.key()) == job.stamp
    }

    /// Evicts the old entries of keys whose source has given a newer answer that is not stored.
    /// They are known to be wrong now, so they must not stand in under grace.
    pub(super) async fn evict_outdated(&self, mut jobs: Vec<&Job<V>>) {
        let has_old_entry = |job: &&Job<V>| {
            matches!(job.seen, Seen::Record(_))
                || self.local.validity_of(self.local.bare(job.key())).is_some_and(|it| !it.unproven)
        };
        jobs.retain(|job| self.settings.keeps_old_entries() && has_old_entry(job));
        if !jobs.is_empty() {
            let keys = jobs.iter().map(|job| Arc::clone(job.key())).collect();
            Box::pin(self.writer.evict(keys)).await;
        }
    }

    /// Keeps a local copy as far as `keep` allows, and notes in the result where it is kept.
    fn fill_local(&self, job: &Job<V>, found: Found<V>, keep: Keep, began: Instant) -> Found<V> {
        // An unproven copy is never served, so it may always name its tags for the next load.
        let may_copy = keep != Keep::Nowhere || found.is_unproven();
        let read = ReadContext { began, degraded: !keep.is_lasting() };
        if may_copy && self.local.fill(job.key(), job.stamp, &found, read) && keep != Keep::Nowhere
        {
            return found.kept(keep);
        }
        self.monitor.add(Count::RefusedFills, 1);
        found.kept(Keep::Nowhere)
    }

    /// In the background, and with no retry. A lease that stays delays others by `lease_wait` at most,
    /// and an entry that keeps no expiry gets one from the next reader.
    pub(super) fn write_once(&self, writes: Vec<(StorageKey, StoreWrite<V>)>) {
        if let Some(shared) = self.shared.clone().filter(|_| !writes.is_empty()) {
            self.tasks.runtime().spawn(async move { shared.write(&writes).await });
        }
    }
}
