//! Changes: what they cost their caller, and how soon others know.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use testbed::{Proxy, RedisServer};
use tokio::{task::yield_now, time::sleep};

use super::Case;
use crate::{
    contenders::{Amalgam, BareRedis, CoCache, Contender, MultiTier, TwoLevel},
    report::Report,
    source::Source,
    timing::{Bench, Series, float, nanos_each, time_tasks},
};

const CHANGES: usize = 500;
const SAMPLES: usize = 100;

pub async fn changes(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut series = Vec::new();
    for (case, label) in [(Case::Evict, "evict"), (Case::FencedWrite, "fenced_write")] {
        if bench.wants(case) {
            series.extend(
                [change::<CoCache>, change::<Amalgam>, change::<MultiTier>]
                    .map(|change| change(case, label)),
            );
        }
    }
    bench.interleave(series, report).await
}

/// On a new server each time, where no instance of an earlier round is listening.
pub fn change<'a, C: TwoLevel>(case: Case, label: &'static str) -> Series<'a> {
    let round = move || async move {
        let server = RedisServer::start();
        let cache = C::connect(&server.url(), &Source::default()).await?;
        for id in 0..CHANGES {
            cache.get(id).await?;
        }
        let change_all = async move {
            for id in 0..CHANGES {
                if case == Case::Evict {
                    cache.evict(id).await?;
                } else {
                    cache.guarded_write(id, async {}).await?;
                }
            }
            Ok(())
        };
        time_tasks(CHANGES, [change_all]).await
    };
    Series::new(label, C::NAME, round)
}

pub async fn propagation(bench: &Bench, report: &mut Report) -> Result<()> {
    let server = RedisServer::start();
    let url = server.url();
    let (ours, amalgam, multi_tier) = (
        Pair::<CoCache>::connect(&url).await?,
        Pair::<Amalgam>::connect(&url).await?,
        Pair::<MultiTier>::connect(&url).await?,
    );
    let bare = Arc::new(BareRedis::connect(&url, &Source::default()).await?);
    let mut delays = [CoCache::NAME, Amalgam::NAME, MultiTier::NAME, BareRedis::NAME]
        .map(|name| (name, Vec::new()));
    for _ in 0..bench.rounds * SAMPLES {
        let bare = Arc::clone(&bare);
        let round_trip = tokio::spawn(async move {
            bare.get(0).await?;
            let began = Instant::now();
            bare.get(0).await.map(|_| began.elapsed())
        });
        let round_trip = round_trip.await??;
        let samples =
            [ours.delay().await?, amalgam.delay().await?, multi_tier.delay().await?, round_trip];
        for ((_, nanos), delay) in delays.iter_mut().zip(samples) {
            nanos.push(nanos_each(delay, 1));
        }
    }
    for (name, mut nanos) in delays {
        nanos.sort_by(f64::total_cmp);
        let p99 = nanos[nanos.len() * 99 / 100];
        report.time("propagation", name, nanos);
        report.time("propagation_p99", name, vec![p99]);
    }
    Ok(())
}

struct Pair<C> {
    writer: Arc<C>,
    reader: Arc<C>,
    source: Source,
}

impl<C: TwoLevel> Pair<C> {
    async fn connect(url: &str) -> Result<Self> {
        let source = Source::default();
        let (writer, reader) = (C::connect(url, &source).await?, C::connect(url, &source).await?);
        // multi-tier-cache subscribes in the background, and does not say when it has.
        sleep(Duration::from_millis(200)).await;
        reader.get(0).await?;
        Ok(Self { writer: Arc::new(writer), reader: Arc::new(reader), source })
    }

    /// From the call of `evict` to the start of the first read that does not give the old value.
    async fn delay(&self) -> Result<Duration> {
        let (writer, reader, version) =
            (Arc::clone(&self.writer), Arc::clone(&self.reader), self.source.write(0));
        let measure = async move {
            let began = Instant::now();
            let poll = async {
                loop {
                    let delay = began.elapsed();
                    if reader.get(0).await? == version {
                        return Ok(delay);
                    }
                    ensure!(delay < Duration::from_secs(5), "{} missed an eviction", C::NAME);
                    // Without this, Redis can wait a whole time slice for the polling core.
                    std::thread::yield_now();
                    yield_now().await;
                }
            };
            Ok(tokio::try_join!(writer.evict(0), poll)?.1)
        };
        tokio::spawn(measure).await?
    }
}

/// Counted by a proxy, with what a peer sends in the background included.
pub async fn round_trips(bench: &Bench, report: &Report) -> Result<()> {
    count_round_trips::<CoCache>(bench, report).await?;
    count_round_trips::<Amalgam>(bench, report).await?;
    count_round_trips::<MultiTier>(bench, report).await
}

async fn count_round_trips<C: TwoLevel>(bench: &Bench, report: &Report) -> Result<()> {
    bench.redis.run(&["FLUSHALL"]);
    let (proxy, source) = (Proxy::start(&bench.redis).await, Source::default());
    let (first, second) =
        (C::connect(&proxy.url(), &source).await?, C::connect(&proxy.url(), &source).await?);
    let mut counts = Vec::new();
    for step in ["cold_miss", "shared_hit", "evict", "fenced_write"] {
        let (before, published) = (proxy.round_trips(), bench.redis.calls("publish"));
        for id in 0..SAMPLES {
            match counts.len() {
                0 => drop(first.get(id).await?),
                1 => drop(second.get(id).await?),
                2 => first.evict(id).await?,
                _ => first.guarded_write(id, async {}).await?,
            }
            sleep(Duration::from_millis(2)).await;
        }
        let (each, published) = (
            float(proxy.round_trips() - before) / float(SAMPLES),
            bench.redis.calls("publish") - published,
        );
        counts.push(format!("{step} {each:.1} ({published} events for {SAMPLES})"));
    }
    report.figure("round_trips", C::NAME, counts.join(", "));
    Ok(())
}
