//! A whole service: four instances under skewed reads and writes, with Redis a network hop away.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::Zipf;
use testbed::RedisServer;
use tokio::{task::coop::consume_budget, time::sleep};

use crate::{
    contenders::{Amalgam, CoCache, MultiTier, StrictAmalgam, TwoLevel},
    delay_line,
    report::Report,
    source::Source,
    timing::{float, on_own_runtime},
};

const INSTANCES: usize = 4;
const CALLERS: usize = 64;
const ROWS: usize = 10_000;
const WRITE_SHARE: f64 = 0.05;
const QUERY: Duration = Duration::from_millis(1);
const HOP: Duration = Duration::from_micros(500);
const WARM_UP: Duration = Duration::from_secs(5);
const MEASURED: Duration = Duration::from_secs(10);
/// More than any contender needs to hear its last event.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Writes {
    /// A commit and then an eviction, which is all that the peers offer.
    Evicting,
    Fenced,
}

pub fn run(report: &Report) -> Result<()> {
    contender::<CoCache>(report, "cocache", Writes::Evicting)?;
    contender::<CoCache>(report, "cocache, fenced", Writes::Fenced)?;
    contender::<Amalgam>(report, "amalgam", Writes::Evicting)?;
    contender::<StrictAmalgam>(report, "amalgam, strict", Writes::Evicting)?;
    contender::<MultiTier>(report, "multi-tier-cache", Writes::Evicting)
}

fn contender<C: TwoLevel>(report: &Report, name: &str, writes: Writes) -> Result<()> {
    let (server, source) = (RedisServer::start(), Source::with_rows(ROWS).slow(QUERY));
    let url = delay_line::start(&server, HOP)?;
    let figures = on_own_runtime(async {
        let connect = async |_| C::connect(&url, &source).await.map(Arc::new);
        let fleet = try_join_all((0..INSTANCES).map(connect)).await?;
        traffic(&fleet, &source, writes, WARM_UP).await?;
        let before = source.loads();
        let mut times = traffic(&fleet, &source, writes, MEASURED).await?;
        let loads = usize::try_from(source.loads() - before)?;
        times.sort_unstable();
        sleep(SETTLING).await;
        Ok(format!(
            "{:.0} requests a second, p50 {:.1?}, p99 {:.1?}, {:.0} loads for 1,000 requests, {} stale entries",
            float(times.len()) / MEASURED.as_secs_f64(),
            times[times.len() / 2],
            times[times.len() * 99 / 100],
            1000.0 * float(loads) / float(times.len()),
            stale_entries(&fleet, &source).await?,
        ))
    })?;
    report.figure("service", name, figures);
    Ok(())
}

/// Returns the time of each request.
async fn traffic<C: TwoLevel>(
    fleet: &[Arc<C>],
    source: &Source,
    writes: Writes,
    length: Duration,
) -> Result<Vec<Duration>> {
    let (end, ranks) = (Instant::now() + length, Zipf::new(float(ROWS), 1.0)?);
    let caller = |number: usize| {
        let (cache, source) = (Arc::clone(&fleet[number % INSTANCES]), source.clone());
        let mut dice = SmallRng::seed_from_u64(number as u64 + (length.as_secs() << 32));
        tokio::spawn(async move {
            let mut times = Vec::new();
            while Instant::now() < end {
                #[expect(
                    clippy::cast_possible_truncation,
                    clippy::cast_sign_loss,
                    reason = "a rank"
                )]
                let id = dice.sample(ranks) as usize - 1;
                let (write, began) =
                    (dice.random_bool(WRITE_SHARE).then_some(writes), Instant::now());
                match write {
                    None => drop(cache.get(id).await?),
                    Some(Writes::Fenced) => cache.guarded_write(id, source.commit(id)).await?,
                    Some(Writes::Evicting) => {
                        source.commit(id).await;
                        cache.evict(id).await?;
                    }
                }
                times.push(began.elapsed());
                consume_budget().await;
            }
            anyhow::Ok(times)
        })
    };
    let times = try_join_all((0..CALLERS).map(caller)).await?;
    Ok(times.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// How many written rows some instance still serves wrongly.
async fn stale_entries(fleet: &[Arc<impl TwoLevel>], source: &Source) -> Result<usize> {
    let written: Vec<_> = (0..ROWS).filter(|&id| source.version(id) > 0).collect();
    let is_stale = async |&id| {
        let versions = try_join_all(fleet.iter().map(|cache| cache.get(id))).await?;
        anyhow::Ok(versions.iter().any(|version| *version != source.version(id)))
    };
    let mut stale = 0;
    for ids in written.chunks(100) {
        stale += try_join_all(ids.iter().map(is_stale)).await?.iter().filter(|is| **is).count();
    }
    Ok(stale)
}
