//! `Caches`, the one object that runs a service's caches, on Redis and in memory.

mod closing;
mod config;
mod fleet;
mod health;
mod limits;
mod switch;
mod tenants;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{CacheBuilder, CachesConfig, CoherentCache};
use cocache_redis::Redis;

type Caches = cocache_core::Caches<Redis>;
type Cache = CoherentCache<u64, String>;

fn config(json: serde_json::Value) -> CachesConfig {
    serde_json::from_value(json).unwrap()
}

/// Every row has this version.
#[derive(Clone, Default)]
struct Source(Arc<AtomicU64>);

impl Source {
    fn write(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// A busy machine is not mistaken for an outage here.
    fn builder(&self, name: &str) -> CacheBuilder<u64, String> {
        let version = Arc::clone(&self.0);
        let load =
            move |_| std::future::ready(io::Result::Ok(Some(version.load(SeqCst).to_string())));
        Cache::builder(name).source(load).store_timeout(Duration::from_secs(30))
    }
}

async fn read(cache: &Cache, key: u64) -> String {
    cache.get(&key).await.unwrap().unwrap().to_string()
}
