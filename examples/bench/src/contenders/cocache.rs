//! Default settings, a Redis backend and statistics, as every user has them.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use cocache_core::{CoherentCache, cocache};
use cocache_redis::Redis;

use super::{Contender, TwoLevel};
use crate::source::{Item, Source};

pub struct CoCache(pub CoherentCache<usize, Item>);

impl Contender for CoCache {
    const NAME: &str = "cocache";

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        let source = source.clone();
        let load = move |id| {
            let source = source.clone();
            async move { Ok::<_, Infallible>(Some(source.load(id).await)) }
        };
        let redis = Redis::connect(url).await?;
        Ok(Self(CoherentCache::builder("item").backend(&redis).source(load).build().await?))
    }

    async fn get(&self, id: usize) -> Result<u64> {
        Ok(self.0.get(&id).await?.context("missing")?.version)
    }
}

impl TwoLevel for CoCache {
    async fn evict(&self, id: usize) -> Result<()> {
        Ok(self.0.evict(&id).await.map(drop)?)
    }

    async fn guarded_write(&self, id: usize) -> Result<()> {
        self.0.update(&id, async { Ok(()) }).await
    }
}

#[cocache(name = "repo", value = Item)]
trait Items {
    #[cache(get)]
    async fn find(&self, id: usize) -> Result<Option<Arc<Item>>>;
}

impl Items for Source {
    async fn find(&self, id: usize) -> Result<Option<Arc<Item>>> {
        Ok(Some(Arc::new(self.load(id).await)))
    }
}

pub struct CoCacheRepo(CachedItems<Source>);

impl Contender for CoCacheRepo {
    const NAME: &str = "cocache";

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        let redis = Redis::connect(url).await?;
        Ok(Self(CachedItems::builder(source.clone()).backend(&redis).build().await?))
    }

    async fn get(&self, id: usize) -> Result<u64> {
        Ok(self.0.find(id).await?.context("missing")?.version)
    }
}
