//! A shared tier in memory, for tests, examples and single processes.

mod catalog;
mod encoding;
mod intents;
mod journal;
mod key;
mod records;
mod slots;
mod store;

use std::{fmt, sync::Arc};

use cocache_api::{Backend, CacheEvictedEventBus, Codec, DistributedCache};

pub use self::store::MemoryStore;
use crate::LocalBus;

/// A [`MemoryStore`] with a [`LocalBus`]. Caches that are built on one of these, or on its clones,
/// behave like instances that share one Redis.
pub struct MemoryBackend<V> {
    store: MemoryStore<V>,
    bus: LocalBus,
}

impl<V> MemoryBackend<V> {
    /// An empty backend.
    pub fn new() -> Self {
        MemoryStore::new().into()
    }

    /// The same backend, with [`MemoryStore::with_codec`].
    #[must_use]
    pub fn with_codec(&self, codec: impl Codec<V>) -> Self {
        Self { store: self.store.clone().with_codec(codec), bus: self.bus.clone() }
    }
}

impl<V> From<MemoryStore<V>> for MemoryBackend<V> {
    fn from(store: MemoryStore<V>) -> Self {
        Self { store, bus: LocalBus::new() }
    }
}

impl<V: Send + Sync + 'static> Backend<V> for MemoryBackend<V> {
    fn store(&self) -> Arc<dyn DistributedCache<V>> {
        Arc::new(self.store.clone())
    }

    fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        Arc::new(self.bus.clone())
    }
}

impl<V> Default for MemoryBackend<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> Clone for MemoryBackend<V> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), bus: self.bus.clone() }
    }
}

impl<V> fmt::Debug for MemoryBackend<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBackend").field("store", &self.store).finish_non_exhaustive()
    }
}
