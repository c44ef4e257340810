//! Pages that are made from cached rows.

use std::convert::Infallible;

use anyhow::{Context, Result};
use cocache_core::{CoherentCache, Error};
use cocache_redis::Redis;

use super::Contender;
use crate::source::{Item, Source, all_keys};

pub const ROWS_PER_PAGE: usize = 10;

/// A page's version is the sum of those of the rows from its own id on.
pub struct Pages {
    pub rows: CoherentCache<usize, Item>,
    pub pages: CoherentCache<usize, Item>,
}

impl Pages {
    pub async fn on(redis: &Redis, source: &Source) -> Result<Self> {
        let source = source.clone();
        let load = move |id| {
            let source = source.clone();
            async move { Ok::<_, Infallible>(Some(source.load(id).await)) }
        };
        let rows = CoherentCache::builder("row").backend(redis).source(load).build().await?;
        let inner = rows.clone();
        let render = move |id: usize| {
            let (rows, ids) = (
                inner.clone(),
                (id..id + ROWS_PER_PAGE).map(|row| row % all_keys()).collect::<Vec<_>>(),
            );
            async move {
                let version =
                    rows.get_many(&ids).await?.iter().flatten().map(|row| row.version).sum();
                Ok::<_, Error>(Some(Item::new(id, version)))
            }
        };
        Ok(Self {
            rows,
            pages: CoherentCache::builder("page").backend(redis).source(render).build().await?,
        })
    }
}

impl Contender for Pages {
    const NAME: &str = "cocache";

    async fn connect(url: &str, source: &Source) -> Result<Self> {
        Self::on(&Redis::connect(url).await?, source).await
    }

    async fn get(&self, id: usize) -> Result<u64> {
        Ok(self.pages.get(&id).await?.context("missing")?.version)
    }
}
