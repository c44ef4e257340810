//! A source that fails or is slow: grace beside amalgam's fail-safe, refresh, and loads that
//! cannot be cached.

mod failing;
mod waiting;

use std::time::Duration;

use anyhow::Result;
use cocache_core::CacheBuilder;

use super::local::on_threads;
use crate::{
    contenders::{CoCache, warm_beside_plain},
    report::Report,
    source::{Item, Source, all_keys},
    timing::Bench,
};

const CASE: &str = "source_outage";
const INSTANCES: usize = 4;
const HOUR: Duration = Duration::from_secs(3600);

type Builder = CacheBuilder<usize, Item>;

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    failing::run(report).await?;
    waiting::run(report).await?;

    let (url, source) = (bench.redis.url(), Source::default());
    let graced = CoCache::with_grace(&url, &source).await?;
    let (graced, plain) = warm_beside_plain(graced, &url, &source).await?;
    let series = vec![
        on_threads("local_hit_no_grace", plain, 1, all_keys()),
        on_threads("local_hit_grace", graced, 1, all_keys()),
    ];
    bench.interleave(series, report).await
}
