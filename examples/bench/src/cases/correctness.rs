//! Races, on each two-level contender.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use testbed::{Proxy, RedisServer, Traffic, eventually};
use tokio::time::sleep;

use crate::{
    contenders::{Amalgam, CoCache, MultiTier, StrictAmalgam, TwoLevel},
    report::Report,
    source::Source,
};

const KEYS: usize = 100;
const LOAD: Duration = Duration::from_millis(300);
/// Long enough for any event to arrive.
const LONG_AFTER: Duration = Duration::from_millis(30);
const GAP: Duration = Duration::from_millis(300);
/// More than any contender needs to subscribe, to reconnect or to hear an event.
const SETTLING: Duration = Duration::from_secs(3);

pub async fn run(report: &Report) -> Result<()> {
    contender::<CoCache>("correctness", report).await?;
    contender::<Amalgam>("correctness", report).await?;
    contender::<StrictAmalgam>("correctness", report).await?;
    contender::<MultiTier>("correctness", report).await
}

pub async fn contender<C: TwoLevel>(case: &str, report: &Report) -> Result<()> {
    let (just_after, long_after, gap, loads) = tokio::try_join!(
        Box::pin(slow_load::<C>(Duration::ZERO)),
        Box::pin(slow_load::<C>(LONG_AFTER)),
        subscription_gap::<C>(),
        stampede::<C>()
    )?;
    let figures = format!(
        "stale of {KEYS} keys: {just_after} after a load that ends just after the eviction, {long_after} after one that ends long after it, {gap} after a subscription gap; loads in a stampede: {loads}"
    );
    report.figure(case, C::NAME, figures);
    Ok(())
}

async fn read_all(cache: &impl TwoLevel) -> Result<Vec<u64>> {
    try_join_all((0..KEYS).map(|id| cache.get(id))).await
}

async fn stale_keys(cache: &impl TwoLevel) -> Result<usize> {
    sleep(SETTLING).await;
    Ok(read_all(cache).await?.into_iter().filter(|version| *version == 0).count())
}

async fn write_and_evict(source: &Source, cache: &impl TwoLevel) -> Result<()> {
    let write = |id| {
        source.write(id);
        cache.evict(id)
    };
    try_join_all((0..KEYS).map(write)).await.map(drop)
}

/// One instance has read the source when another writes and evicts, and returns `later`.
async fn slow_load<C: TwoLevel>(later: Duration) -> Result<usize> {
    let (server, source) = (RedisServer::start(), Source::default().gated());
    let (reader, writer) =
        (C::connect(&server.url(), &source).await?, C::connect(&server.url(), &source).await?);
    sleep(SETTLING).await;
    for id in 0..KEYS {
        let loads = source.loads();
        tokio::try_join!(reader.get(id), async {
            eventually("the load has read the source", async || source.loads() > loads).await;
            source.write(id);
            writer.evict(id).await?;
            if !later.is_zero() {
                sleep(later).await;
            }
            source.let_one_through();
            Ok(())
        })?;
    }
    source.open_gate();
    stale_keys(&reader).await
}

/// One instance is cut off for a moment, in which another writes and evicts.
async fn subscription_gap<C: TwoLevel>() -> Result<usize> {
    let (server, source) = (RedisServer::start(), Source::default());
    let proxy = Proxy::start(&server).await;
    let (reader, writer) =
        (C::connect(&proxy.url(), &source).await?, C::connect(&server.url(), &source).await?);
    sleep(SETTLING).await;
    read_all(&reader).await?;
    proxy.black_hole(Traffic::All);
    tokio::join!(write_and_evict(&source, &writer), sleep(GAP)).0?;
    proxy.heal();
    proxy.cut();
    stale_keys(&reader).await
}

/// Four instances with 100 readers each miss on one key.
async fn stampede<C: TwoLevel>() -> Result<u64> {
    let (server, source) = (RedisServer::start(), Source::default().slow(LOAD));
    let url = server.url();
    let fleet = try_join_all((0..4).map(|_| C::connect(&url, &source))).await?;
    try_join_all(fleet.iter().flat_map(|cache| (0..100).map(|_| cache.get(0)))).await?;
    Ok(source.loads())
}
