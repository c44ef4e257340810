//! Changes that could not be stored or published wait here as evictions, in bounded memory.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use cocache_api::{ErrorKind, WriteOutcome};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    Engine, StorageKey,
    change::{Author, evictions},
    shared::SharedTier,
};
use crate::clock::{Backoff, later};

const KEYS_PER_RETRY: usize = 1024;

/// Says when something was queued. A retry settles only what was queued before it began.
type Generation = u64;

pub(super) struct RetryQueue {
    /// Lets readers skip the lock while all is well.
    occupied: AtomicBool,
    state: Mutex<State>,
    limit: usize,
    queued: Notify,
}

#[derive(Default)]
struct State {
    keys: HashMap<StorageKey, Generation>,
    /// Any key may be stale in the shared tier, as of this generation and moment.
    everything: Option<(Generation, Instant)>,
    generation: Generation,
}

impl State {
    fn next_generation(&mut self) -> Generation {
        self.generation += 1;
        self.generation
    }
}

impl RetryQueue {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            occupied: AtomicBool::new(false),
            state: Mutex::default(),
            limit,
            queued: Notify::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.occupied.load(SeqCst)
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().keys.len()
    }

    /// Whether the shared tier may hold an old value of `key`.
    pub(super) fn covers(&self, key: &str) -> bool {
        !self.is_empty() && {
            let state = self.state.lock();
            state.everything.is_some() || state.keys.contains_key(key)
        }
    }

    /// Adds as many of `keys` as there is room for. Returns whether that was all of them.
    pub(super) fn offer(&self, keys: &[StorageKey]) -> bool {
        self.edit(|state| {
            let mut all_fit = true;
            for key in keys {
                let generation = state.next_generation();
                if state.keys.len() < self.limit || state.keys.contains_key(key) {
                    state.keys.insert(Arc::clone(key), generation);
                } else {
                    all_fit = false;
                }
            }
            all_fit
        })
    }

    pub(super) fn push_everything(&self) {
        self.edit(|state| state.everything = Some((state.next_generation(), Instant::now())));
    }

    /// What is left, oldest first, and whether a clear is.
    pub(super) fn remains(&self) -> (Vec<StorageKey>, bool) {
        let keys = self.oldest_first().into_iter().map(|(key, _)| key).collect();
        (keys, self.everything().is_some())
    }

    fn everything(&self) -> Option<(Generation, Instant)> {
        self.state.lock().everything
    }

    fn oldest_first(&self) -> Vec<(StorageKey, Generation)> {
        let mut keys: Vec<_> = self
            .state
            .lock()
            .keys
            .iter()
            .map(|(key, generation)| (Arc::clone(key), *generation))
            .collect();
        keys.sort_unstable_by_key(|(_, generation)| *generation);
        keys
    }

    /// Removes each key that nothing has queued again, its own failed retry included, and counts them.
    fn settle(&self, retried: &[(StorageKey, Generation)]) -> usize {
        self.edit(|state| {
            let before = state.keys.len();
            for (key, generation) in retried {
                if state.keys.get(key) == Some(generation) {
                    state.keys.remove(key);
                }
            }
            before - state.keys.len()
        })
    }

    fn settle_everything(&self, up_to: Generation, keys_too: bool) {
        self.edit(|state| {
            state.everything = state.everything.filter(|(generation, _)| *generation > up_to);
            state.keys.retain(|_, generation| !keys_too || *generation > up_to);
        });
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = edit(&mut state);
        let occupied = state.everything.is_some() || !state.keys.is_empty();
        self.occupied.store(occupied, SeqCst);
        if occupied {
            self.queued.notify_one();
        } else {
            state.keys.shrink_to_fit();
        }
        result
    }
}

impl<V: Send + Sync + 'static> Engine<V> {
    pub(super) fn queue(&self, keys: &[StorageKey]) {
        if !keys.is_empty() && !self.retries.offer(keys) {
            self.retries.push_everything();
            self.monitor.overflowed();
        }
    }

    pub(super) async fn retry_forever(self: &Arc<Self>) {
        loop {
            self.retries.queued.notified().await;
            let mut backoff = Backoff::for_outage();
            while !self.retries.is_empty() {
                if self.retry().await {
                    tokio::task::yield_now().await;
                } else {
                    backoff.pause().await;
                }
            }
            self.lifecycle.progressed();
        }
    }

    /// Goes through the queue once. Returns whether anything got through.
    pub(super) async fn retry(self: &Arc<Self>) -> bool {
        let mut progressed = self.retry_clear().await;
        let mut keys = self.retries.oldest_first();
        // Trying the others would fail at once, and cost them their short-lived local copies.
        keys.retain(|(key, _)| self.shared.as_ref().is_none_or(|shared| shared.reaches(key)));
        for keys in keys.chunks(KEYS_PER_RETRY) {
            let writes = evictions(keys.iter().map(|(key, _)| Arc::clone(key)));
            let outcome = self.change(writes, Author::Retry).await.outcome;
            // Keys that fail go to the back, so they cannot keep the others from their turn.
            if self.retries.settle(keys) == 0 && outcome != WriteOutcome::Applied {
                break;
            }
            progressed = true;
        }
        progressed
    }

    async fn retry_clear(&self) -> bool {
        let Some((_, since)) = self.retries.everything() else { return false };
        // While only the bus is down, each attempt would empty the shared tier for the whole fleet.
        if self.announcer.is_failing() {
            let _ = self.announcer.publish_clear().await;
        }
        if self.announcer.is_failing() || self.shared.as_ref().is_some_and(SharedTier::is_impaired)
        {
            return false;
        }
        let generation = self.retries.state.lock().generation;
        let cleared = match self.try_clear().await {
            Ok(()) => true,
            // Where nothing can be cleared, every stale entry has to expire.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Unsupported | ErrorKind::Config | ErrorKind::Denied
                ) =>
            {
                if Instant::now() < later(since, self.settings.longest_life()) {
                    return false;
                }
                false
            }
            Err(_) => return false,
        };
        self.retries.settle_everything(generation, cleared);
        true
    }
}
