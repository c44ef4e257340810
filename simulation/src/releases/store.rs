//! A link as a store of bytes, behind the production codec.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{CacheStore, Capabilities, Claim, DistributedCache, Lookup, StoreWrite, Token};
use cocache_core::{BoxError, CacheValue, Codec, CodecExt, Error, FieldDiff};
use cocache_redis::Json;

use super::profile::Profile;
use crate::{link::Link, rule::Rule, world::World};

/// [`Json`], less the check that a run does without.
#[derive(Clone, Copy)]
struct Checks {
    reads_back: bool,
    fields: bool,
}

impl<P: Profile> Codec<P> for Checks {
    fn encode(&self, value: &P) -> Result<Vec<u8>, BoxError> {
        Json.encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<P, BoxError> {
        Json.decode(bytes)
    }

    fn verify(&self, value: &P, bytes: &[u8]) -> Result<(), BoxError> {
        if self.reads_back { Json.verify(value, bytes) } else { Ok(()) }
    }

    fn decode_with_fields(&self, bytes: &[u8]) -> Result<(P, FieldDiff), BoxError> {
        let (value, diff) = Json.decode_with_fields(bytes)?;
        Ok((value, if self.fields { diff } else { FieldDiff::default() }))
    }
}

impl Checks {
    fn write<P: Profile>(self, entry: &CacheValue<P>) -> Result<CacheValue<Vec<u8>>, Error> {
        let bytes =
            entry.value().map(|value| self.encode_checked(value, usize::MAX)).transpose()?;
        Ok(CacheValue::new(bytes, entry.ttl_at()))
    }

    fn read<P: Profile>(self, entry: &CacheValue<Vec<u8>>) -> Result<CacheValue<P>, Error> {
        let value = entry.value().map(|bytes| self.decode_checked(bytes)).transpose()?;
        Ok(CacheValue::new(value, entry.ttl_at()))
    }
}

pub(super) struct JsonLink {
    link: Link,
    checks: Checks,
}

impl JsonLink {
    pub(super) fn new(world: &World, link: &Link) -> Self {
        let (reads_back, fields) = (world.keeps(Rule::ReadsBack), world.keeps(Rule::Fields));
        Self { link: link.clone(), checks: Checks { reads_back, fields } }
    }

    async fn write(&self, key: &str, write: StoreWrite<Vec<u8>>) -> Result<bool, Error> {
        let request = |world: Arc<World>| {
            let (key, write) = (key.to_owned(), write.clone());
            async move { write.apply(&world.json_store, &key).await }
        };
        self.link.request(request).await
    }
}

#[async_trait]
impl<P: Profile> CacheStore<P> for JsonLink {
    async fn get(&self, key: &str) -> Lookup<P> {
        let request = |world: Arc<World>| {
            let key = key.to_owned();
            async move { world.json_store.get(&key).await }
        };
        self.link.request(request).await?.map(|entry| self.checks.read(&entry)).transpose()
    }

    async fn set(&self, key: &str, entry: CacheValue<P>) -> Result<(), Error> {
        self.write(key, StoreWrite::Set(self.checks.write(&entry)?)).await.map(drop)
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.write(key, StoreWrite::Evict).await.map(drop)
    }
}

#[async_trait]
impl<P: Profile> DistributedCache<P> for JsonLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC.with_leases()
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<P>, Error> {
        let request = |world: Arc<World>| {
            let (key, checks) = (key.to_owned(), self.checks);
            async move {
                let store = &world.json_store;
                match store.get(&key).await?.map(|entry| checks.read(&entry)) {
                    Some(Ok(entry)) => return Ok(Claim::Filled(entry)),
                    Some(Err(_)) => store.evict(&key).await?,
                    None => {}
                }
                Ok(match store.lease(&key, token, ttl).await? {
                    Claim::Held { token, age } => Claim::Held { token, age },
                    _ => Claim::Granted,
                })
            }
        };
        self.link.request_once(request).await
    }

    async fn fill(&self, key: &str, token: Token, entry: CacheValue<P>) -> Result<bool, Error> {
        self.write(key, StoreWrite::Fill(token, self.checks.write(&entry)?)).await
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.write(key, StoreWrite::Release(token)).await.map(drop)
    }
}
