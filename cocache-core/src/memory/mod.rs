//! A shared tier in memory, for tests, examples and single processes.

mod catalog;
mod digester;
mod digests;
mod encoding;
mod intents;
mod journal;
mod key;
mod records;
mod slots;
mod store;

use std::{fmt, sync::Arc};

use cocache_api::{Backend, CacheEvictedEventBus, Codec, DistributedCache};

use self::encoding::Encoded;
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
}

impl MemoryBackend<Vec<u8>> {
    /// The same backend for values of any type, which it holds as `codec` encodes them.
    ///
    /// Otherwise values are kept as they are, so a test cannot see what a codec would refuse or lose. Give
    /// it the one that production uses, such as `cocache_redis::Json`.
    pub fn with_codec<C>(&self, codec: C) -> EncodingBackend<C> {
        EncodingBackend { bytes: self.clone(), codec: Arc::new(Encoded(codec)) }
    }
}

/// What [`MemoryBackend::with_codec`] gives. Clones are the same backend.
pub struct EncodingBackend<C> {
    bytes: MemoryBackend<Vec<u8>>,
    codec: Arc<Encoded<C>>,
}

impl<V: Send + Sync + 'static, C: Codec<V>> Backend<V> for EncodingBackend<C> {
    fn store(&self) -> Arc<dyn DistributedCache<V>> {
        Arc::new(self.bytes.store.view::<V>(Arc::clone(&self.codec) as _))
    }

    fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        self.bytes.bus()
    }
}

impl<C> Clone for EncodingBackend<C> {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), codec: Arc::clone(&self.codec) }
    }
}

impl<C> fmt::Debug for EncodingBackend<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EncodingBackend").field(&self.bytes).finish()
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
