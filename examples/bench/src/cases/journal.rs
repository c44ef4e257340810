//! A journal and a shared counter in front of a table in memory.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use cocache_core::{
    Batch, BoxError, CoherentCache, Journal, JournalBuilder, Loss, Position, SharedCounter, Sink,
    SinkError,
};
use cocache_redis::Redis;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::Zipf;
use testbed::{Proxy, Table};

use super::growth::resident_bytes;
use crate::{
    report::Report,
    timing::{Bench, Series, float, time_tasks},
};

const TASKS: u32 = 64;
const KEYS: u32 = 1000;
const STREAMS: u16 = 8;
const MILLION: u32 = 1_000_000;

/// An instance on an empty Redis.
struct Stage {
    redis: Redis,
    cache: CoherentCache<u32, i64>,
    table: Table,
}

impl Stage {
    async fn new(bench: &Bench, url: &str) -> Result<Self> {
        bench.redis.run(&["FLUSHALL"]);
        let redis = Redis::connect(url).await?;
        Ok(Self {
            cache: CoherentCache::builder("views").backend(&redis).build().await?,
            redis,
            table: Table::default(),
        })
    }

    /// With every counter started.
    async fn idle_counter(&self, streams: u16) -> Result<SharedCounter<u32>> {
        let builder = idle(SharedCounter::builder(&self.cache)).streams(streams);
        let counter = builder.start(&self.redis, self.table.clone()).await?;
        for key in 0..KEYS {
            counter.add(&key, 0).await?;
        }
        Ok(counter)
    }

    async fn idle_journal(&self) -> Result<Journal<u32, i64>> {
        let builder = Journal::merging(&self.cache, |sum, more| *sum += more);
        Ok(idle(builder).name("sums").start(&self.redis, self.table.clone()).await?)
    }

    fn sum(&self) -> i64 {
        self.table.state().totals.values().sum()
    }
}

/// Makes a journal that only `flush` empties.
fn idle<U: Clone + Send + Sync + 'static, T>(
    builder: JournalBuilder<u32, i64, U, T>,
) -> JournalBuilder<u32, i64, U, T> {
    let builder = builder.flush_interval(Duration::MAX).batch_size(usize::MAX);
    builder.batch_bytes(u64::MAX).accept_loss(Loss::OnRestart)
}

/// Nanoseconds for each of `calls` calls with Zipf keys, spread over the tasks.
async fn spread<F>(calls: u32, call: impl Fn(u32) -> F + Clone + Send + 'static) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send,
{
    let zipf = Zipf::new(f64::from(KEYS), 1.0)?;
    let task = |task: u32| {
        let (call, mut dice) = (call.clone(), SmallRng::seed_from_u64(task.into()));
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is from 1 to `KEYS`"
        )]
        let keys: Vec<_> = (0..calls / TASKS).map(|_| dice.sample(zipf) as u32 - 1).collect();
        async move {
            for key in keys {
                call(key).await?;
            }
            Ok(())
        }
    };
    time_tasks(calls as usize, (0..TASKS).map(task).collect::<Vec<_>>()).await
}

async fn adds(counter: SharedCounter<u32>, calls: u32) -> Result<f64> {
    spread(calls, move |key| {
        let counter = counter.clone();
        async move { Ok(counter.add(&key, 1).await.map(drop)?) }
    })
    .await
}

async fn puts(journal: Journal<u32, i64>, calls: u32) -> Result<f64> {
    spread(calls, move |key| {
        let journal = journal.clone();
        async move { Ok(journal.put(&key, 1).await?) }
    })
    .await
}

async fn bare(bench: &Bench, calls: u32) -> Result<f64> {
    bench.redis.run(&["FLUSHALL"]);
    let connection =
        redis::Client::open(bench.redis.url())?.get_multiplexed_async_connection().await?;
    spread(calls, move |key| {
        let mut connection = connection.clone();
        async move {
            let update = serde_json::to_vec(&(key, 1))?;
            Ok(redis::cmd("XADD")
                .arg("bare")
                .arg("*")
                .arg("u")
                .arg(update)
                .exec_async(&mut connection)
                .await?)
        }
    })
    .await
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    const CALLS: u32 = 32_000;
    // Memory comes first, before the allocator has any to spare.
    drain(bench, report).await?;
    large_updates(bench, report).await?;
    let url = &bench.redis.url();
    let series = vec![
        Series::new("journal_put", "cocache", || async {
            puts(Stage::new(bench, url).await?.idle_journal().await?, CALLS).await
        }),
        Series::new("journal_add", "cocache", || async {
            adds(Stage::new(bench, url).await?.idle_counter(STREAMS).await?, CALLS).await
        }),
        Series::new("journal_put", "redis", || bare(bench, CALLS)),
    ];
    bench.interleave(series, report).await?;
    round_trips(bench, report).await?;
    first_adds(bench, report).await?;
    merging(bench, report).await
}

