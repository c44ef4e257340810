//! Where a loaded value may go. Fills publish nothing.

use std::{sync::Arc, time::Duration};

use cocache_api::{Error, RecordWrite, Seen, StoreWrite, Token};
use foldhash::HashSet;
use tokio::time::Instant;

use super::{
    flights::Caller,
    job::{Answers, Job},
};
use crate::{
    clock::{Clock, later},
    key::StorageKey,
    local::{Cached, Found, LocalTier, ReadContext},
    observe::{Count, Monitor},
    records::{Keep, Prepared},
    settings::Settings,
    shared::{SharedTier, is_uncacheable},
    tasks::Tasks,
    write::Writer,
};

/// For how long a flight that has answered early can still be joined.
const EARLY_WINDOW: Duration = Duration::from_millis(500);

/// What the shared tier said before a load, which decides what becomes of the result.
#[derive(Clone, Copy)]
pub(super) enum Permit {
    /// Into both tiers, if this token is still in the key.
    Lease(Token),
    /// A store without leases: into both tiers, if the stamp holds.
    Unleased,
    /// There is no shared tier: into the local one.
    Local,
    /// The shared tier is out of reach: into the local one, for `degraded_ttl`.
    Degraded,
    /// A write is under way, of the key or of something that the value was made from: nowhere.
    Fenced,
}

impl Permit {
    pub(super) fn at_most(self, cached: Cached) -> Self {
        match (self, cached) {
            (permit, Cached::Fully) => permit,
            (Self::Fenced, _) | (_, Cached::Nowhere) => Self::Fenced,
            (_, Cached::Briefly) => Self::Degraded,
        }
    }
}

/// Leases that no fill has taken over. Dropping them releases them, so that a load which fails,
/// panics or is cancelled keeps nobody waiting.
pub(super) struct Leases<'a, V: Send + Sync + 'static> {
    pub(super) filler: &'a Filler<V>,
    pub(super) token: Token,
    pub(super) keys: Vec<StorageKey>,
}

