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
/// Just long enough for an event to arrive.
const JUST_AFTER: Duration = Duration::from_millis(5);
const GAP: Duration = Duration::from_millis(300);
/// More than any contender needs to subscribe, to reconnect or to hear an event.
const SETTLING: Duration = Duration::from_secs(3);

pub async fn run(report: &Report) -> Result<()> {
    contender::<CoCache>(report).await?;
    contender::<Amalgam>(report).await?;
    contender::<StrictAmalgam>(report).await?;
    contender::<MultiTier>(report).await
}

async fn contender<C: TwoLevel>(report: &Report) -> Result<()> {
    let (just_after, long_after, gap, loads) = tokio::try_join!(
        Box::pin(slow_load::<C>(JUST_AFTER)),
        Box::pin(slow_load::<C>(LOAD)),
        subscription_gap::<C>(),
        stampede::<C>()
    )?;
    let figures = format!(
        "stale of {KEYS} keys: {just_after} after a load that ends just after the event, {long_after} after one that ends long after it, {gap} after a subscription gap; loads in a stampede: {loads}"
    );
    report.figure("correctness", C::NAME, figures);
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
    tokio::try_join!(read_all(&reader), async {
        eventually("every load has read the source", async || source.loads() >= KEYS as u64).await;
        write_and_evict(&source, &writer).await?;
        sleep(later).await;
        source.open_gate();
        Ok(())
    })?;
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
