use std::fmt;

use cocache_api::{CacheValue, WriteOutcome};

use super::CoherentCache;
use crate::{key::StorageKey, write::Fence};

/// Keeps keys uncached while a transaction changes them. See
/// [`begin_write`](CoherentCache::begin_write).
///
/// Dropping it is safe, and is right when the fate of the commit is unknown: the keys stay uncached
/// until `fence_ttl` has passed, and are then evicted once more.
#[must_use = "call `finish` after the commit, or the keys stay uncached until `fence_ttl`"]
pub struct WriteGuard<K, V: Send + Sync + 'static> {
    fence: Fence<V>,
    /// Keeps the cache open, and is dropped after the fence.
    cache: CoherentCache<K, V>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> WriteGuard<K, V> {
    pub(crate) async fn begin(cache: &CoherentCache<K, V>, keys: Vec<StorageKey>) -> Self {
        Self { fence: Fence::begin(&cache.instance().writer, keys).await, cache: cache.clone() }
    }

    /// Ends the write, once the transaction is known to have committed or rolled back. The next
    /// read loads whatever the source holds.
    pub async fn finish(self) -> WriteOutcome {
        self.fence.finish(None).await
    }

    /// Runs `write` and ends accordingly, with the entry that `saved` makes of a success.
    pub(crate) async fn around<T, E>(
        self,
        write: impl Future<Output = Result<T, E>>,
        saved: impl FnOnce(&T) -> Option<CacheValue<V>>,
    ) -> Result<T, E> {
        let result = write.await;
        match result.as_ref().ok().map(saved) {
            Some(saved) => self.fence.finish(saved).await,
            None => self.fence.fail().await,
        };
        result
    }
}

impl<K, V: Send + Sync + 'static> fmt::Debug for WriteGuard<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").field("cache", &self.cache).finish_non_exhaustive()
    }
}
