//! What tags cost a read and a write, and what the races of `correctness` leave behind with them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cocache_core::{CoherentCache, Tag, Tags};
use cocache_redis::Redis;
use testbed::RedisServer;

use super::{Case, correctness, local::on_threads, shared::hit, writes::change};
use crate::{
    contenders::{CoCache, Contender, TaggedAmalgam, TaggedCoCache},
    evictor::during_evictions,
    report::Report,
    source::{IDS, KEYS, Source},
    timing::{Bench, Series, time_tasks},
};

/// With 1,000 tags each, more entries than this would only take long to load.
const HEAVY_KEYS: usize = 100;

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (url, source) = (bench.redis.url(), Source::default());
    let heavy = Arc::new(TaggedCoCache::<1000>::connect(&url, &source).await?);
    for &id in &IDS[..HEAVY_KEYS] {
        heavy.get(id).await?;
    }
    let tagged = TaggedCoCache::<3>::warm(&url, &source).await?;
    let hits = vec![
        on_threads("local_hit_no_tags", CoCache::warm(&url, &source).await?, 1, KEYS),
        on_threads("local_hit_3_tags", Arc::clone(&tagged), 1, KEYS),
        on_threads("local_hit_3_tags", TaggedAmalgam::<false>::warm(&url, &source).await?, 1, KEYS),
        on_threads("local_hit_1000_tags", heavy, 1, HEAVY_KEYS),
    ];
    // The channel of tags has the empty name. amalgam has another, and hears none of these.
    during_evictions(&bench.redis, ("", "cocache::tag:t:"), bench.interleave(hits, report))?;
    let heard = tagged.1.stats().events_received;
    ensure!(heard > 0, "no tag was evicted");
    report.figure("local_hit_3_tags", "evictions", format_args!("{heard:>10} of other tags"));
    drop(tagged);

    let series = vec![
        hit::<TaggedCoCache<3>>(bench, "shared_hit_3_tags", 1).await?,
        hit::<TaggedAmalgam<false>>(bench, "shared_hit_3_tags", 1).await?,
        change::<TaggedCoCache<3>>(Case::Evict, "evict_tag"),
        change::<TaggedAmalgam<false>>(Case::Evict, "evict_tag"),
    ];
    bench.interleave(series, report).await?;
    by_entries(bench, report).await?;
    correctness::contender::<TaggedCoCache<3>>("tag_correctness", report).await?;
    correctness::contender::<TaggedAmalgam<false>>("tag_correctness", report).await?;
    correctness::contender::<TaggedAmalgam<true>>("tag_correctness", report).await
}

/// A tag can be evicted only once with its entries behind it, so they all get one for each of
/// the default number of rounds.
async fn by_entries(bench: &Bench, report: &mut Report) -> Result<()> {
    const TAGS: usize = 16;
    let server = RedisServer::start();
    let redis = Redis::connect(server.url()).await?;
    let tags = Tags::new(&redis).await?;
    let sizes = [("evict_tag_of_1", 1), ("evict_tag_of_1000000", 1_000_000)];
    for (name, entries) in sizes {
        let builder = CoherentCache::<usize, u8>::builder(name).backend(&redis).tags(&tags);
        let cache =
            builder.key_tags(move |_| (0..TAGS).map(move |n| Tag::new(name, n))).build().await?;
        for first in (0..entries).step_by(10_000) {
            cache.set_many((first..entries.min(first + 10_000)).map(|id| (id, 1))).await?;
        }
        ensure!(cache.get(&(entries - 1)).await?.is_some(), "the entries were not stored");
    }
    let next = sizes.map(|_| std::cell::Cell::new(0));
    let series = sizes.iter().zip(&next).map(|(&(name, _), next)| {
        let tags = &tags;
        Series::new(name, "cocache", move || {
            let (tags, tag) = (tags.clone(), Tag::new(name, next.replace(next.get() + 1) % TAGS));
            time_tasks(1, [async move { Ok(tags.evict([tag]).await.map(drop)?) }])
        })
    });
    bench.interleave(series.collect(), report).await
}
