//! Makes one kind of read a fixed number of times, for `scripts/count-instructions`.

use std::{hint::black_box, time::Duration};

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    contenders::{
        CoCache, CoCacheByString, CoCacheRepo, Contender, Integers, QuickCache, Strings,
        TaggedCoCache,
    },
    source::{KEYS, Source},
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
    SharedHit,
    Miss,
}

/// All that comes before the reads is the same for any number of `times`.
pub async fn run(url: &str, read: Read, times: usize) -> Result<()> {
    let source = Source::default();
    match read {
        Read::BareHit => hits::<QuickCache<Integers>>(url, &source, times).await,
        Read::Hit => hits::<CoCache>(url, &source, times).await,
        Read::BareHitString => hits::<QuickCache<Strings>>(url, &source, times).await,
        Read::HitString => hits::<CoCacheByString>(url, &source, times).await,
        Read::HitMacro => hits::<CoCacheRepo>(url, &source, times).await,
        Read::HitTags => hits::<TaggedCoCache<3>>(url, &source, times).await,
        Read::HitGrace => repeat(&CoCache::with_grace(url, &source).await?, times).await,
        Read::HitAudit => repeat(&CoCache::with_audit(url, &source).await?, times).await,
        Read::SharedHit => {
            first_reads(url, &source, KEYS).await?;
            first_reads(url, &source, times).await
        }
        Read::Miss => first_reads(url, &source, times).await,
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

/// A new instance reads so many keys, each once.
async fn first_reads(url: &str, source: &Source, keys: usize) -> Result<()> {
    // Under valgrind, the default would take the slow client for an outage.
    let cache =
        CoCache::configured(url, source, |it| it.store_timeout(Duration::from_secs(30))).await?;
    for id in 0..keys {
        cache.get(id).await?;
    }
    Ok(cache.0.close().await?)
}
