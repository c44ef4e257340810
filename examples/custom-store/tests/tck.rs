//! The whole test suite of a store: a fixture and three macros.

use std::sync::Arc;

use cocache_api::DistributedCache;
use cocache_tck::StoreFixture;
use custom_store::SqliteStore;
use tempfile::NamedTempFile;

struct Sqlite(NamedTempFile);

impl StoreFixture for Sqlite {
    async fn start() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        Arc::new(SqliteStore::open(&self.0).unwrap())
    }

    async fn corrupt(&self, key: &str) {
        let garbage = "REPLACE INTO entries (key, json, expires_at) VALUES (?1, '{', ?2)";
        rusqlite::Connection::open(&self.0).unwrap().execute(garbage, (key, i64::MAX)).unwrap();
    }
}

cocache_tck::distributed_cache_spec!(store, Sqlite, [Leases, Corrupt]);
cocache_tck::coherent_cache_spec!(cache, Sqlite, [Leases, Corrupt]);
cocache_tck::multiple_instance_sync_spec!(fleet, Sqlite, [Leases, Corrupt]);
