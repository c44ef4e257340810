//! Everything in cocache-core runs the kit, through the same macros as anyone else's parts.

use std::sync::Arc;

use async_trait::async_trait;
use cocache_api::{CacheEvictedEventBus, CacheStore, ClientSideCache, DistributedCache, Lookup};
use cocache_core::{
    Backend, BoxError, CacheValue, Codec, EncodingBackend, Error, LocalBus, LocalCache,
    MemoryBackend, MemoryStore,
};
use cocache_tck::{BusFixture, LocalFixture, StoreFixture};

struct Memory(MemoryStore<String>);

impl StoreFixture for Memory {
    async fn start() -> Self {
        Self(MemoryStore::new())
    }

    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        Arc::new(self.0.clone())
    }
}

cocache_tck::distributed_cache_spec!(
    memory_store,
    Memory,
    [Leases, Fences, Clear, Intents, Catalog]
);
cocache_tck::coherent_cache_spec!(memory_cache, Memory, [Leases, Fences, Clear]);
cocache_tck::multiple_instance_sync_spec!(memory_fleet, Memory, [Leases, Fences, Clear, CatchUp]);
cocache_tck::journal_spec!(memory_journal, Memory);
cocache_tck::record_spec!(memory_records, Memory, [Leases, Fences, Clear]);
cocache_tck::derived_spec!(memory_derived, Memory, [Leases, Fences, Clear, CatchUp]);

/// Holds bytes, as the stores of `Caches::fleet` do.
struct Encoded(EncodingBackend<Utf8>);

struct Utf8;

impl Codec<String> for Utf8 {
    fn encode(&self, value: &String) -> Result<Vec<u8>, BoxError> {
        Ok(value.clone().into_bytes())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }

    fn verify(&self, _: &String, _: &[u8]) -> Result<(), BoxError> {
        Ok(())
    }
}

impl StoreFixture for Encoded {
    async fn start() -> Self {
        Self(MemoryBackend::new().with_codec(Utf8))
    }

    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        self.0.store()
    }
}

cocache_tck::distributed_cache_spec!(
    encoded_store,
    Encoded,
    [Leases, Fences, Clear, Intents, Catalog]
);
cocache_tck::record_spec!(encoded_records, Encoded, [Leases, Fences, Clear]);
cocache_tck::derived_spec!(encoded_derived, Encoded, [Leases, Fences, Clear, CatchUp]);

/// A store with nothing but the three methods.
#[derive(Clone, Default)]
struct Minimal(MemoryStore<String>);

#[async_trait]
impl CacheStore<String> for Minimal {
    async fn get(&self, key: &str) -> Lookup<String> {
        self.0.get(key).await
    }

    async fn set(&self, key: &str, entry: CacheValue<String>) -> Result<(), Error> {
        self.0.set(key, entry).await
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.0.evict(key).await
    }
}

impl DistributedCache<String> for Minimal {}

impl StoreFixture for Minimal {
    async fn start() -> Self {
        Self::default()
    }

    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        Arc::new(self.clone())
    }
}

cocache_tck::distributed_cache_spec!(minimal_store, Minimal);
cocache_tck::coherent_cache_spec!(minimal_cache, Minimal);
cocache_tck::multiple_instance_sync_spec!(minimal_fleet, Minimal);

struct Local(LocalBus);

impl BusFixture for Local {
    async fn start() -> Self {
        Self(LocalBus::new())
    }

    async fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        Arc::new(self.0.clone())
    }
}

cocache_tck::event_bus_spec!(local_bus, Local, [Clear, CatchUp]);

struct ByCount;

impl LocalFixture for ByCount {
    fn local(max_size: usize) -> Box<dyn ClientSideCache<String>> {
        Box::new(LocalCache::new(max_size))
    }
}

cocache_tck::client_side_cache_spec!(local_cache, ByCount);

struct ByWeight;

impl LocalFixture for ByWeight {
    fn local(max_size: usize) -> Box<dyn ClientSideCache<String>> {
        Box::new(
            LocalCache::weighted(max_size as u64 * 10, max_size, |_, _| 10)
                .with_initial_capacity(max_size),
        )
    }
}

cocache_tck::client_side_cache_spec!(weighted_local_cache, ByWeight);
