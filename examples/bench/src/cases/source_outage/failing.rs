//! The source fails for ten TTLs under steady reads, and meanwhile a tenth of the keys are evicted.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use amalgam::{Cache, EntryOptions};
use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use testbed::RedisServer;
use tokio::time::sleep;

use super::{CASE, HOUR, INSTANCES};
use crate::{
    contenders::{CoCache, Contender, TwoLevel, amalgam_builder},
    report::Report,
    source::{Item, Source},
    timing::float,
};

const KEYS: usize = 1000;
/// The ids below this are evicted.
const EVICTED: usize = 100;
const TTL: Duration = Duration::from_secs(1);
const OUTAGE: Duration = Duration::from_secs(10);
/// An eviction's event has arrived by then.
const EVENT: Duration = Duration::from_millis(200);

pub async fn run(report: &Report) -> Result<()> {
    let server = RedisServer::start();
    let url = server.url();

    let sources = Sources::new();
    let with_grace =
        |source| CoCache::configured(&url, source, |builder| builder.ttl(TTL).grace(HOUR));
    // The keys that are evicted load through a client of their own, which counts apart.
    let fleet =
        try_join_all((0..INSTANCES).map(async |_| {
            tokio::try_join!(with_grace(&sources.evicted), with_grace(&sources.kept))
        }))
        .await?;
    let part =
        |instance: usize, id| if id < EVICTED { &fleet[instance].0 } else { &fleet[instance].1 };
    let figures = sources.measure(
        async |instance, id| part(instance, id).get(id).await,
        async |id| fleet[0].0.evict(id).await,
    );
    report.figure(CASE, "cocache", figures.await?);

    let sources = Sources::new();
    let with_fail_safe = async |_| -> Result<Cache<Arc<Item>>> {
        let options =
            EntryOptions::new(TTL).with_fail_safe(true, Some(HOUR), Some(Duration::from_secs(1)));
        let builder = amalgam_builder(&url, &sources.kept, usize::MAX, false).await?;
        Ok(builder.default_options(options).disable_tagging(true).try_build_ready().await?)
    };
    let fleet = try_join_all((0..INSTANCES).map(with_fail_safe)).await?;
    let read = async |instance: usize, id: usize| {
        let source = if id < EVICTED { &sources.evicted } else { &sources.kept }.clone();
        let load = move |_| async move { source.try_load(id).await.map(Arc::new) };
        Ok(fleet[instance].get_or_set(format!("amalgam:{id}"), load).await?.version)
    };
    let figures =
        sources.measure(read, async |id| Ok(fleet[0].remove(format!("amalgam:{id}")).await?));
    report.figure(CASE, "amalgam", figures.await?);
    Ok(())
}

/// Two clients of one database.
struct Sources {
    evicted: Source,
    kept: Source,
}

impl Sources {
    fn new() -> Self {
        let kept = Source::with_rows(KEYS).slow(Duration::from_millis(1));
        Self { evicted: kept.slow(Duration::from_millis(1)), kept }
    }

    async fn measure(
        &self,
        read: impl AsyncFn(usize, usize) -> Result<u64>,
        evict: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<String> {
        for instance in 0..INSTANCES {
            try_join_all((0..KEYS).map(|id| read(instance, id))).await?;
        }
        self.kept.set_down(true);
        let (began, loads) = (Instant::now(), self.kept.loads());
        let (heard, [reads, failed, old]) = (Cell::new(false), [const { Cell::new(0_usize) }; 3]);
        let check = async |instance, id| {
            let (has_heard, version) = (heard.get(), read(instance, id).await);
            reads.update(|reads| reads + 1);
            failed.update(|failed| failed + usize::from(id >= EVICTED && version.is_err()));
            old.update(|old| old + usize::from(id < EVICTED && has_heard && version.is_ok()));
        };
        let reader = async |instance| {
            for first in (0..KEYS).step_by(50).cycle().take_while(|_| began.elapsed() < OUTAGE) {
                join_all((first..first + 50).map(|id| check(instance, id))).await;
                sleep(Duration::from_millis(5)).await;
            }
        };
        let writer = async {
            sleep(OUTAGE / 3).await;
            try_join_all((0..EVICTED).map(|id| evict(id))).await?;
            sleep(EVENT).await;
            heard.set(true);
            anyhow::Ok(())
        };
        tokio::join!(writer, join_all((0..INSTANCES).map(reader))).0?;
        let calls = float(usize::try_from(self.kept.loads() - loads)?)
            / float((KEYS - EVICTED) * INSTANCES);
        Ok(format!(
            "{} reads: {} of the other keys fail, {} of the evicted get the old value; {:.2} calls for each other key, instance and second",
            reads.get(),
            failed.get(),
            old.get(),
            calls / OUTAGE.as_secs_f64()
        ))
    }
}
