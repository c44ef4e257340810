//! Each cache behind the same few calls, statically dispatched.

mod amalgam;
mod bare;
mod cocache;
mod keys;
mod multi_tier;
mod pages;
mod tagged;

use std::sync::Arc;

use anyhow::Result;

pub use self::{
    amalgam::{Amalgam, BackgroundAmalgam, StrictAmalgam, builder as amalgam_builder},
    bare::{BareRedis, Moka, QuickCache},
    cocache::{CoCache, CoCacheByString, CoCacheRepo},
    keys::{Integers, Keys, Strings},
    multi_tier::MultiTier,
    pages::{Pages, ROWS_PER_PAGE},
    tagged::{TaggedAmalgam, TaggedCoCache},
};
use crate::source::{IDS, Item, Source};

pub trait Contender: Sized + Send + Sync + 'static {
    const NAME: &str;

    /// A new instance with connections of its own, as another process would have it.
    fn connect(url: &str, source: &Source) -> impl Future<Output = Result<Self>> + Send;

    /// The version of the item, which is loaded if need be.
    fn get(&self, id: usize) -> impl Future<Output = Result<u64>> + Send;

    /// An instance that has read every key.
    async fn warm(url: &str, source: &Source) -> Result<Arc<Self>> {
        let instance = Self::connect(url, source).await?;
        for &id in IDS.iter() {
            instance.get(id).await?;
        }
        Ok(Arc::new(instance))
    }
}

/// Warms `special` beside a plain cache, key by key, and returns both. One that was warmed first would
/// get the gaps in the heap, and its scattered values would count against its feature.
pub async fn warm_beside_plain<C: Contender>(
    special: C,
    url: &str,
    source: &Source,
) -> Result<(Arc<C>, Arc<CoCache>)> {
    let plain = CoCache::connect(url, source).await?;
    for &id in IDS.iter() {
        special.get(id).await?;
        plain.get(id).await?;
    }
    Ok((Arc::new(special), Arc::new(plain)))
}

/// A contender with a local tier, a shared tier and a bus.
pub trait TwoLevel: Contender {
    /// [`connect`](Contender::connect), with room for only so many `copies` in the local tier.
    fn bounded(
        url: &str,
        source: &Source,
        copies: usize,
    ) -> impl Future<Output = Result<Self>> + Send;

    fn evict(&self, id: usize) -> impl Future<Output = Result<()>> + Send;

    /// The safest way that it has to write the source. Without fences, that is to evict twice.
    fn guarded_write(
        &self,
        id: usize,
        commit: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        async move {
            self.evict(id).await?;
            commit.await;
            self.evict(id).await
        }
    }

    /// The same for a commit that returns its row. A contender that cannot cache that safely drops it.
    fn write_through(
        &self,
        id: usize,
        commit: impl Future<Output = Item> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        self.guarded_write(id, async { drop(commit.await) })
    }
}

/// Made beforehand, so that no peer pays for formatting them.
fn ready_made_keys(prefix: &str, source: &Source) -> Vec<String> {
    (0..=source.spare_id()).map(|id| format!("{prefix}:item:{id}")).collect()
}
