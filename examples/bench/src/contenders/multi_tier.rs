use std::sync::Arc;

use anyhow::Result;
use multi_tier_cache::{
    CacheManager, CacheStrategy, InvalidationConfig, L1Cache, L2Cache, MokaCacheConfig,
};

use super::{Contender, TwoLevel, ready_made_keys};
use crate::source::{Item, Source};

pub struct MultiTier {
    cache: CacheManager,
    keys: Vec<String>,
    source: Source,
}

impl Contender for MultiTier {
    const NAME: &str = "multi-tier-cache";

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        Self::bounded(url, source, 10_000).await
    }

    async fn get(&self, id: usize) -> Result<u64> {
        let load = || async { Ok(self.source.load(id).await) };
        let item: Item = self
            .cache
            .get_or_compute_typed(&self.keys[id], CacheStrategy::MediumTerm, load)
            .await?;
        Ok(item.version)
    }
}

impl TwoLevel for MultiTier {
    async fn bounded(url: &str, source: &Source, copies: usize) -> Result<Self> {
        let local = L1Cache::new(MokaCacheConfig {
            max_capacity: copies as u64,
            ..MokaCacheConfig::default()
        })?;
        let (local, shared) = (Arc::new(local), Arc::new(L2Cache::with_url(url).await?));
        let cache =
            CacheManager::new_with_invalidation(local, shared, url, InvalidationConfig::default());
        Ok(Self {
            cache: cache.await?,
            keys: ready_made_keys("multi-tier", source),
            source: source.clone(),
        })
    }

    async fn evict(&self, id: usize) -> Result<()> {
        Ok(self.cache.invalidate(&self.keys[id]).await?)
    }
}
