//! The updates that the source does not have yet.

use std::{
    collections::{VecDeque, hash_map::Entry},
    sync::Arc,
};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::key::StorageKey;

/// Folds the newer update into the older.
pub(super) type Merge<U> = Box<dyn Fn(&mut U, U) + Send + Sync>;

/// Counts the updates that have been put, so that a flush knows which ones are its own.
pub(super) type Serial = u64;

struct Update<K, U> {
    key: K,
    update: U,
    /// Of the oldest update that was merged into this one.
    serial: Serial,
    since: Instant,
}

pub(super) struct Pending<K, U> {
    queued: HashMap<StorageKey, Update<K, U>>,
    order: VecDeque<StorageKey>,
    /// The batch that the sink has. It stays readable until the cache has been told.
    writing: HashMap<StorageKey, Update<K, U>>,
    merge: Merge<U>,
    pub(super) serial: Serial,
}

impl<K: Clone, U: Clone> Pending<K, U> {
    pub(super) fn new(merge: Merge<U>) -> Self {
        Self {
            queued: HashMap::default(),
            order: VecDeque::new(),
            writing: HashMap::default(),
            merge,
            serial: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queued.len() + self.writing.len()
    }

    pub(super) fn queued(&self) -> usize {
        self.queued.len()
    }

    pub(super) fn is_queued(&self, key: &str) -> bool {
        self.queued.contains_key(key)
    }

    /// When the update that is next in turn was put.
    pub(super) fn next_since(&self) -> Option<Instant> {
        self.queued.get(self.order.front()?).map(|next| next.since)
    }

    pub(super) fn has_up_to(&self, serial: Serial) -> bool {
        self.order.iter().any(|key| self.queued[key].serial <= serial)
    }

    pub(super) fn newest(&self, key: &str) -> Option<&U> {
        self.queued.get(key).or_else(|| self.writing.get(key)).map(|newest| &newest.update)
    }

    pub(super) fn push(&mut self, storage_key: StorageKey, key: K, update: U) {
        self.serial += 1;
        match self.queued.entry(storage_key) {
            Entry::Occupied(older) => (self.merge)(&mut older.into_mut().update, update),
            Entry::Vacant(slot) => {
                self.order.push_back(Arc::clone(slot.key()));
                slot.insert(Update { key, update, serial: self.serial, since: Instant::now() });
            }
        }
    }

    /// Takes the next `size` updates of those that were put up to `serial`.
    pub(super) fn begin_batch(
        &mut self,
        size: usize,
        serial: Serial,
    ) -> (Vec<StorageKey>, Vec<(K, U)>) {
        let (mut keys, mut newer) = (Vec::new(), Vec::new());
        while keys.len() < size
            && let Some(key) = self.order.pop_front()
        {
            if self.queued[&key].serial <= serial { &mut keys } else { &mut newer }.push(key);
        }
        for key in newer.into_iter().rev() {
            self.order.push_front(key);
        }
        self.writing.extend(keys.iter().filter_map(|key| self.queued.remove_entry(key)));
        let batch = keys
            .iter()
            .map(|key| &self.writing[key])
            .map(|next| (next.key.clone(), next.update.clone()))
            .collect();
        (keys, batch)
    }

    pub(super) fn batch_written(&mut self) {
        self.writing.clear();
    }

    /// The batch goes to the back, under whatever was put for its keys meanwhile.
    pub(super) fn batch_failed(&mut self) {
        let mut failed: Vec<_> = self.writing.drain().collect();
        failed.sort_unstable_by_key(|(_, older)| older.serial);
        for (key, mut older) in failed {
            match self.queued.remove(&key) {
                Some(newer) => (self.merge)(&mut older.update, newer.update),
                None => self.order.push_back(Arc::clone(&key)),
            }
            self.queued.insert(key, older);
        }
    }

    pub(super) fn take_up_to(&mut self, serial: Serial) -> Vec<(K, U)> {
        let mut taken: Vec<_> =
            self.queued.extract_if(|_, next| next.serial <= serial).map(|(_, next)| next).collect();
        self.order.retain(|key| self.queued.contains_key(key));
        taken.sort_unstable_by_key(|next| next.serial);
        taken.into_iter().map(|next| (next.key, next.update)).collect()
    }
}
