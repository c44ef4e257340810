use std::{fmt, sync::Arc, time::Duration};

use cocache_api::{ClientSideCache, Deadline, LocalCopy};
use mini_moka::sync::{Cache, ConcurrentCacheExt};
use parking_lot::Mutex;

use crate::{
    MokaCacheBuilder,
    key::{Key, KeyView},
    slot::Slot,
};

/// A [`ClientSideCache`] on mini-moka. When it is full, it admits a new key only if that is asked
/// for more often than the one it would replace.
pub struct MokaCache<V> {
    /// mini-moka loses capacity for good when keys are overwritten or invalidated from several
    /// threads. So each key is inserted once, and only mini-moka itself removes it.
    slots: Cache<Key, Arc<Slot<V>>>,
    inserting: Mutex<()>,
    idle_limit: Option<Duration>,
}

impl<V: Send + Sync + 'static> MokaCache<V> {
    /// Starts to build one.
    pub fn builder() -> MokaCacheBuilder<V> {
        MokaCacheBuilder::new()
    }

    pub(crate) fn new(
        max_size: usize,
        initial_capacity: usize,
        idle_limit: Option<Duration>,
    ) -> Self {
        let slots = Cache::builder()
            .max_capacity(max_size as u64)
            .initial_capacity(initial_capacity)
            .build();
        Self { slots, inserting: Mutex::new(()), idle_limit }
    }

    fn slot(&self, key: &str) -> Option<Arc<Slot<V>>> {
        self.slots.get::<dyn KeyView>(&key)
    }

    /// Looks first, because only a key that is there should gain popularity from a write.
    fn existing_slot(&self, key: &str) -> Option<Arc<Slot<V>>> {
        self.slots.contains_key::<dyn KeyView>(&key).then(|| self.slot(key))?
    }
}

impl<V: Send + Sync + 'static> ClientSideCache<V> for MokaCache<V> {
    fn get(&self, key: &str) -> Option<LocalCopy<V>> {
        self.slot(key)?.read(self.idle_limit)
    }

    fn set(&self, key: &str, copy: LocalCopy<V>) {
        let _inserting = self.inserting.lock();
        match self.existing_slot(key) {
            Some(slot) => slot.put(Some(copy)),
            None => self.slots.insert(Key(key.into()), Arc::new(Slot::new(copy))),
        }
    }

    fn evict(&self, key: &str) {
        if let Some(slot) = self.existing_slot(key) {
            slot.put(None);
        }
    }

    fn size(&self) -> usize {
        self.slots.sync();
        self.slots.iter().filter(|slot| slot.is_filled(self.idle_limit)).count()
    }

    fn clear(&self) {
        for slot in &self.slots {
            slot.put(None);
        }
    }

    fn evict_expired(&self, deadline: Deadline) {
        for slot in &self.slots {
            slot.empty_if_before(deadline);
        }
    }
}

impl<V> fmt::Debug for MokaCache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MokaCache")
            .field("expire_after_access", &self.idle_limit)
            .finish_non_exhaustive()
    }
}
