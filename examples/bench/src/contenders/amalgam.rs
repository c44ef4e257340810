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
/// A miss does not wait for its write to Redis, as ours does not. An eviction still waits.
pub type BackgroundAmalgam = Instance<false, true>;

pub struct Instance<const STRICT: bool, const BACKGROUND: bool = false> {
    cache: Cache<Arc<Item>>,
    keys: Vec<String>,
    /// Leaked, so that a hit does not pay for cloning it into a loader.
    source: &'static Source,
}

const TTL: Duration = Duration::from_secs(3600);

pub async fn builder(
    url: &str,
    source: &Source,
    copies: usize,
    strict: bool,
) -> Result<CacheBuilder<Arc<Item>>> {
    builder_with(url, source, copies, strict, EntryOptions::new(TTL)).await
}

/// A bound costs amalgam much time, so it gets none if all rows fit, and no local tier if almost
/// none do.
async fn builder_with(
    url: &str,
    source: &Source,
    copies: usize,
    strict: bool,
    options: EntryOptions,
) -> Result<CacheBuilder<Arc<Item>>> {
    let rows = source.spare_id();
    let builder = match copies {
        _ if copies >= rows => Cache::builder().default_options(options),
        _ if copies < rows / 100 => {
            Cache::builder().default_options(options.with_skip_memory(true, true))
        }
        _ => Cache::builder().default_options(options).max_capacity(copies as u64),
    };
    let builder = builder
        .distributed(Arc::new(RedisDistributedCache::connect(url).await?))
        .serializer(Arc::new(JsonSerializer))
        .backplane(Arc::new(RedisBackplane::connect(url).await?));
    if !strict {
        return Ok(builder);
    }
    Ok(builder.strict().distributed_locker(Arc::new(RedisDistributedLocker::connect(url).await?)))
}

impl<const STRICT: bool, const BACKGROUND: bool> Contender for Instance<STRICT, BACKGROUND> {
    const NAME: &str = if STRICT { "amalgam, strict" } else { "amalgam" };

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        Self::bounded(url, source, usize::MAX).await
    }

    async fn get(&self, id: usize) -> Result<u64> {
        let source = self.source;
        let load = move |_| async move { Ok::<_, Infallible>(Arc::new(source.load(id).await)) };
        Ok(self.cache.get_or_set(&self.keys[id], load).await?.version)
    }
}

impl<const STRICT: bool, const BACKGROUND: bool> TwoLevel for Instance<STRICT, BACKGROUND> {
    async fn bounded(url: &str, source: &Source, copies: usize) -> Result<Self> {
        let options =
            EntryOptions::new(TTL).with_allow_background_distributed_operations(BACKGROUND);
        let builder = builder_with(url, source, copies, STRICT, options).await?;
        let builder = builder.disable_tagging(!STRICT);
        Ok(Self {
            cache: builder.try_build_ready().await?,
            keys: ready_made_keys("amalgam", source),
            source: Box::leak(Box::new(source.clone())),
        })
    }

    async fn evict(&self, id: usize) -> Result<()> {
        let remove = self.cache.remove(&self.keys[id]);
        let waiting = |it: EntryOptions| it.with_allow_background_distributed_operations(false);
        Ok(if BACKGROUND { remove.options(waiting) } else { remove }.await?)
    }
}
