//! The evictions that this instance still owes: failed, timed, in doubt, and repeated after a failover.
//!
//! The backlog only keeps them. `write::Retrier` sends them.

mod doubts;
mod eviction;
mod queue;
mod reads;
mod recent;
mod siblings;
mod timer;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_api::WriteOutcome;

pub(crate) use self::{
    doubts::{Doubts, Schedule},
    eviction::Eviction,
    queue::RetryQueue,
    reads::{NoReply, SharedReads},
    recent::{REPEAT_WINDOW, RecentChanges, Repeat},
    siblings::{AnyTier, Siblings},
    timer::Timer,
};
use crate::{
    clock::Clock,
    key::{KeySpace, StorageKey},
    observe::Monitor,
    settings::Settings,
};

pub(crate) struct Backlog {
    /// Evictions that the store or the bus did not take.
    pub(crate) queue: RetryQueue,
    /// Evictions that are due later.
    pub(crate) timer: Timer,
    /// Writes whose commit may still arrive.
    pub(crate) doubts: Doubts,
    /// Changes that a new master may not have seen.
    pub(crate) recent: RecentChanges,
    /// The cache's prefix.
    everything: StorageKey,
    failovers: AtomicU64,
    /// Whether a queued clear was given up, and its stale entries left to expire.
    clear_given_up: AtomicBool,
    retries_stopped: AtomicBool,
    monitor: Arc<Monitor>,
}

impl Backlog {
    pub(crate) fn new(
        keys: &KeySpace,
        settings: &Settings,
        clock: Clock,
        monitor: Arc<Monitor>,
    ) -> Self {
        let limit = settings.max_queued_evictions;
        Self {
            queue: RetryQueue::new(limit),
            timer: Timer::default(),
            doubts: Doubts::default(),
            recent: RecentChanges::new(limit, clock),
            everything: keys.prefix().into(),
            failovers: AtomicU64::new(0),
            clear_given_up: AtomicBool::new(false),
            retries_stopped: AtomicBool::new(false),
            monitor,
        }
    }

    /// Queues evictions. If the queue has no room, it queues a clear of the whole cache.
    pub(crate) fn evict_soon(&self, keys: &[StorageKey]) {
        if !keys.is_empty() && !self.queue.offer(keys) {
            self.queue.push_clear(&self.everything);
            self.monitor.overflowed();
        }
    }

    pub(crate) fn evict_after(&self, keys: impl IntoIterator<Item = StorageKey>, delay: Duration) {
        self.timer.add(keys.into_iter().map(Eviction::Key), delay);
    }

    /// The changes that a new master may lack. If some have been forgotten, a clear of the whole
    /// cache stands for them, unless that would destroy `only_copies`.
    pub(crate) fn repeats(&self, only_copies: bool) -> Vec<Repeat> {
        let (mut repeats, forgotten) = self.recent.changes();
        match forgotten {
            Some(_) if only_copies => tracing::warn!(
                cache = &**self.monitor.name(),
                "the store's master has changed after more than `max_queued_evictions` changes in 30 s: if it lost the earliest of them, their old values are back"
            ),
            Some(number) => {
                let eviction = Eviction::Prefix(Arc::clone(&self.everything));
                repeats.push(Repeat { eviction, number });
            }
            None => {}
        }
        repeats
    }

    /// Call it after the repeats are queued, so that a reader either finds its key in the queue or
    /// sees the count move.
    pub(crate) fn count_failover(&self) {
        self.failovers.fetch_add(1, SeqCst);
    }

    pub(crate) fn failovers(&self) -> u64 {
        self.failovers.load(SeqCst)
    }

    pub(crate) fn note_clear_given_up(&self) {
        self.clear_given_up.store(true, SeqCst);
    }

    /// An entry has turned up that lives longer than any seen so far. If a clear was given up, that
    /// entry may date from before it, so the clear is queued again. Returns whether it was.
    pub(crate) fn note_longer_ttl(&self) -> bool {
        let given_up = self.clear_given_up.load(SeqCst);
        if given_up {
            self.queue.push_clear(&self.everything);
        }
        given_up
    }

    /// From now on, nothing will retry what is queued.
    pub(crate) fn stop_retries(&self) {
        self.retries_stopped.store(true, SeqCst);
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.retries_stopped.load(SeqCst)
    }

    /// The outcome of a change that has gone into the queue.
    pub(crate) fn queued_outcome(&self) -> WriteOutcome {
        if self.has_stopped() { WriteOutcome::Lost } else { WriteOutcome::Queued }
    }
}