async fn round_trips(bench: &Bench, report: &mut Report) -> Result<()> {
    let proxy = Proxy::start(&bench.redis).await;
    let stage = Stage::new(bench, &proxy.url()).await?;
    let (counter, journal, before) =
        (stage.idle_counter(STREAMS).await?, stage.idle_journal().await?, proxy.round_trips());
    for key in 0..KEYS {
        counter.add(&key, 1).await?;
        journal.put(&key, 1).await?;
    }
    let trips = float(proxy.round_trips() - before) / f64::from(2 * KEYS);
    report.figure("journal", "put and add", format_args!("{trips:>10.2} round trips"));
    Ok(())
}

/// With the default settings.
async fn merging(bench: &Bench, report: &mut Report) -> Result<()> {
    let stage = Stage::new(bench, &bench.redis.url()).await?;
    let counter = SharedCounter::builder(&stage.cache)
        .accept_loss(Loss::OnRestart)
        .start(&stage.redis, stage.table.clone())
        .await?;
    adds(counter.clone(), MILLION).await?;
    counter.flush().await?;
    ensure!(stage.sum() == i64::from(MILLION), "the table has {} increments", stage.sum());
    let rows = stage.table.state().batch_sizes.iter().sum();
    let figure =
        format!("{rows:>10} rows written, {:.0} times fewer", f64::from(MILLION) / float(rows));
    report.figure("journal", "1,000,000 adds", figure);
    Ok(())
}

/// A counter that Redis lacks is started from the table and from its own waiting updates.
async fn first_adds(bench: &Bench, report: &mut Report) -> Result<()> {
    let stage = Stage::new(bench, &bench.redis.url()).await?;
    let counter = stage.idle_counter(1).await?;
    counter.flush().await?;
    let median = async |keys: Range<u32>| {
        let mut times = Vec::new();
        for key in keys {
            let began = Instant::now();
            counter.add(&key, 1).await?;
            times.push(began.elapsed());
        }
        times.sort();
        anyhow::Ok(times[times.len() / 2])
    };
    let alone = median(KEYS..KEYS + 200).await?;
    adds(counter.clone(), 80_000).await?;
    let behind = median(KEYS + 200..KEYS + 400).await?;
    let figure = format!("{behind:>10.0?} behind 80,000 updates, {alone:.0?} without them");
    report.figure("journal", "a first add", figure);
    Ok(())
}

/// Waits until `is_done`, and returns by how many MB the process was larger than `before` at most.
async fn growth_until(before: f64, is_done: impl Fn() -> bool) -> Result<f64> {
    let mut most = before;
    while !is_done() {
        tokio::time::sleep(Duration::from_millis(5)).await;
        most = most.max(resident_bytes()?);
    }
    Ok((most - before) / 1e6)
}

async fn drain(bench: &Bench, report: &mut Report) -> Result<()> {
    let stage = Stage::new(bench, &bench.redis.url()).await?;
    let filled = Duration::from_secs_f64(puts(stage.idle_journal().await?, MILLION).await? / 1e3);
    let (before, began) = (resident_bytes()?, Instant::now());
    let journal = Journal::merging(&stage.cache, |sum, more| *sum += more)
        .accept_loss(Loss::OnRestart)
        .name("sums")
        .start(&stage.redis, stage.table.clone())
        .await?;
    let growth = growth_until(before, || stage.sum() >= i64::from(MILLION)).await?;
    let figure =
        format!("{:>10.1?} to drain, {filled:.1?} to fill, {growth:+.1} MB", began.elapsed());
    report.figure("journal", "1,000,000 waiting", figure);
    journal.close().await?;
    Ok(())
}

/// Takes every batch, and stores nothing.
struct Discard;

impl Sink<u32, String> for Discard {
    async fn position(&self, _: &str) -> Result<Option<Position>, BoxError> {
        Ok(None)
    }

    async fn write(&self, _: Batch<u32, String>) -> Result<(), SinkError> {
        Ok(())
    }
}

/// The flusher's memory on a backlog of 185 MB, which merges to 3 MB.
async fn large_updates(bench: &Bench, report: &mut Report) -> Result<()> {
    let stage = Stage::new(bench, &bench.redis.url()).await?;
    let builder = || Journal::latest(&stage.cache).accept_loss(Loss::OnRestart);
    let filler = idle(builder()).start(&stage.redis, Discard).await?;
    for number in 0..18_500 {
        filler.put(&(number % 300), "x".repeat(10_000)).await?;
    }
    drop(filler);
    let before = resident_bytes()?;
    let journal = builder().start(&stage.redis, Discard).await?;
    let flush = tokio::spawn(async move { journal.close().await });
    let growth = growth_until(before, || flush.is_finished()).await?;
    flush.await??;
    report.figure("journal", "185 MB waiting", format_args!("{growth:>+10.1} MB"));
    Ok(())
}
