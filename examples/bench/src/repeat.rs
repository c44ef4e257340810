//! Makes one kind of read a fixed number of times, for `scripts/count-instructions` or a profile.

use std::{hint::black_box, sync::Arc, time::Duration};

use anyhow::Result;
use clap::ValueEnum;
use cocache_core::CacheBuilder;

use crate::{
    contenders::{
        BareRedis, CoCache, CoCacheByString, CoCacheRepo, Contender, Integers, Pages, QuickCache,
        Strings, TaggedCoCache,
    },
    source::{IDS, Source, all_keys},
    timing::time_tasks,
};

/// How many keys the hits go through.
const HOT_KEYS: usize = 100;

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Read {
    BareHit,
    Hit,
    BareHitString,
    HitString,
    HitMacro,
    HitTags,
    HitGrace,
    HitAudit,
    HitDerived,
    BareSharedHit,
    SharedHit,
    SharedHitGrace,
    BareBatch,
    Batch,
    BareMiss,
    Miss,
}

/// All that comes before the reads is the same for any number of `times`.
pub async fn run(url: &str, read: Read, times: usize, tasks: usize) -> Result<()> {
    let source = Source::default();
    match read {
        Read::BareHit => hits::<QuickCache<Integers>>(url, &source, times).await,
        Read::Hit => hits::<CoCache>(url, &source, times).await,
        Read::BareHitString => hits::<QuickCache<Strings>>(url, &source, times).await,
        Read::HitString => hits::<CoCacheByString>(url, &source, times).await,
        Read::HitMacro => hits::<CoCacheRepo>(url, &source, times).await,
        Read::HitTags => hits::<TaggedCoCache<3>>(url, &source, times).await,
        Read::HitDerived => hits::<Pages>(url, &source, times).await,
        Read::HitGrace => repeat(&CoCache::with_grace(url, &source).await?, times).await,
        Read::HitAudit => repeat(&CoCache::with_audit(url, &source).await?, times).await,
        Read::BareSharedHit | Read::BareMiss => {
            let rounds =
                [all_keys(), times].into_iter().skip(matches!(read, Read::BareMiss).into());
            for keys in rounds {
                each_once(&Arc::new(BareRedis::connect(url, &source).await?), keys, tasks).await?;
            }
            Ok(())
        }
        Read::BareBatch => {
            let redis = BareRedis::warm(url, &source).await?;
            for ids in IDS[..times].chunks(100) {
                redis.get_many(ids).await?;
            }
            Ok(())
        }
        Read::Batch => {
            CoCache::warm(url, &source).await?.0.close().await?;
            let patient = |it: CacheBuilder<_, _>| it.store_timeout(Duration::from_secs(30));
            let CoCache(cache) = CoCache::configured(url, &source, patient).await?;
            for ids in IDS[..times].chunks(100) {
                cache.get_many(ids).await?;
            }
            Ok(cache.close().await?)
        }
        Read::SharedHit | Read::SharedHitGrace | Read::Miss => {
            let grace = Duration::from_secs(matches!(read, Read::SharedHitGrace).into());
            for keys in [all_keys(), times].into_iter().skip(matches!(read, Read::Miss).into()) {
                // Under valgrind, the default would take the slow client for an outage.
                let patient =
                    |it: CacheBuilder<_, _>| it.store_timeout(Duration::from_secs(30)).grace(grace);
                let cache = Arc::new(CoCache::configured(url, &source, patient).await?);
                each_once(&cache, keys, tasks).await?;
                cache.0.close().await?;
            }
            Ok(())
        }
    }
}

async fn hits<C: Contender>(url: &str, source: &Source, times: usize) -> Result<()> {
    repeat(&C::connect(url, source).await?, times).await
}

async fn repeat(cache: &impl Contender, times: usize) -> Result<()> {
    // Until its first heartbeat, a cache reads the exact clock.
    tokio::time::sleep(Duration::from_secs(2)).await;
    for id in (0..HOT_KEYS).cycle().take(HOT_KEYS + times) {
        black_box(cache.get(black_box(id)).await?);
    }
    Ok(())
}

/// Reads so many keys, spread over so many tasks.
async fn each_once(cache: &Arc<impl Contender>, keys: usize, tasks: usize) -> Result<()> {
    let share = |task| {
        let cache = Arc::clone(cache);
        async move {
            for id in (task..keys).step_by(tasks) {
                cache.get(id).await?;
            }
            Ok(())
        }
    };
    time_tasks(keys, (0..tasks).map(share)).await.map(drop)
}
