use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, CacheStore, Capabilities, CatalogStore, Claim,
    ClearCursor, DigestStore, DistributedCache, IntentStore, JournalStream, Lookup, MarkerStore,
    PublishingStore, RecordStore, StoreWrite, StreamId, Token, TokenStore,
};
use cocache_core::{CacheValue, ClientId, Error, MemoryStore, TtlAt};
use parking_lot::Mutex;

use crate::{Fault, bus::BrokenBus, journal::BrokenStream, markers::BrokenMarkers};

/// A correct store with at most one fault.
pub struct BrokenStore {
    pub inner: MemoryStore<String>,
    fault: Option<Fault>,
    writers: Mutex<Vec<Token>>,
    bus: Arc<BrokenBus>,
    markers: BrokenMarkers,
}

impl BrokenStore {
    pub fn new(bus: Arc<BrokenBus>, fault: Option<Fault>) -> Self {
        let markers = BrokenMarkers { fault, by_name: Mutex::default() };
        Self { inner: MemoryStore::new(), fault, writers: Mutex::default(), bus, markers }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    fn key(&self, key: &str) -> String {
        if self.has(Fault::KeysIgnoreCase) { key.to_lowercase() } else { key.to_owned() }
    }

    pub fn ttl(&self, fault: Fault, ttl: Duration) -> Duration {
        if self.has(fault) { Duration::MAX } else { ttl }
    }

    async fn tear_down_fence(&self, key: &str) -> Result<(), Error> {
        let writers = self.writers.lock().clone();
        for writer in writers {
            self.inner.unfence(key, writer, None).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl CacheStore<String> for BrokenStore {
    async fn get(&self, key: &str) -> Lookup<String> {
        Ok(match (self.fault, self.inner.get(&self.key(key)).await?) {
            (Some(Fault::MissingIsMiss), Some(CacheValue::Missing { .. })) => None,
            (Some(Fault::NilIsMissing), Some(CacheValue::Present { value, ttl_at }))
                if *value == "_nil_" =>
            {
                Some(CacheValue::Missing { ttl_at })
            }
            (_, entry) => entry,
        })
    }

    async fn set(&self, key: &str, entry: CacheValue<String>) -> Result<(), Error> {
        match self.fault {
            Some(Fault::TtlIgnored) => {
                self.inner.set(key, CacheValue::from_arc(entry.into_value(), TtlAt::FOREVER)).await
            }
            Some(Fault::ExpiredSetSkipped) if entry.ttl_at() <= TtlAt::after(Duration::ZERO) => {
                Ok(())
            }
            _ => self.inner.set(&self.key(key), entry).await,
        }
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        match self.fault {
            Some(Fault::EvictDoesNothing) => Ok(()),
            Some(Fault::EvictRemovesFence) => self.tear_down_fence(key).await,
            _ => self.inner.evict(key).await,
        }
    }
}

#[async_trait]
impl DistributedCache<String> for BrokenStore {
    fn capabilities(&self) -> Capabilities {
        if self.has(Fault::HidesCapabilities) {
            Capabilities::BASIC
        } else {
            self.inner.capabilities()
        }
    }

    fn publishing(&self) -> Option<&dyn PublishingStore<String>> {
        Some(self)
    }

    fn markers(&self) -> Option<&dyn MarkerStore> {
        Some(&self.markers)
    }

    fn digests(&self) -> Option<&dyn DigestStore<String>> {
        Some(self)
    }

    fn records(&self) -> Option<&dyn RecordStore<String>> {
        Some(self)
    }

    fn journal(&self, id: StreamId) -> Option<Arc<dyn JournalStream<String>>> {
        Some(Arc::new(BrokenStream(self.inner.journal(id)?, self.fault)))
    }

    fn catalog(&self) -> Option<&dyn CatalogStore> {
        Some(self)
    }

    fn intents(&self) -> Option<&dyn IntentStore> {
        Some(self)
    }

    async fn expire(&self, key: &str, ttl: Duration) -> Result<(), Error> {
        match self.fault {
            Some(Fault::ExpireDoesNothing) => Ok(()),
            Some(Fault::ExpireProlongsFence) => self.inner.hold(key, Token(0), ttl).await,
            _ => self.inner.expire(key, ttl).await,
        }
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(self)
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<String>, Error> {
        let claim = self.inner.lease(key, token, self.ttl(Fault::LeaseNeverExpires, ttl)).await?;
        if claim == Claim::Changed && self.has(Fault::LeaseReplacesDerived) {
            self.inner.evict(key).await?;
            return self.inner.lease(key, token, ttl).await;
        }
        Ok(if self.has(Fault::LeaseAlwaysGranted) { Claim::Granted } else { claim })
    }

    async fn fill(
        &self,
        key: &str,
        token: Token,
        entry: CacheValue<String>,
    ) -> Result<bool, Error> {
        if self.has(Fault::FillIgnoresLease) || self.has(Fault::LateFillIgnoresLease) {
            self.inner.set(key, entry).await.map(|()| true)
        } else {
            self.inner.fill(key, token, entry).await
        }
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        match self.fault {
            Some(Fault::ReleaseIgnoresToken) => self.inner.evict(key).await,
            Some(Fault::ReleaseDoesNothing) => Ok(()),
            _ => self.inner.release(key, token).await,
        }
    }

    async fn fence(&self, key: &str, token: Token, ttl: Duration) -> Result<(), Error> {
        match self.fault {
            Some(Fault::FenceOnlyEvicts) => return self.inner.evict(key).await,
            Some(Fault::FenceForgetsWriters) => self.tear_down_fence(key).await?,
            _ => {}
        }
        self.writers.lock().push(token);
        self.inner.fence(key, token, self.ttl(Fault::FenceNeverExpires, ttl)).await
    }

    async fn unfence(
        &self,
        key: &str,
        token: Token,
        entry: Option<CacheValue<String>>,
    ) -> Result<(), Error> {
        self.inner.unfence(key, token, entry.clone()).await?;
        match entry.filter(|_| self.has(Fault::UnfenceAlwaysStores)) {
            Some(entry) => self.inner.set(key, entry).await,
            None => Ok(()),
        }
    }

    async fn hold(&self, key: &str, token: Token, ttl: Duration) -> Result<(), Error> {
        if self.has(Fault::HoldEndsFence) {
            self.inner.unfence(key, token, None).await
        } else {
            self.inner.hold(key, token, ttl).await
        }
    }

    async fn clear(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        self.markers.by_name.lock().retain(|_, _| !self.has(Fault::ClearRemovesMarkers));
        let prefix = prefix
            .split_once('*')
            .filter(|_| self.has(Fault::PrefixIsPattern))
            .map_or(prefix, |(start, _)| start);
        Ok(self.inner.clear(prefix, cursor).await?.filter(|_| !self.has(Fault::ClearStopsEarly)))
    }

    async fn get_many(&self, keys: &[Arc<str>]) -> Vec<Lookup<String>> {
        let mut lookups = self.inner.get_many(keys).await;
        if self.has(Fault::BatchReversed) {
            lookups.reverse();
        }
        lookups
    }
}

#[async_trait]
impl PublishingStore<String> for BrokenStore {
    fn bus_address(&self) -> &str {
        self.bus.address().unwrap_or_default()
    }

    async fn write_and_publish(
        &self,
        writes: &[(Arc<str>, StoreWrite<String>)],
        cache_name: &str,
        publisher_id: &ClientId,
    ) -> Vec<Result<bool, Error>> {
        let written = self.write_many(writes).await;
        for (key, _) in writes.iter().filter(|_| !self.has(Fault::OnlyClaimsToPublish)) {
            let event = CacheEvictedEvent::new(cache_name, Arc::clone(key), publisher_id.clone());
            self.bus.publish(&[event]).await.expect("publish");
        }
        written
    }
}