impl<V: Send + Sync + 'static> Leases<'_, V> {
    /// Leaves the other keys to their fills.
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

type Fill<V> = (Job<V>, Permit, Prepared<V>);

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
        loaded: Vec<Fill<V>>,
        began: Instant,
        caller: Caller,
    ) -> Answers<V> {
        // The load around a fresh read has to know whether the store took this answer.
        let early = if caller.is_fresh { None } else { self.answer_early(&loaded) };
        let filler = Arc::clone(self);
        let fill = self.tasks.tracked(async move { filler.fill_tiers(loaded, began).await });
        match early {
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
        let may = |(_, permit, Prepared { found, .. }): &Fill<V>| {
            matches!(permit, Permit::Lease(_))
                && !found.entry.ttl_at().is_expired(date)
                && !found.is_unproven()
        };
        if !loaded.iter().all(may) {
            return None;
        }
        let until = later(Instant::now(), EARLY_WINDOW.min(self.settings.local_ttl));
        let answer = |(job, _, Prepared { found, .. }): &Fill<V>| {
            if let Some(leader) = &job.leader {
                leader.answer_early(found.clone(), until);
            }
            (job.position, Some(found.clone()))
        };
        Some(loaded.iter().map(answer).collect())
    }

    async fn fill_tiers(&self, loaded: Vec<Fill<V>>, began: Instant) -> Answers<V> {
        // Each answer, and whether its value or what that was made from keeps it out of the cache.
        let mut done = Vec::with_capacity(loaded.len());
        let (mut sent, mut writes) = (Vec::new(), Vec::new());
        for (job, permit, entry) in loaded {
            let is_unstorable = matches!(entry.keep, Keep::Never(_))
                || entry.found.cached == Cached::Nowhere
                || entry.found.entry.ttl_at().is_expired(self.clock.now());
            let write = match permit {
                Permit::Lease(token) => entry.write(RecordWrite::Fill(token)),
                Permit::Unleased if self.local.stamp(job.key()) == job.stamp => {
                    entry.write(RecordWrite::Set)
                }
                Permit::Unleased | Permit::Fenced => {
                    let cached = self.refuse(&job, &entry.found, began);
                    done.push((job, entry.found.cached(cached), is_unstorable));
                    continue;
                }
                Permit::Local | Permit::Degraded => {
                    let degraded = matches!(permit, Permit::Degraded);
                    let cached =
                        self.fill_local(&job, &entry.found, ReadContext { began, degraded });
                    done.push((job, entry.found.cached(cached), is_unstorable));
                    continue;
                }
            };
            writes.push((Arc::clone(job.key()), write));
            sent.push((job, permit, entry.found, is_unstorable));
        }

        let (mut overtaken, mut unused) = (Vec::new(), Vec::new());
        let stored = match &self.shared {
            Some(shared) => shared.write(&writes).await,
            None => Vec::new(),
        };
        for ((job, permit, found, is_unstorable), stored) in sent.into_iter().zip(stored) {
            let cached = self.follow_shared_fill(&job, &found, &stored, began);
            match permit {
                Permit::Lease(token) if stored.is_err() => {
                    unused.push((Arc::clone(job.key()), StoreWrite::Release(token)));
                }
                // An eviction may have passed just before the write, and has to be repeated.
                Permit::Unleased if self.local.stamp(job.key()) != job.stamp => {
                    overtaken.push(Arc::clone(job.key()));
                }
                _ => {}
            }
            let is_unstorable = is_unstorable || stored.as_ref().is_err_and(is_uncacheable);
            done.push((job, found.cached(cached), is_unstorable));
        }
        self.write_once(unused);
        if !overtaken.is_empty() {
            self.writer.evict(overtaken).await;
        }
        let outdated =
            done.iter().filter(|(.., is_unstorable)| *is_unstorable).map(|(job, ..)| job);
        self.evict_outdated(outdated.collect()).await;
        done.into_iter().map(|(job, found, _)| job.answer(Some(found))).collect()
    }

    /// Evicts the old entries of keys whose source has given a newer answer that is not stored.
    /// They are known to be wrong now, so they must not stand in under grace.
    pub(super) async fn evict_outdated(&self, mut jobs: Vec<&Job<V>>) {
        let has_old_entry = |job: &&Job<V>| {
            matches!(job.seen, Seen::Record(_))
                || self.local.terms_of(self.local.bare(job.key())).is_some_and(|it| !it.unproven)
        };
        jobs.retain(|job| self.settings.keeps_old_entries() && has_old_entry(job));
        if !jobs.is_empty() {
            let keys = jobs.iter().map(|job| Arc::clone(job.key())).collect();
            Box::pin(self.writer.evict(keys)).await;
        }
    }

    fn follow_shared_fill(
        &self,
        job: &Job<V>,
        entry: &Found<V>,
        stored: &Result<bool, Error>,
        began: Instant,
    ) -> Cached {
        match stored {
            Ok(true) => self.fill_local(job, entry, ReadContext { began, degraded: false }),
            Ok(false) => self.refuse(job, entry, began),
            Err(error) if is_uncacheable(error) => Cached::Nowhere,
            Err(_) => self.fill_local(job, entry, ReadContext { began, degraded: true }),
        }
    }

    /// An unproven copy is never served, so it may still name its tags for the next load.
    fn refuse(&self, job: &Job<V>, found: &Found<V>, began: Instant) -> Cached {
        self.monitor.add(Count::RefusedFills, 1);
        if found.is_unproven() {
            self.local.fill(job.key(), job.stamp, found, ReadContext { began, degraded: true });
        }
        Cached::Nowhere
    }

    fn fill_local(&self, job: &Job<V>, entry: &Found<V>, read: ReadContext) -> Cached {
        if !self.local.fill(job.key(), job.stamp, entry, read) {
            self.monitor.add(Count::RefusedFills, 1);
            return Cached::Nowhere;
        }
        if read.degraded { Cached::Briefly } else { Cached::Fully }
    }

    /// In the background, and with no retry. A lease that stays delays others by `lease_wait` at most,
    /// and an entry that keeps no expiry gets one from the next reader.
    pub(super) fn write_once(&self, writes: Vec<(StorageKey, StoreWrite<V>)>) {
        if let Some(shared) = self.shared.clone().filter(|_| !writes.is_empty()) {
            self.tasks.runtime().spawn(async move { shared.write(&writes).await });
        }
    }
}
