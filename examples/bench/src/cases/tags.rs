//! What tags cost a read and a write, and what the races of `correctness` leave behind with them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use cocache_core::{CoherentCache, Tag, Tags};
use cocache_redis::Redis;
use testbed::RedisServer;

use super::{Case, correctness, local::on_threads, shared::hit, writes::change};
use crate::{
    contenders::{Contender, TaggedAmalgam, TaggedCoCache, warm_beside_plain},
    report::Report,
    source::{IDS, Source, all_keys},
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
    let tagged = TaggedCoCache::<3>::connect(&url, &source).await?;
    let (tagged, plain) = warm_beside_plain(tagged, &url, &source).await?;
    let hits = vec![
        on_threads("local_hit_no_tags", plain, 1, all_keys()),
        on_threads("local_hit_3_tags", Arc::clone(&tagged), 1, all_keys()),
        on_threads(
            "local_hit_3_tags",
            TaggedAmalgam::<false>::warm(&url, &source).await?,
            1,
            all_keys(),
        ),
        on_threads("local_hit_1000_tags", heavy, 1, HEAVY_KEYS),
    ];
    let evicting = tokio::spawn(evict_other_tags(url.clone(), tagged.1.clone()));
    bench.interleave(hits, report).await?;
    ensure!(!evicting.is_finished(), "the evictions have stopped");
    evicting.abort();
    let evicted = tagged.1.stats().events_published;
    report.figure("local_hit_3_tags", "evictions", format_args!("{evicted:>10} of other tags"));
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

/// Evicts up to 10,000 tags a second. An entry of another cache has them, since the eviction of a tag
/// that is not in use costs a hit nothing.
async fn evict_other_tags(url: String, tags: Tags) -> Result<()> {
    let others = || (0..100).map(|number| Tag::new("other", number));
    let builder = CoherentCache::builder("other").backend(&Redis::connect(url).await?).tags(&tags);
    let source = |()| async { Ok::<_, Infallible>(Some(0_u8)) };
    let cache = builder.key_tags(move |()| others()).source(source).build().await?;
    let mut pace = tokio::time::interval(Duration::from_millis(10));
    loop {
        pace.tick().await;
        cache.get(&()).await?;
        tags.evict(others()).await?;
    }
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
