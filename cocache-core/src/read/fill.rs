//! Where a loaded value may go. Fills publish nothing.

use std::sync::Arc;

use cocache_api::{CacheValue, Error, StoreWrite, Token};
use tokio::time::Instant;

use super::job::{Answers, Job};
use crate::{
    key::StorageKey,
    local::{LocalTier, ReadContext},
    observe::{Count, Monitor},
    shared::{SharedTier, is_uncacheable},
    tasks::{Tasks, Unstoppable},
    write::Writer,
};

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
    /// A write is under way: nowhere.
    Fenced,
}

/// Leases that no fill has taken over. Dropping them releases them, so that a load which fails,
/// panics or is cancelled keeps nobody waiting.
pub(super) struct Leases<'a, V: Send + Sync + 'static> {
    pub(super) filler: &'a Filler<V>,
    pub(super) token: Token,
    pub(super) keys: Vec<StorageKey>,
}

impl<V: Send + Sync + 'static> Leases<'_, V> {
    pub(super) fn hand_over(mut self) {
        self.keys.clear();
    }
}

impl<V: Send + Sync + 'static> Drop for Leases<'_, V> {
    fn drop(&mut self) {
        self.filler.release(
            self.keys.drain(..).map(|key| (key, StoreWrite::Release(self.token))).collect(),
        );
    }
}

type Fill<V> = ((Job<V>, Permit), CacheValue<V>);

pub(crate) struct Filler<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) writer: Arc<Writer<V>>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> Filler<V> {
    /// Caches the results of a load that `began` then, and finishes the flights.
    ///
    /// It cannot be cancelled: without leases, leaving between the write and the second look at the
    /// stamp would leave an old value in the shared tier.
    pub(super) fn fill(
        self: &Arc<Self>,
        loaded: Vec<Fill<V>>,
        began: Instant,
    ) -> Unstoppable<'_, Answers<V>> {
        let filler = Arc::clone(self);
        self.tasks.unstoppable(async move { filler.fill_tiers(loaded, began).await })
    }

    async fn fill_tiers(&self, loaded: Vec<Fill<V>>, began: Instant) -> Answers<V> {
        let mut answers = Vec::with_capacity(loaded.len());
        let (mut sent, mut writes) = (Vec::new(), Vec::new());
        for ((job, permit), entry) in loaded {
            let write = match permit {
                Permit::Lease(token) => StoreWrite::Fill(token, entry.clone()),
                Permit::Unleased if self.local.stamp(&job.key) == job.stamp => {
                    StoreWrite::Set(entry.clone())
                }
                Permit::Unleased | Permit::Fenced => {
                    self.monitor.add(Count::RefusedFills, 1);
                    answers.push(job.answer(Some(entry)));
                    continue;
                }
                Permit::Local | Permit::Degraded => {
                    let degraded = matches!(permit, Permit::Degraded);
                    self.fill_local(&job, &entry, ReadContext { began, degraded });
                    answers.push(job.answer(Some(entry)));
                    continue;
                }
            };
            writes.push((Arc::clone(&job.key), write));
            sent.push((job, permit, entry));
        }
        let Some(shared) = &self.shared else { return answers };

        let (mut overtaken, mut unused) = (Vec::new(), Vec::new());
        for ((job, permit, entry), stored) in sent.iter().zip(shared.write(&writes).await) {
            self.follow_shared_fill(job, entry, &stored, began);
            match permit {
                Permit::Lease(token) if stored.is_err() => {
                    unused.push((Arc::clone(&job.key), StoreWrite::Release(*token)));
                }
                // An eviction may have passed just before the write, and has to be repeated.
                Permit::Unleased if self.local.stamp(&job.key) != job.stamp => {
                    overtaken.push(Arc::clone(&job.key));
                }
                _ => {}
            }
        }
        self.release(unused);
        if !overtaken.is_empty() {
            self.writer.evict(overtaken).await;
        }
        answers.extend(sent.into_iter().map(|(job, _, entry)| job.answer(Some(entry))));
        answers
    }

    fn follow_shared_fill(
        &self,
        job: &Job<V>,
        entry: &CacheValue<V>,
        stored: &Result<bool, Error>,
        began: Instant,
    ) {
        match stored {
            Ok(true) => self.fill_local(job, entry, ReadContext { began, degraded: false }),
            Ok(false) => self.monitor.add(Count::RefusedFills, 1),
            Err(error) if is_uncacheable(error) => {}
            Err(_) => self.fill_local(job, entry, ReadContext { began, degraded: true }),
        }
    }

    fn fill_local(&self, job: &Job<V>, entry: &CacheValue<V>, read: ReadContext) {
        if !self.local.fill(&job.key, job.stamp, entry, read) {
            self.monitor.add(Count::RefusedFills, 1);
        }
    }

    /// In the background, and only once: a lease that stays delays others by `lease_wait` at most.
    fn release(&self, releases: Vec<(StorageKey, StoreWrite<V>)>) {
        if let Some(shared) = self.shared.clone().filter(|_| !releases.is_empty()) {
            self.tasks.spawn(async move { shared.write(&releases).await });
        }
    }
}
