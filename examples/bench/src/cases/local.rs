//! Hits in the local tier.

use std::{
    hint::black_box,
    num::NonZero,
    sync::{Arc, Barrier},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::runtime::Handle;

use super::{Case, growth::resident_bytes};
use crate::{
    contenders::{
        Amalgam, CoCache, CoCacheByString, CoCacheRepo, Contender, Integers, Moka, MultiTier,
        QuickCache, Strings,
    },
    evictor::during_evictions,
    report::Report,
    source::{IDS, Source, all_keys},
    timing::{Bench, Series, nanos_each},
};

const ROUND: Duration = Duration::from_millis(60);

pub async fn hits(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut series = Vec::new();
    if bench.wants(Case::LocalHit) || bench.wants(Case::LocalHitThreads) {
        series.extend(contender::<CoCache>(bench).await?);
        series.extend(contender::<Amalgam>(bench).await?);
        series.extend(contender::<MultiTier>(bench).await?);
        series.extend(contender::<Moka<Integers>>(bench).await?);
        series.extend(contender::<QuickCache<Integers>>(bench).await?);
    }
    if bench.wants(Case::LocalHitString) {
        series.push(by_string::<CoCacheByString>(bench).await?);
        series.push(by_string::<Amalgam>(bench).await?);
        series.push(by_string::<MultiTier>(bench).await?);
        series.push(by_string::<Moka<Strings>>(bench).await?);
        series.push(by_string::<QuickCache<Strings>>(bench).await?);
    }
    let (url, source) = (bench.redis.url(), Source::default());
    if bench.wants(Case::LocalHitMacro) {
        series.push(on_threads(
            "local_hit_macro",
            CoCacheRepo::warm(&url, &source).await?,
            1,
            all_keys(),
        ));
    }
    bench.interleave(series, report).await?;
    if bench.wants(Case::LocalHitEvictions) {
        beside_evictions(bench, report).await?;
    }
    Ok(())
}

async fn contender<C: Contender>(bench: &Bench) -> Result<Vec<Series<'static>>> {
    let cache = C::warm(&bench.redis.url(), &Source::default()).await?;
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let all = [
        (Case::LocalHit, "local_hit", 1, all_keys()),
        (Case::LocalHitThreads, "local_hit_threads", cores, all_keys()),
        (Case::LocalHitThreads, "local_hit_threads_hot_key", cores, 1),
    ];
    let wanted = all.into_iter().filter(|(case, ..)| bench.wants(*case));
    Ok(wanted
        .map(|(_, label, threads, keys)| on_threads(label, Arc::clone(&cache), threads, keys))
        .collect())
}

async fn by_string<C: Contender>(bench: &Bench) -> Result<Series<'static>> {
    let cache = C::warm(&bench.redis.url(), &Source::default()).await?;
    Ok(on_threads("local_hit_string", cache, 1, all_keys()))
}

/// All threads read the first `keys` ids, each from another place. The figure is the time that
/// passes for each read of any of them.
pub fn on_threads<'a, C: Contender>(
    label: &'static str,
    cache: Arc<C>,
    threads: usize,
    keys: usize,
) -> Series<'a> {
    Series::new(label, C::NAME, move || {
        let (start, runtime) = (Barrier::new(threads), Handle::current());
        let rate = |thread: usize| {
            let ids: Vec<_> = IDS[..keys]
                .iter()
                .copied()
                .cycle()
                .skip(thread * all_keys() / threads)
                .take(all_keys())
                .collect();
            start.wait();
            runtime.block_on(read_for_a_round(&*cache, &ids)).map(f64::recip)
        };
        let total = thread::scope(|scope| {
            let threads: Vec<_> =
                (0..threads).map(|thread| scope.spawn(move || rate(thread))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a reader panicked"))
                .sum::<Result<f64>>()
        });
        std::future::ready(total.map(f64::recip))
    })
}

async fn read_for_a_round(cache: &impl Contender, ids: &[usize]) -> Result<f64> {
    let (began, mut reads) = (Instant::now(), 0);
    while began.elapsed() < ROUND {
        for &id in ids {
            black_box(cache.get(black_box(id)).await?);
        }
        reads += ids.len();
    }
    Ok(nanos_each(began.elapsed(), reads))
}

async fn beside_evictions(bench: &Bench, report: &mut Report) -> Result<()> {
    let cache = CoCache::warm(&bench.redis.url(), &Source::default()).await?;
    let timed = |rounds| {
        let runtime = Handle::current();
        let read = || {
            (0..rounds)
                .map(|_| runtime.block_on(read_for_a_round(&*cache, &IDS)))
                .collect::<Result<Vec<_>>>()
        };
        tokio::task::block_in_place(read)
    };
    report.time("local_hit_no_evictions", CoCache::NAME, timed(bench.rounds)?);
    let (samples, grown) = during_evictions(&bench.redis, ("item", "cocache:item:"), async {
        timed(bench.rounds)?;
        let before = resident_bytes()?;
        Ok((timed(bench.rounds * 10)?, resident_bytes()? - before))
    })?;
    report.time("local_hit_evictions", CoCache::NAME, samples);
    let heard = cache.0.stats().events_received;
    report.figure(
        "local_hit_evictions",
        "memory",
        format_args!("{grown:>+10.0} bytes, {heard} events heard"),
    );
    Ok(())
}
