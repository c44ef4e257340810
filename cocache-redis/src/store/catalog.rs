//! What the caches have announced.

use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{CatalogEntry, CatalogStore, Error};

use super::{
    RedisStore, only,
    write::{self, Operation, Write},
};
use crate::{
    format::catalog,
    wire::{Reply, text, unexpected},
};

#[async_trait]
impl<C: Send + Sync> CatalogStore for RedisStore<C> {
    async fn announce(&self, entry: CatalogEntry, ttl: Duration) -> Result<(), Error> {
        let Some(member) = catalog::encode(&entry) else { return Ok(()) };
        let key = self.namespace.apply(catalog::KEY);
        let request = Write::new(key.as_bytes(), Operation::Announce, None).lasting(ttl);
        let request = Write { value: Some(member.into_bytes()), ..request };
        only(write::send(&self.router, &[request], self.timeout).await).map(drop)
    }

    async fn catalog_entries(&self) -> Result<Vec<CatalogEntry>, Error> {
        let key = self.namespace.apply(catalog::KEY);
        let request = Write::new(key.as_bytes(), Operation::ListCatalog, None);
        match only(write::send(&self.router, &[request], self.timeout).await)? {
            Reply::Array(members) => {
                Ok(members.iter().filter_map(text).filter_map(catalog::decode).collect())
            }
            _ => Err(unexpected("the catalog")),
        }
    }
}
