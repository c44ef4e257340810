//! Changes that could not be stored or published wait here as evictions, in bounded memory.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::key::StorageKey;

/// Says when something was queued. A retry settles only what was queued before it began.
type Generation = u64;

pub(crate) struct RetryQueue {
    /// Lets readers skip the lock while all is well.
    occupied: AtomicBool,
    state: Mutex<State>,
    limit: usize,
    queued: Notify,
}

#[derive(Default)]
struct State {
    keys: HashMap<StorageKey, Generation>,
    /// A clear of the whole cache, and when it was queued. Until it is sent, any key may be stale.
    clear: Option<(Generation, Instant)>,
    generation: Generation,
}

impl State {
    fn next_generation(&mut self) -> Generation {
        self.generation += 1;
        self.generation
    }
}

impl RetryQueue {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            occupied: AtomicBool::new(false),
            state: Mutex::default(),
            limit,
            queued: Notify::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.occupied.load(SeqCst)
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().keys.len()
    }

    /// Whether the shared tier may hold an old value of `key`.
    pub(crate) fn covers(&self, key: &str) -> bool {
        !self.is_empty() && {
            let state = self.state.lock();
            state.clear.is_some() || state.keys.contains_key(key)
        }
    }

    /// Adds as many of `keys` as there is room for. Returns whether that was all of them.
    pub(crate) fn offer(&self, keys: &[StorageKey]) -> bool {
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

    pub(crate) fn push_clear(&self) {
        self.edit(|state| state.clear = Some((state.next_generation(), Instant::now())));
    }

    /// What is left, oldest first, and whether a clear is.
    pub(crate) fn remains(&self) -> (Vec<StorageKey>, bool) {
        let keys = self.oldest_first().into_iter().map(|(key, _)| key).collect();
        (keys, self.clear_queued_at().is_some())
    }

    pub(crate) fn clear_queued_at(&self) -> Option<Instant> {
        self.state.lock().clear.map(|(_, at)| at)
    }

    /// The generation of the latest thing that was queued.
    pub(crate) fn generation(&self) -> Generation {
        self.state.lock().generation
    }

    /// Returns when something may have been queued.
    pub(crate) async fn wait(&self) {
        self.queued.notified().await;
    }

    pub(crate) fn oldest_first(&self) -> Vec<(StorageKey, Generation)> {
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
    pub(crate) fn settle(&self, retried: &[(StorageKey, Generation)]) -> usize {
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

    /// Removes a clear that was queued `up_to` that generation, and optionally the keys that were.
    pub(crate) fn settle_clear(&self, up_to: Generation, keys_too: bool) {
        self.edit(|state| {
            state.clear = state.clear.filter(|(generation, _)| *generation > up_to);
            state.keys.retain(|_, generation| !keys_too || *generation > up_to);
        });
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = edit(&mut state);
        let occupied = state.clear.is_some() || !state.keys.is_empty();
        self.occupied.store(occupied, SeqCst);
        if occupied {
            self.queued.notify_one();
        } else {
            state.keys.shrink_to_fit();
        }
        result
    }
}
