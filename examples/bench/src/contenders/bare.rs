//! Single tiers, which show what a lookup costs with nothing around it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use redis::{AsyncCommands, aio::MultiplexedConnection};

use super::{Contender, ready_made_keys};
use crate::source::{Item, Source};

pub struct Moka(moka::future::Cache<u64, Arc<Item>>, Source);

impl Contender for Moka {
    const NAME: &str = "moka";

    async fn connect(_: &str, source: &Source) -> Result<Self> {
        let builder = moka::future::Cache::builder().max_capacity(10_000);
        Ok(Self(builder.time_to_live(Duration::from_secs(3600)).build(), source.clone()))
    }

    async fn get(&self, id: usize) -> Result<u64> {
        if let Some(item) = self.0.get(&(id as u64)).await {
            return Ok(item.version);
        }
        let item = Arc::new(self.1.load(id).await);
        self.0.insert(id as u64, Arc::clone(&item)).await;
        Ok(item.version)
    }
}

pub struct QuickCache(quick_cache::sync::Cache<String, Arc<Item>>, Vec<String>, Source);

impl Contender for QuickCache {
    const NAME: &str = "quick_cache";

    async fn connect(_: &str, source: &Source) -> Result<Self> {
        Ok(Self(
            quick_cache::sync::Cache::new(10_000),
            ready_made_keys("cocache", source),
            source.clone(),
        ))
    }

    async fn get(&self, id: usize) -> Result<u64> {
        let Self(cache, keys, source) = self;
        if let Some(item) = cache.get(&keys[id]) {
            return Ok(item.version);
        }
        let item = Arc::new(source.load(id).await);
        cache.insert(keys[id].clone(), Arc::clone(&item));
        Ok(item.version)
    }
}

/// `GET`, and JSON decoding.
pub struct BareRedis(MultiplexedConnection, Vec<String>, Source);

impl Contender for BareRedis {
    const NAME: &str = "redis";

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        let connection = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
        Ok(Self(connection, ready_made_keys("bare", source), source.clone()))
    }

    async fn get(&self, id: usize) -> Result<u64> {
        let (mut connection, key) = (self.0.clone(), &self.1[id]);
        if let Some(json) = connection.get::<_, Option<Vec<u8>>>(key).await? {
            return Ok(serde_json::from_slice::<Item>(&json)?.version);
        }
        let item = self.2.load(id).await;
        connection.set_ex::<_, _, ()>(key, serde_json::to_vec(&item)?, 3600).await?;
        Ok(item.version)
    }
}
