//! Quiet instances on a source that holds one number.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{CacheBuilder, CoherentCache};
use cocache_redis::{Redis, RedisConfig};
use testbed::eventually;

use crate::fleet::NAME;

pub const KEY: &str = "cocache:row:7";

pub type Cache = CoherentCache<u64, u64>;

/// A busy machine is not mistaken for an outage here.
pub async fn builder(config: impl Into<RedisConfig>) -> CacheBuilder<u64, u64> {
    let redis = Redis::connect(config).await.unwrap();
    CoherentCache::builder(NAME).backend(&redis).store_timeout(Duration::from_secs(30))
}

/// No heartbeat comes in time to notice a fault, or to be counted.
pub fn without_heartbeats(url: String) -> RedisConfig {
    RedisConfig::new(url).heartbeat(Duration::from_secs(600), Duration::from_secs(1200))
}

/// Every row has this version.
#[derive(Clone, Default)]
pub struct Source(Arc<AtomicU64>);

impl Source {
    pub fn write(&self) -> u64 {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub async fn instance(&self, config: impl Into<RedisConfig>) -> Cache {
        let source = self.clone();
        let load = move |_| std::future::ready(io::Result::Ok(Some(source.0.load(SeqCst))));
        builder(config).await.source(load).build().await.unwrap()
    }

    /// An instance that has the key 7 in both tiers.
    pub async fn warm_instance(&self, config: impl Into<RedisConfig>) -> Cache {
        let cache = self.instance(config).await;
        eventually("it has a copy", async || {
            read(&cache).await;
            cache.stats().local_size == 1 && !cache.stats().degraded
        })
        .await;
        cache
    }
}

pub async fn read(cache: &Cache) -> u64 {
    *cache.get(&7).await.unwrap().unwrap()
}

pub async fn until_a_shared_hit(cache: &Cache, check: impl Fn(u64)) {
    let before = cache.stats().shared_hits;
    eventually("it is hitting again", async || {
        cache.clear_local();
        check(read(cache).await);
        cache.stats().shared_hits > before
    })
    .await;
}
