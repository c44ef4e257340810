//! How time and memory grow with the number of entries and of instances.

use std::{env, hint::black_box, process::Command, sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
use cocache_core::CoherentCache;
use cocache_redis::Redis;
use cpu_time::ProcessTime;
use testbed::{RedisServer, eventually};

use crate::{
    report::Report,
    timing::{float, nanos_each, time_tasks},
};

const EVENTS: usize = 19_200;
const WRITERS: usize = 64;

pub fn resident_bytes() -> Result<f64> {
    Ok(float(memory_stats::memory_stats().context("no memory statistics here")?.physical_mem))
}

/// One size, for a process of its own: in one that has freed memory, growth does not show.
#[derive(clap::Args)]
pub struct Row {
    #[arg(long, hide = true)]
    entries: Option<u64>,
    #[arg(long, hide = true)]
    instances: Option<usize>,
}

impl Row {
    /// `None` if no size was asked for.
    pub async fn measure(&self) -> Option<Result<String>> {
        match (self.entries, self.instances) {
            (Some(entries), _) => Some(fill_and_churn(entries).await),
            (_, Some(instances)) => Some(evict_in_fleet(instances).await),
            _ => None,
        }
    }
}

pub fn by_entries(report: &Report) -> Result<()> {
    rows(report, "growth", "entries", [10_000, 100_000, 1_000_000])
}

pub fn by_instances(report: &Report) -> Result<()> {
    rows(report, "fleet", "instances", [2, 20, 100])
}

fn rows(report: &Report, case: &str, unit: &str, sizes: [usize; 3]) -> Result<()> {
    for size in sizes {
        let row = Command::new(env::current_exe()?).arg(format!("--{unit}={size}")).output()?;
        ensure!(row.status.success(), "{}", String::from_utf8_lossy(&row.stderr));
        report.figure(case, &format!("{size} {unit}"), String::from_utf8(row.stdout)?.trim_end());
    }
    Ok(())
}

/// Fills a local tier, and then sends four times as many other keys through it.
async fn fill_and_churn(entries: u64) -> Result<String> {
    const FIRST: u64 = 10_000_000;
    /// The local tier holds a key's text without the prefix.
    const KEY_AND_VALUE: usize = "10000000".len() + size_of::<u64>();
    let build =
        async |size| CoherentCache::<u64, u64>::builder("item").local_max_size(size).build().await;
    let fill = async |cache: &CoherentCache<u64, u64>, keys: std::ops::Range<u64>| {
        for key in keys {
            cache.set(&(FIRST + key), key).await?;
        }
        anyhow::Ok(())
    };
    // Brings in the code and the stack, which are no part of an entry.
    let (size, small) = (usize::try_from(entries)?, build(10).await?);
    fill(&small, 0..100).await?;

    let (cache, empty) = (build(size).await?, resident_bytes()?);
    let overhead = || {
        Ok::<_, anyhow::Error>(
            (resident_bytes()? - empty) / float(cache.stats().local_size) - float(KEY_AND_VALUE),
        )
    };
    let began = Instant::now();
    fill(&cache, 0..entries).await?;
    let (set, full) = (nanos_each(began.elapsed(), size), overhead()?);

    let (began, mut dice) = (Instant::now(), fastrand::Rng::with_seed(1));
    for _ in 0..1_000_000 {
        black_box(cache.get(&(FIRST + dice.u64(..entries))).await?);
    }
    let read = nanos_each(began.elapsed(), 1_000_000);
    fill(&cache, entries..entries * 3).await?;
    let churned = overhead()?;
    fill(&cache, entries * 3..entries * 5).await?;
    Ok(format!(
        "set {set:.0} ns, read {read:.0} ns; bytes beyond key and value: {full:.0} when full, {churned:.0} after 3 times the keys, {:.0} after 5 times",
        overhead()?
    ))
}

/// 64 tasks on one instance evict as fast as they can, until every other instance has heard all.
async fn evict_in_fleet(size: usize) -> Result<String> {
    let server = RedisServer::start();
    let join = async |name| {
        let redis = Redis::connect(server.url()).await?;
        CoherentCache::<usize, u64>::builder(name).backend(&redis).build().await
    };
    // Brings in the code and the stack, which are no part of an instance.
    let _first = join("other").await?;
    let (empty, mut fleet) = (resident_bytes()?, Vec::new());
    for _ in 0..size {
        fleet.push(join("item").await?);
    }
    let (fleet, memory) = (Arc::new(fleet), (resident_bytes()? - empty) / float(size) / 1024.0);

    let (redis_began, cpu_began, began) =
        (redis_seconds(&server)?, ProcessTime::now(), Instant::now());
    let evict = |task| {
        let fleet = Arc::clone(&fleet);
        async move {
            for key in (task..EVENTS).step_by(WRITERS) {
                fleet[0].evict(&key).await?;
            }
            Ok(())
        }
    };
    time_tasks(EVENTS, (0..WRITERS).map(evict)).await?;
    let has_heard = |cache: &CoherentCache<_, _>| cache.stats().events_received >= EVENTS as u64;
    eventually("every instance has heard", async || fleet[1..].iter().all(has_heard)).await;

    let [wall, cpu] =
        [began.elapsed(), cpu_began.elapsed()].map(|took| nanos_each(took, EVENTS) / 1000.0);
    let redis = (redis_seconds(&server)? - redis_began) * 1e6 / float(EVENTS);
    Ok(format!(
        "{memory:.0} KiB each; per eviction {wall:.1} \u{b5}s, with CPU of {redis:.1} \u{b5}s in Redis and {cpu:.1} \u{b5}s in all instances"
    ))
}

fn redis_seconds(server: &RedisServer) -> Result<f64> {
    let seconds = |field| Ok(server.info(field).context("no CPU time in INFO")?.parse::<f64>()?);
    ["used_cpu_sys", "used_cpu_user"].into_iter().map(seconds).sum()
}
