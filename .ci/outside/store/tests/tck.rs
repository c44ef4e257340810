//! The TCK on the store, as docs/stores.md shows it.

use std::sync::Arc;

use cocache_api::DistributedCache;
use store::MapStore;

struct Fixture(MapStore<String>);

impl cocache_tck::StoreFixture for Fixture {
    async fn start() -> Self {
        Self(MapStore::default())
    }

    /// As another process would have it: a new client, with the same entries.
    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        Arc::new(self.0.clone())
    }
}

cocache_tck::distributed_cache_spec!(shared, Fixture, [Leases]);
cocache_tck::coherent_cache_spec!(cache, Fixture, [Leases]);
cocache_tck::multiple_instance_sync_spec!(fleet, Fixture, [Leases]);
