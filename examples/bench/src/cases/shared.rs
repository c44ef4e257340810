//! Reads that go to Redis. Each round has a new instance, whose local tier is empty.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Case;
use crate::{
    contenders::{Amalgam, BackgroundAmalgam, BareRedis, CoCache, Contender, MultiTier},
    report::Report,
    source::{IDS, Source, all_keys},
    timing::{Bench, Series, time_tasks},
};

pub async fn hits(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut series = Vec::new();
    for (case, label, tasks) in
        [(Case::SharedHit, "shared_hit", 1), (Case::SharedHit64, "shared_hit_64", 64)]
    {
        if bench.wants(case) {
            series.push(hit::<CoCache>(bench, label, tasks).await?);
            series.push(hit::<Amalgam>(bench, label, tasks).await?);
            series.push(hit::<MultiTier>(bench, label, tasks).await?);
            series.push(hit::<BareRedis>(bench, label, tasks).await?);
        }
    }
    if bench.wants(Case::Batch100) {
        CoCache::warm(&bench.redis.url(), &Source::default()).await?;
        series.push(Series::new("batch_100", CoCache::NAME, || batches(bench)));
        BareRedis::warm(&bench.redis.url(), &Source::default()).await?;
        series.push(Series::new("batch_100", BareRedis::NAME, || bare_batches(bench)));
        series.push(Series::new("singles_100", CoCache::NAME, || async {
            Ok(100.0 * read_all::<CoCache>(bench, 1, 0).await?)
        }));
    }
    bench.interleave(series, report).await
}

pub async fn cold_misses(bench: &Bench, report: &mut Report) -> Result<()> {
    fn miss<C: Contender>(bench: &Bench) -> Series<'_> {
        Series::new("cold_miss", C::NAME, || {
            bench.redis.run(&["FLUSHALL"]);
            read_all::<C>(bench, 1, all_keys())
        })
    }
    let series = vec![
        miss::<CoCache>(bench),
        miss::<BackgroundAmalgam>(bench),
        miss::<MultiTier>(bench),
        miss::<BareRedis>(bench),
    ];
    bench.interleave(series, report).await
}

pub async fn hit<'a, C: Contender>(
    bench: &'a Bench,
    label: &'static str,
    tasks: usize,
) -> Result<Series<'a>> {
    C::warm(&bench.redis.url(), &Source::default()).await?;
    Ok(Series::new(label, C::NAME, move || read_all::<C>(bench, tasks, 0)))
}

/// Reads each key once, and makes sure that it took just `loads` loads.
async fn read_all<C: Contender>(bench: &Bench, tasks: usize, loads: usize) -> Result<f64> {
    let source = Source::default();
    let cache = Arc::new(C::connect(&bench.redis.url(), &source).await?);
    cache.get(all_keys()).await?;
    let (before, share) = (source.loads(), |task| {
        let cache = Arc::clone(&cache);
        async move {
            for &id in IDS.iter().skip(task).step_by(tasks) {
                cache.get(id).await?;
            }
            Ok(())
        }
    });
    let nanos = time_tasks(all_keys(), (0..tasks).map(share)).await?;
    ensure!(source.loads() - before == loads as u64, "{} did not load {loads} keys", C::NAME);
    Ok(nanos)
}

async fn batches(bench: &Bench) -> Result<f64> {
    let CoCache(cache) = CoCache::connect(&bench.redis.url(), &Source::default()).await?;
    let read = async move {
        for ids in IDS.chunks(100) {
            cache.get_many(ids).await?;
        }
        ensure!(cache.stats().shared_hits == all_keys() as u64, "not all were shared hits");
        Ok(())
    };
    time_tasks(all_keys() / 100, [read]).await
}

async fn bare_batches(bench: &Bench) -> Result<f64> {
    let redis = BareRedis::connect(&bench.redis.url(), &Source::default()).await?;
    let read = async move {
        for ids in IDS.chunks(100) {
            ensure!(redis.get_many(ids).await? == ids.len(), "not all were hits");
        }
        Ok(())
    };
    time_tasks(all_keys() / 100, [read]).await
}
