//! How long readers of one key wait for a slow source, and how often a cold batch is loaded.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use testbed::RedisServer;
use tokio::time::sleep;

use super::{Builder, CASE, INSTANCES};
use crate::{
    contenders::{CoCache, Contender, TwoLevel},
    report::Report,
    source::Source,
    timing::float,
};

const LENGTH: Duration = Duration::from_secs(5);

pub async fn run(report: &Report) -> Result<()> {
    let server = RedisServer::start();
    let fleet =
        async |name: &'static str, source: &Source, configure: fn(Builder) -> Builder| {
            let url = server.url();
            try_join_all((0..INSTANCES).map(|_| {
                CoCache::configured(&url, source, |builder| configure(builder.name(name)))
            }))
            .await
        };

    let slow = Source::default().slow(Duration::from_millis(50));
    let hot = fleet("hot", &slow, |builder| {
        builder.ttl(Duration::from_secs(1)).refresh_ahead(Duration::from_millis(400))
    })
    .await?;
    hot[0].get(0).await?;
    let times = read_times(&hot).await;
    let waited = times.iter().filter(|time| **time >= Duration::from_millis(25)).count();
    report.figure(
        CASE,
        "refresh",
        format_args!(
            "{waited} of {} reads after the first wait for a 50 ms source; {} loads",
            times.len(),
            slow.loads()
        ),
    );

    let source = Source::default().slow(Duration::from_millis(20));
    let churned = fleet("churned", &source, |builder| builder).await?;
    let evict = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        loop {
            ticks.tick().await;
            churned[0].evict(0).await?;
        }
    };
    let times =
        tokio::select! { times = read_times(&churned) => times, failed = evict => return failed };
    report.figure(CASE, "evicted 100/s", percentiles(&times));
    source.set_down(true);
    report.figure(
        CASE,
        "failing",
        percentiles(&read_times(&fleet("failing", &source, |builder| builder).await?).await),
    );

    let (source, ids) = (Source::with_rows(50_000), (0..50_000).collect::<Vec<_>>());
    let cold = fleet("cold", &source, |builder| builder).await?;
    try_join_all(cold.iter().map(|cache| cache.0.get_many(&ids))).await?;
    let loads = float(usize::try_from(source.loads())?) / float(ids.len());
    report.figure(CASE, "50,000 cold keys", format_args!("{loads:.2} loads for each key"));
    Ok(())
}

/// Each instance reads the key 0 again and again. The times are in order.
async fn read_times(fleet: &[CoCache]) -> Vec<Duration> {
    let end = Instant::now() + LENGTH;
    let reader = async |cache: &CoCache| {
        let mut times = Vec::new();
        while Instant::now() < end {
            let began = Instant::now();
            // A read that fails has waited too.
            let _ = cache.get(0).await;
            times.push(began.elapsed());
            sleep(Duration::from_millis(1)).await;
        }
        times
    };
    let mut times = join_all(fleet.iter().map(reader)).await.concat();
    times.sort_unstable();
    times
}

fn percentiles(times: &[Duration]) -> String {
    format!(
        "p50 {:.1?}, p99 {:.1?} on a 20 ms source",
        times[times.len() / 2],
        times[times.len() * 99 / 100]
    )
}
