//! How long faults are felt, with default settings. Each figure is the worst of its trials.

use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Proxy, RedisServer, Traffic, within};
use tokio::time::sleep;

use crate::{
    contenders::{CoCache, Contender, TwoLevel},
    report::Report,
    source::Source,
};

const TRIALS: u32 = 3;
/// Longer than the heartbeat deadline.
const OUTAGE: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(report: &Report) -> Result<()> {
    for (fault, frozen) in [("stopped", false), ("frozen", true)] {
        let mut worst = [Duration::ZERO; 3];
        for _ in 0..TRIALS {
            let trial = outage(frozen).await?;
            worst = std::array::from_fn(|figure| worst[figure].max(trial[figure]));
        }
        let [first, later, recovery] = worst;
        report.figure("outage", fault, format_args!("first read {first:.1?}, later reads {later:.1?}, coherent and hitting after {recovery:.1?}"));
    }
    let mut worst = Duration::ZERO;
    for trial in 0..TRIALS {
        worst = worst.max(cut_off(Duration::from_millis(1010) * (trial + 1)).await?);
    }
    report.figure("outage", "cut off", format_args!("old value served for {worst:.1?}"));
    Ok(())
}

/// The first read, the slowest after it, and the time to recover.
async fn outage(frozen: bool) -> Result<[Duration; 3]> {
    let (mut server, source) = (RedisServer::start(), Source::default());
    let fleet = [
        CoCache::connect(&server.url(), &source).await?,
        CoCache::connect(&server.url(), &source).await?,
    ];
    let [writer, reader] = &fleet;
    reader.get(0).await?;
    let timed_miss = async |id| {
        let began = Instant::now();
        reader.get(id).await.map(|_| began.elapsed())
    };

    if frozen {
        server.freeze();
    } else {
        server.stop();
    }
    let (first, began, mut later) = (timed_miss(1).await?, Instant::now(), Duration::ZERO);
    let version = source.write(0);
    writer.evict(0).await?;
    for id in (2..).take_while(|_| began.elapsed() < OUTAGE) {
        later = later.max(timed_miss(id).await?);
        sleep(Duration::from_millis(5)).await;
    }
    if frozen {
        server.thaw();
    } else {
        server.restart();
    }

    let recovery = within(PATIENCE, "both recover", async || {
        let mut has_recovered = true;
        for instance in &fleet {
            let hits = instance.0.stats().local_hits;
            has_recovered &= instance.get(0).await.is_ok_and(|read| read == version);
            has_recovered &= !instance.0.stats().degraded && instance.0.stats().local_hits > hits;
        }
        has_recovered
    });
    Ok([first, later, recovery.await])
}

/// The cut comes `after` the subscription. Just behind a heartbeat is the worst moment.
async fn cut_off(after: Duration) -> Result<Duration> {
    let (server, source) = (RedisServer::start(), Source::default());
    let proxy = Proxy::start(&server).await;
    let (writer, reader) = (
        CoCache::connect(&server.url(), &source).await?,
        CoCache::connect(&proxy.url(), &source).await?,
    );
    reader.get(0).await?;
    sleep(after).await;

    proxy.black_hole(Traffic::All);
    let version = source.write(0);
    writer.evict(0).await?;
    Ok(within(PATIENCE, "it serves the new value", async || {
        reader.get(0).await.is_ok_and(|read| read == version)
    })
    .await)
}
