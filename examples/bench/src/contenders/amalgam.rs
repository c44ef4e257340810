//! amalgam-cache at its fastest, with no tags and no bound on its size, and at its safest.

use std::{convert::Infallible, sync::Arc, time::Duration};

use amalgam::{
    Cache, CacheBuilder, EntryOptions,
    provider::{JsonSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker},
};
use anyhow::Result;

use super::{Contender, TwoLevel, ready_made_keys};
use crate::source::{Item, Source};

pub type Amalgam = Instance<false>;
pub type StrictAmalgam = Instance<true>;

pub struct Instance<const STRICT: bool> {
    cache: Cache<Arc<Item>>,
    keys: Vec<String>,
    /// Leaked, so that a hit does not pay for cloning it into a loader.
    source: &'static Source,
}

impl<const STRICT: bool> Instance<STRICT> {
    async fn build(builder: CacheBuilder<Arc<Item>>, url: &str, source: &Source) -> Result<Self> {
        let builder = builder
            .default_options(EntryOptions::new(Duration::from_secs(3600)))
            .distributed(Arc::new(RedisDistributedCache::connect(url).await?))
            .serializer(Arc::new(JsonSerializer))
            .backplane(Arc::new(RedisBackplane::connect(url).await?));
        let builder = if STRICT {
            builder
                .strict()
                .distributed_locker(Arc::new(RedisDistributedLocker::connect(url).await?))
        } else {
            builder.disable_tagging(true)
        };
        let cache = builder.try_build_ready().await?;
        Ok(Self {
            cache,
            keys: ready_made_keys("amalgam", source),
            source: Box::leak(Box::new(source.clone())),
        })
    }
}

impl<const STRICT: bool> Contender for Instance<STRICT> {
    const NAME: &str = if STRICT { "amalgam, strict" } else { "amalgam" };

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        Self::build(Cache::builder(), url, source).await
    }

    async fn get(&self, id: usize) -> Result<u64> {
        let source = self.source;
        let load = move |_| async move { Ok::<_, Infallible>(Arc::new(source.load(id).await)) };
        Ok(self.cache.get_or_set(&self.keys[id], load).await?.version)
    }
}

impl<const STRICT: bool> TwoLevel for Instance<STRICT> {
    async fn bounded(url: &str, source: &Source, copies: usize) -> Result<Self> {
        Self::build(Cache::builder().max_capacity(copies as u64), url, source).await
    }

    async fn evict(&self, id: usize) -> Result<()> {
        Ok(self.cache.remove(&self.keys[id]).await?)
    }
}
