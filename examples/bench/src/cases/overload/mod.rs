//! More reads than an instance can answer, while Redis is healthy and holds every key.

mod open_loop;
mod shapes;
mod watch;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use testbed::RedisServer;
use tokio::time::sleep;

pub use self::shapes::shapes;
use self::{open_loop::OpenLoop, watch::Watch};
use crate::{
    contenders::{Amalgam, CoCache, MultiTier, TwoLevel},
    report::Report,
    source::Source,
    timing::{on_own_runtime, percent, time_tasks},
};

/// So many rows and so few copies that nearly every read goes to Redis.
const ROWS: usize = 100_000;
const COPIES: usize = 500;
const POOL: usize = 20;
const QUERY: Duration = Duration::from_millis(10);
/// The peak is what this many callers get answered, each reading one key after the other.
const CALLERS: usize = 256;
/// One takes half a second, which a busy host can make twice as long.
const PEAK_ROUNDS: usize = 15;
/// As many as a server has connections. A request that finds them all busy is turned away.
const MOST_IN_FLIGHT: u64 = 50_000;
const PHASE: Duration = Duration::from_secs(8);
const PATIENCE: Duration = Duration::from_secs(20);

pub fn rates(report: &Report) -> Result<()> {
    on_own_runtime(contender::<CoCache>(report))?;
    on_own_runtime(contender::<Amalgam>(report))?;
    on_own_runtime(contender::<MultiTier>(report))
}

/// One instance in front of a small pool, and a Redis that holds every row.
struct Service<C> {
    cache: Arc<C>,
    source: Source,
    rows: Source,
    server: RedisServer,
}

impl<C: TwoLevel> Service<C> {
    async fn start() -> Result<Self> {
        let (server, rows) = (RedisServer::start(), Source::with_rows(ROWS));
        read_all(&Arc::new(C::bounded(&server.url(), &rows, COPIES).await?)).await?;
        let source = rows.slow(QUERY).pooled(POOL);
        let cache = Arc::new(C::bounded(&server.url(), &source, COPIES).await?);
        Ok(Self { cache, source, rows, server })
    }

    /// How long it takes until nothing is in flight and no read reaches the source.
    async fn recovery(&self, load: &OpenLoop) -> Result<String> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if load.in_flight() == 0 {
                let (before, first) = (self.source.loads(), fastrand::usize(..ROWS - 100));
                try_join_all((first..first + 100).map(|id| self.cache.get(id))).await?;
                if self.source.loads() == before {
                    return Ok(format!("as before after {:.1?}", began.elapsed()));
                }
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(format!("not as before after {PATIENCE:?}"))
    }
}

/// Returns reads a second. Each read is a task, as it is in the open loop.
async fn read_all(cache: &Arc<impl TwoLevel>) -> Result<f64> {
    let share = |caller| {
        let cache = Arc::clone(cache);
        async move {
            for id in (caller..ROWS).step_by(CALLERS) {
                let cache = Arc::clone(&cache);
                tokio::spawn(async move { cache.get(id).await }).await??;
            }
            Ok(())
        }
    };
    Ok(1e9 / time_tasks(ROWS, (0..CALLERS).map(share)).await?)
}

async fn contender<C: TwoLevel>(report: &Report) -> Result<()> {
    let service = Service::<C>::start().await?;
    let mut peaks = Vec::new();
    for _ in 0..PEAK_ROUNDS {
        peaks.push(read_all(&service.cache).await?);
    }
    peaks.sort_by(f64::total_cmp);
    let peak = peaks[PEAK_ROUNDS / 2];
    report.figure("overload", C::NAME, format_args!("peak {peak:.0} reads a second"));

    for factor in [0.5, 1.0, 2.0, 4.0] {
        let watch = Watch::start(&service.cache, &service.server.url(), &service.rows).await?;
        let (load, loads) = (OpenLoop::new(MOST_IN_FLIGHT), service.source.loads());
        let rate = load.offer(&service.cache, peak * factor, PHASE).await?;
        let recovery = service.recovery(&load).await?;
        let figures = format!(
            "{factor} times: {:.0}% of the peak answered, {:.2}% of reads reach the source, {} fail, a peer is stale for {:.1?}, {recovery}",
            100.0 * rate / peak,
            percent(service.source.loads() - loads, load.accepted()),
            load.failed(),
            watch.longest_staleness().await?,
        );
        report.figure("overload", C::NAME, figures);
    }
    Ok(())
}
