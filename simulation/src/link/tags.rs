//! The link as the store of tags.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    CacheStore, Capabilities, Claim, ClearCursor, DigestStore, DigestedLookup, DistributedCache,
    Lookup, MarkerStore, Record, RecordStore, RecordWrite, Seen, StoreWrite, Stored, TagToken,
    Token, TokenStore,
};
use cocache_core::{CacheValue, Error};
use futures_util::future::join_all;

use super::Link;
use crate::{
    rule::Rule,
    units::Row,
    world::{PREFIX, World},
};

pub struct TagLink(pub Link);

impl TagLink {
    async fn write(&self, key: &str, write: StoreWrite<String>) -> Result<bool, Error> {
        let request = |world: Arc<World>| {
            let write = match &write {
                StoreWrite::Fence(..) if !world.keeps(Rule::TagFences) => StoreWrite::Evict,
                write => write.clone(),
            };
            let key = key.to_owned();
            async move {
                world.state().server.tokens.remove(&*key);
                let store = world.state().server.tag_store.clone();
                write.apply(&store, &key).await
            }
        };
        self.0.request(request).await
    }
}

/// As Redis does, the server picks the token, so that the request can be sent twice.
async fn obtain(world: &World, key: Arc<str>, ttl: Duration) -> Result<Option<TagToken>, Error> {
    let unused = Token(world.now().step.into());
    let store = world.state().server.tag_store.clone();
    let token = store.obtain_tokens(std::slice::from_ref(&key), unused, ttl).await.remove(0)?;
    world.state().server.tokens.extend(token.map(|token| (key, token.token)));
    Ok(token)
}

/// Completes an unproven record with its value, and with tokens from after its load.
pub(super) async fn prove_late(
    world: &World,
    storage_key: &str,
    mut record: Record<Row>,
) -> Record<Row> {
    let key = storage_key.strip_prefix(PREFIX).and_then(|key| key.parse().ok());
    let row = key.and_then(|key| world.state().last_loaded.get(&key).cloned());
    if record.entry.value().is_none() && row.is_some() {
        record.entry = CacheValue::new(row, record.entry.ttl_at());
        take_current_tokens(world, &mut record).await;
    }
    record
}

pub(super) async fn take_current_tokens(world: &World, record: &mut Record<Row>) {
    for (tag, token) in &mut Arc::make_mut(&mut record.metadata).tags {
        let current =
            obtain(world, format!("cocache::tag:{tag}").into(), Duration::from_secs(7200)).await;
        *token = current.ok().flatten().map(|current| current.token);
    }
}

#[async_trait]
impl CacheStore<String> for TagLink {
    async fn get(&self, _: &str) -> Lookup<String> {
        unreachable!("tags read only tokens")
    }

    async fn set(&self, _: &str, _: CacheValue<String>) -> Result<(), Error> {
        unreachable!("tags store no values")
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.write(key, StoreWrite::Evict).await.map(drop)
    }
}

#[async_trait]
impl DistributedCache<String> for TagLink {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn DistributedCache<String>>> {
        Some(Arc::new(Self(self.0.self_timed(limit)?)))
    }

    fn markers(&self) -> Option<&dyn MarkerStore> {
        self.0.markers()
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(self)
    }

    fn digests(&self) -> Option<&dyn DigestStore<String>> {
        Some(self)
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<String>, Error> {
        Ok(match self.0.lease(key, token, ttl).await? {
            Claim::Held { token, age } => Claim::Held { token, age },
            _ => Claim::Granted,
        })
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.0.release(key, token).await
    }

    async fn write_many(
        &self,
        writes: &[(Arc<str>, StoreWrite<String>)],
    ) -> Vec<Result<bool, Error>> {
        join_all(writes.iter().map(async |(key, write)| match write {
            StoreWrite::Release(token) => self.release(key, *token).await.map(|()| true),
            write => self.write(key, write.clone()).await,
        }))
        .await
    }

    async fn clear(
        &self,
        prefix: &str,
        _: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        let request = |world: Arc<World>| {
            let prefix = prefix.to_owned();
            async move {
                world.disturb(0);
                world.state().server.tokens.retain(|key, _| !key.starts_with(&prefix));
                let store = world.state().server.tag_store.clone();
                store.clear(&prefix, None).await.map(|_| None)
            }
        };
        self.0.request(request).await
    }
}

#[async_trait]
impl TokenStore for TagLink {
    async fn obtain_tokens(
        &self,
        keys: &[Arc<str>],
        _: Token,
        ttl: Duration,
    ) -> Vec<Result<Option<TagToken>, Error>> {
        let one = |key: &Arc<str>| {
            let key = Arc::clone(key);
            self.0.request(move |world| {
                let key = Arc::clone(&key);
                async move { obtain(&world, key, ttl).await }
            })
        };
        join_all(keys.iter().map(one)).await
    }
}

/// Tags use only its address.
#[async_trait]
impl DigestStore<String> for TagLink {
    fn address(&self) -> Arc<str> {
        self.0.address()
    }

    fn digest(&self, _: Option<&Arc<String>>) -> Option<Token> {
        unreachable!("tags store no values")
    }

    async fn get_digested(&self, _: &[Arc<str>], _: Option<u32>) -> Vec<DigestedLookup<String>> {
        unreachable!("tags read only tokens")
    }
}

#[async_trait]
impl RecordStore<String> for TagLink {
    async fn get_records(
        &self,
        _: &[Arc<str>],
        _: Option<u32>,
    ) -> Vec<Result<Stored<String>, Error>> {
        unreachable!("tags read only tokens")
    }

    async fn lease_records(
        &self,
        _: &[(Arc<str>, Seen)],
        _: Token,
        _: Duration,
    ) -> Vec<Result<Claim<String>, Error>> {
        unreachable!("tags load nothing")
    }

    async fn write_record(
        &self,
        _: &str,
        _: RecordWrite,
        _: Record<String>,
    ) -> Result<bool, Error> {
        unreachable!("tags store no values")
    }
}
