//! The evictions that this instance still owes: failed, timed, and repeated after a failover.
//!
//! The backlog only keeps them. `write::Retrier` sends them.

mod queue;
mod recent;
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
    queue::RetryQueue,
    recent::{REPEAT_WINDOW, RecentChanges},
    timer::{Due, Timer},
};
use crate::{key::StorageKey, observe::Monitor};

pub(crate) struct Backlog {
    /// Evictions that the store or the bus did not take.
    pub(crate) queue: RetryQueue,
    /// Evictions that are due later.
    pub(crate) timer: Timer,
    /// Changes that a new master may not have seen.
    pub(crate) recent: RecentChanges,
    failovers: AtomicU64,
    /// Whether a queued clear was given up, and its stale entries left to expire.
    clear_given_up: AtomicBool,
    retries_stopped: AtomicBool,
    monitor: Arc<Monitor>,
}

impl Backlog {
    /// The queue and the list of recent changes each hold up to `limit` keys.
    pub(crate) fn new(limit: usize, monitor: Arc<Monitor>) -> Self {
        Self {
            queue: RetryQueue::new(limit),
            timer: Timer::default(),
            recent: RecentChanges::new(limit),
            failovers: AtomicU64::new(0),
            clear_given_up: AtomicBool::new(false),
            retries_stopped: AtomicBool::new(false),
            monitor,
        }
    }

    /// Queues evictions. If they do not all fit, it queues a clear of the whole cache.
    pub(crate) fn evict_soon(&self, keys: &[StorageKey]) {
        if !keys.is_empty() && !self.queue.offer(keys) {
            self.queue.push_clear();
            self.monitor.overflowed();
        }
    }

    pub(crate) fn evict_after(&self, keys: impl IntoIterator<Item = StorageKey>, delay: Duration) {
        self.timer.add(keys.into_iter().map(Due::Key), delay);
    }

    pub(crate) fn clear_after(&self, delay: Duration) {
        self.timer.add([Due::Everything], delay);
    }

    /// Queues the recent changes again, for a new master that may lack them.
    pub(crate) fn repeat_recent_changes(&self) {
        // Keys that do not fit are left out. Clearing instead would turn every failover of a busy
        // cache into a stampede on the source.
        let (keys, cleared) = self.recent.changes();
        self.queue.offer(&keys);
        if cleared {
            self.queue.push_clear();
        }
        // Counted last, so that a reader either finds its key in the queue or sees the count move.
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
            self.queue.push_clear();
        }
        given_up
    }

    /// From now on, nothing will retry what is queued.
    pub(crate) fn stop_retries(&self) {
        self.retries_stopped.store(true, SeqCst);
    }

    /// The outcome of a change that has gone into the queue.
    pub(crate) fn queued_outcome(&self) -> WriteOutcome {
        if self.retries_stopped.load(SeqCst) { WriteOutcome::Lost } else { WriteOutcome::Queued }
    }
}
