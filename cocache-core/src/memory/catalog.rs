//! What the caches of the in-memory store have announced.

use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{CatalogEntry, CatalogStore, Error, TtlAt};

use super::MemoryStore;

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> CatalogStore for MemoryStore<V, S> {
    async fn announce(&self, entry: CatalogEntry, ttl: Duration) -> Result<(), Error> {
        self.catalog.lock().insert(entry, TtlAt::at(ttl, Duration::ZERO, self.clock.now(), 0));
        Ok(())
    }

    async fn catalog_entries(&self) -> Result<Vec<CatalogEntry>, Error> {
        let (mut catalog, now) = (self.catalog.lock(), self.clock.now());
        catalog.retain(|_, expiry| !expiry.is_expired(now));
        Ok(catalog.keys().cloned().collect())
    }
}
