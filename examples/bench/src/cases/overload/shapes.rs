//! Overloads that are not a steady rate, on CoCache alone.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use cocache_core::{CoherentCache, Stats};
use cocache_redis::{Redis, Text};
use futures_util::future::try_join_all;
use testbed::{Proxy, RedisServer, within};
use tokio::time::sleep;

use super::{OpenLoop, PATIENCE, Service};
use crate::{
    contenders::CoCache,
    report::Report,
    timing::{percent, time_tasks},
};

const CASE: &str = "overload_shapes";
const MIB: usize = 1 << 20;

type Texts = CoherentCache<usize, String>;

pub async fn shapes(report: &Report) -> Result<()> {
    report.figure(CASE, "burst", burst().await?);
    let large = Large { readers: 32, batch: 1, bytes: 8 * MIB, link: None };
    report.figure(CASE, "32 readers, 8 MiB", large.beside_small_reads().await?);
    let large = Large { readers: 1, batch: 256, bytes: MIB, link: None };
    report.figure(CASE, "256 x 1 MiB", large.beside_small_reads().await?);
    let large = Large { readers: 1, batch: 1, bytes: 10_000_000, link: Some(100_000_000 / 8) };
    report.figure(CASE, "10 MB, 100 Mbit", large.beside_small_reads().await?);
    report.figure(CASE, "mass eviction", mass_eviction().await?);
    Ok(())
}

/// A steady 4,000 reads a second, and 150,000 at once.
async fn burst() -> Result<String> {
    let service = Service::<CoCache>::start().await?;
    let (steady, burst) = (OpenLoop::new(u64::MAX), OpenLoop::new(u64::MAX));
    let strike = async {
        sleep(Duration::from_secs(1)).await;
        burst.burst(&service.cache, 150_000);
        service.recovery(&burst).await
    };
    let (_, recovery) =
        tokio::try_join!(steady.offer(&service.cache, 4000.0, Duration::from_secs(7)), strike)?;
    let share = percent(service.source.loads(), steady.accepted() + burst.accepted());
    Ok(format!("{share:.2}% of reads reach the source, {recovery}"))
}

/// Readers of large values, who each read a batch again and again.
struct Large {
    readers: usize,
    batch: usize,
    bytes: usize,
    /// Bytes a second.
    link: Option<u32>,
}

impl Large {
    async fn beside_small_reads(self) -> Result<String> {
        let server = RedisServer::start();
        let proxy = Proxy::start(&server).await;
        let url = if self.link.is_some() { proxy.url() } else { server.url() };
        let redis = Redis::connect(url).await?.with_codec(Text);
        let build = async |name| {
            let builder = Texts::builder(name).backend(&redis).local_ttl(Duration::ZERO);
            builder.source(|_| async { Ok::<_, Infallible>(None) }).build().await
        };
        let (large, small) = (build("large").await?, build("small").await?);
        let (ids, value): (Vec<_>, _) =
            ((0..self.readers * self.batch).collect(), Arc::new("x".repeat(self.bytes)));
        for id in &ids {
            large.set(id, Arc::clone(&value)).await?;
        }
        small.set(&0, "x".repeat(250)).await?;
        self.link.into_iter().for_each(|rate| proxy.throttle(rate));

        let end = Instant::now() + Duration::from_secs(4);
        let read_large = |ids: &[usize]| {
            let (large, ids) = (large.clone(), ids.to_vec());
            async move {
                while Instant::now() < end {
                    large.get_many(&ids).await?;
                }
                Ok(())
            }
        };
        let read_small = async {
            let mut times = Vec::new();
            while Instant::now() < end {
                let began = Instant::now();
                small.get(&0).await?;
                times.push(began.elapsed());
                sleep(Duration::from_millis(1)).await;
            }
            times.sort_unstable();
            Ok(times)
        };
        let (_, times) =
            tokio::try_join!(time_tasks(1, ids.chunks(self.batch).map(read_large)), read_small)?;
        Ok(format!(
            "{} of {} small reads and {} large ones reach the source; small p99 {:.1?}",
            small.stats().source_loads,
            times.len(),
            large.stats().source_loads,
            times[times.len() * 99 / 100]
        ))
    }
}

/// 8 instances evict 400,000 keys in all, in batches of 1,000.
async fn mass_eviction() -> Result<String> {
    let server = RedisServer::start();
    let join = async |_| {
        Texts::builder("item").backend(&Redis::connect(server.url()).await?).build().await
    };
    let fleet = try_join_all((0..8).map(join)).await?;
    let total =
        |count: fn(Stats) -> u64| fleet.iter().map(|cache| count(cache.stats())).sum::<u64>();
    let resets = total(|stats| stats.resets);

    let evict = |(number, cache): (usize, &Texts)| {
        let (cache, ids) =
            (cache.clone(), (number * 50_000..(number + 1) * 50_000).collect::<Vec<_>>());
        async move {
            for batch in ids.chunks(1000) {
                cache.evict_many(batch).await?;
            }
            Ok(())
        }
    };
    let seconds = time_tasks(1, fleet.iter().enumerate().map(evict)).await? / 1e9;
    let healthy =
        within(PATIENCE, "all are healthy", async || total(|stats| stats.degraded.into()) == 0)
            .await;
    Ok(format!(
        "{seconds:.1} s, {} events published, {} resets, healthy {healthy:.1?} after the end",
        server.calls("publish"),
        total(|stats| stats.resets) - resets
    ))
}
