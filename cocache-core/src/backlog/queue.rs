//! Changes that could not be stored or published wait here as evictions, in bounded memory.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::Eviction;
use crate::key::StorageKey;

/// A queue that overflows ends in a clear of the whole cache, which is too much to pay for one large
/// batch that met a short pause. So it may be past its limit for this long, and by this factor.
const BURST_TIME: Duration = Duration::from_secs(5);
const BURST_FACTOR: usize = 10;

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
    /// Clears by their prefixes, and when each was queued.
    clears: BTreeMap<StorageKey, (Generation, Instant)>,
    /// Since when the keys have been at the limit or past it.
    full_since: Option<Instant>,
    generation: Generation,
}

impl State {
    fn next_generation(&mut self) -> Generation {
        self.generation += 1;
        self.generation
    }

    fn push_key(&mut self, key: &StorageKey) {
        let generation = self.next_generation();
        self.keys.insert(Arc::clone(key), generation);
    }

    fn push_clear(&mut self, prefix: &StorageKey) {
        let generation = self.next_generation();
        self.clears.insert(Arc::clone(prefix), (generation, Instant::now()));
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
            state.keys.contains_key(key)
                || state.clears.keys().any(|prefix| key.starts_with(&**prefix))
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        !self.is_empty() && self.state.lock().full_since.is_some()
    }

    /// Adds `keys`, or only renews those that it has if there is no room. Returns whether it has all.
    pub(crate) fn offer(&self, keys: &[StorageKey]) -> bool {
        self.edit(|state| {
            let has_room = state.full_since.is_none_or(|since| since.elapsed() < BURST_TIME)
                && state.keys.len() < self.limit.saturating_mul(BURST_FACTOR);
            let mut all_fit = true;
            for key in keys {
                if has_room || state.keys.contains_key(key) {
                    state.push_key(key);
                } else {
                    all_fit = false;
                }
            }
            all_fit
        })
    }

    pub(crate) fn push_clear(&self, prefix: &StorageKey) {
        self.edit(|state| state.push_clear(prefix));
    }

    /// Adds evictions whatever the limit, for a caller whose own memory is bounded.
    pub(crate) fn push_all(&self, evictions: impl IntoIterator<Item = Eviction>) {
        self.edit(|state| {
            for eviction in evictions {
                match eviction {
                    Eviction::Key(key) => state.push_key(&key),
                    Eviction::Prefix(prefix) => state.push_clear(&prefix),
                }
            }
        });
    }

    /// What is left, oldest first, and whether a clear is.
    pub(crate) fn remains(&self) -> (Vec<StorageKey>, bool) {
        let keys = self.oldest_first().into_iter().map(|(key, _)| key).collect();
        (keys, !self.clears().is_empty())
    }

    /// The prefix of each clear, and when it was queued.
    pub(crate) fn clears(&self) -> Vec<(StorageKey, Instant)> {
        self.state.lock().clears.iter().map(|(prefix, (_, at))| (Arc::clone(prefix), *at)).collect()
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

    /// Removes the clears within `prefix` that were queued `up_to` that generation, and optionally
    /// the keys that were.
    pub(crate) fn settle_clear(&self, prefix: &str, up_to: Generation, keys_too: bool) {
        let stays = |key: &str, generation| generation > up_to || !key.starts_with(prefix);
        self.edit(|state| {
            state.clears.retain(|other, (generation, _)| stays(other, *generation));
            state.keys.retain(|key, generation| !keys_too || stays(key, *generation));
        });
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = edit(&mut state);
        let is_full = state.keys.len() >= self.limit;
        state.full_since = is_full.then(|| state.full_since.unwrap_or_else(Instant::now));
        let occupied = !state.clears.is_empty() || !state.keys.is_empty();
        self.occupied.store(occupied, SeqCst);
        if occupied {
            self.queued.notify_one();
        } else {
            state.keys.shrink_to_fit();
        }
        result
    }
}
