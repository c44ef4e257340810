use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{CatalogEntry, CatalogStore};
use cocache_core::Error;

use crate::{Fault, store::BrokenStore};

#[async_trait]
impl CatalogStore for BrokenStore {
    async fn announce(&self, entry: CatalogEntry, ttl: Duration) -> Result<(), Error> {
        let ttl = if self.has(Fault::AnnouncementsExpireAtOnce) { Duration::ZERO } else { ttl };
        self.inner.announce(entry, ttl).await
    }

    async fn catalog_entries(&self) -> Result<Vec<CatalogEntry>, Error> {
        self.inner.catalog_entries().await
    }
}
