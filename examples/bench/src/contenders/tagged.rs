//! The contenders that have tags. Every entry has `TAGS` of them, and is evicted through the first.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use cocache_core::{CoherentCache, Tag, Tags};
use cocache_redis::Redis;

use super::{Contender, TwoLevel, amalgam};
use crate::source::{Item, Source};

/// The first is the entry's own, and each of the others is shared with a hundredth of all entries.
fn tag_numbers(id: usize, tags: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..tags).map(move |kind| (kind, if kind == 0 { id } else { id % 100 }))
}

pub struct TaggedCoCache<const TAGS: usize>(pub CoherentCache<usize, Item>, pub Tags);

impl<const TAGS: usize> Contender for TaggedCoCache<TAGS> {
    const NAME: &str = "cocache";

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        Self::bounded(url, source, 10_000).await
    }

    async fn get(&self, id: usize) -> Result<u64> {
        Ok(self.0.get(&id).await?.context("missing")?.version)
    }
}

impl<const TAGS: usize> TwoLevel for TaggedCoCache<TAGS> {
    async fn bounded(url: &str, source: &Source, copies: usize) -> Result<Self> {
        let source = source.clone();
        let load = move |id| {
            let source = source.clone();
            async move { Ok::<_, Infallible>(Some(source.load(id).await)) }
        };
        let redis = Redis::connect(url).await?;
        let tags = Tags::new(&redis).await?;
        let builder = CoherentCache::builder(format!("tagged-{TAGS}")).backend(&redis).tags(&tags);
        let builder =
            builder.key_tags(|id| tag_numbers(*id, TAGS).map(|numbers| Tag::new("t", numbers)));
        Ok(Self(builder.local_max_size(copies).source(load).build().await?, tags))
    }

    async fn evict(&self, id: usize) -> Result<()> {
        Ok(self.1.evict([Tag::new("t", (0, id))]).await.map(drop)?)
    }
}

pub struct TaggedAmalgam<const STRICT: bool> {
    cache: ::amalgam::Cache<Arc<Item>>,
    /// Each entry's key and its three tags, made beforehand.
    names: Vec<(String, Vec<String>)>,
    source: &'static Source,
}

impl<const STRICT: bool> Contender for TaggedAmalgam<STRICT> {
    const NAME: &str = if STRICT { "amalgam, strict" } else { "amalgam" };

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        Self::bounded(url, source, usize::MAX).await
    }

    async fn get(&self, id: usize) -> Result<u64> {
        let (source, (key, tags)) = (self.source, &self.names[id]);
        let load = move |_| async move { Ok::<_, Infallible>(Arc::new(source.load(id).await)) };
        Ok(self.cache.get_or_set(key, load).tags(tags).await?.version)
    }
}

impl<const STRICT: bool> TwoLevel for TaggedAmalgam<STRICT> {
    async fn bounded(url: &str, source: &Source, copies: usize) -> Result<Self> {
        let tags =
            |id| tag_numbers(id, 3).map(|(kind, value)| format!("t:{kind}:{value}")).collect();
        Ok(Self {
            cache: amalgam::builder(url, source, copies, STRICT).await?.try_build_ready().await?,
            names: (0..=source.spare_id())
                .map(|id| (format!("amalgam:tagged:{id}"), tags(id)))
                .collect(),
            source: Box::leak(Box::new(source.clone())),
        })
    }

    async fn evict(&self, id: usize) -> Result<()> {
        Ok(self.cache.remove_by_tag(&self.names[id].1[0]).await.map(drop)?)
    }
}
