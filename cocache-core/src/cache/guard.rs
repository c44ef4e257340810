use std::fmt;

use cocache_api::WriteOutcome;
use futures_util::future::OptionFuture;

use super::CoherentCache;
use crate::{
    key::StorageKey,
    records::Prepared,
    tags::TagGuard,
    transaction::{Changes, Commit},
    write::{Ending, Fence},
};

/// Keeps keys uncached while a transaction changes them. See
/// [`begin_write`](CoherentCache::begin_write).
///
/// Dropping it is safe, and is right when the fate of the commit is unknown: the keys stay uncached
/// until `fence_ttl` has passed, and are then evicted at doubling intervals.
#[must_use = "call `finish` after the commit, or the keys stay uncached until `fence_ttl`"]
pub struct WriteGuard<K, V: Send + Sync + 'static> {
    fence: Fence<V>,
    tags: Option<TagGuard>,
    /// Keeps the cache open, and is dropped after the fence.
    cache: CoherentCache<K, V>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> WriteGuard<K, V> {
    pub(crate) async fn begin(cache: &CoherentCache<K, V>, keys: Changes, tags: Changes) -> Self {
        let handle = cache.inner.tags.as_ref().filter(|_| !tags.is_empty());
        let (fence, tags) = tokio::join!(
            Fence::begin(&cache.instance().writer, keys),
            OptionFuture::from(handle.map(|handle| Box::pin(handle.fence(tags))))
        );
        Self { fence, tags, cache: cache.clone() }
    }

    /// For a write that changes `keys` and no tags.
    pub(crate) fn of_keys<I: IntoIterator<Item = StorageKey>>(
        cache: &CoherentCache<K, V>,
        keys: I,
    ) -> impl Future<Output = Self> + Send + use<'_, K, V, I> {
        Self::begin(cache, Changes::of_keys(keys), Changes::default())
    }

    /// Ends the write, once the transaction is known to have committed or rolled back. The next
    /// read loads whatever the source holds.
    pub async fn finish(self) -> WriteOutcome {
        self.end(Commit::Settled.into(), None).await
    }

    /// Runs `write` and ends accordingly, with the entry that `saved` makes of a success.
    pub(crate) async fn around<T, E>(
        self,
        write: impl Future<Output = Result<T, E>>,
        saved: impl FnOnce(&T) -> Option<(StorageKey, Prepared<V>)>,
    ) -> Result<T, E> {
        let result = write.await;
        let (commit, saved) = (Commit::of(&result), result.as_ref().ok().and_then(saved));
        self.end(Ending { saved, ..commit.into() }, None).await;
        result
    }

    /// `named_tags` is to the tags what [`Ending::named`] is to the keys.
    pub(crate) async fn end(
        self,
        keys: Ending<V>,
        named_tags: Option<Vec<StorageKey>>,
    ) -> WriteOutcome {
        let ending = Ending { named: named_tags, ..keys.commit.into() };
        let (keys, tags) = tokio::join!(
            self.fence.end(keys),
            OptionFuture::from(self.tags.map(|tags| Box::pin(tags.end(ending))))
        );
        tags.map_or(keys, |tags| keys.and(tags))
    }
}

impl<K, V: Send + Sync + 'static> fmt::Debug for WriteGuard<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").field("cache", &self.cache).finish_non_exhaustive()
    }
}
