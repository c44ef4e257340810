use std::sync::Arc;

use crate::{CacheValue, Error, TtlAt};

/// Something that belongs to one cache.
pub trait NamedCache {
    /// The cache's name. It is the same on every instance, routes events, and never changes.
    fn cache_name(&self) -> &str;
}

/// How far a change has got when the call returns. In every case, this instance no longer serves the
/// old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriteOutcome {
    /// It is in the shared tier, and was announced to the other instances.
    Applied,
    /// The store or the bus failed. An eviction is retried in the background, and until that gets
    /// through, other instances may serve the old value.
    Queued,
    /// The store or the bus failed, and the cache is closed, so nothing will retry.
    Lost,
}

impl WriteOutcome {
    /// The outcome of two changes together, which is the worse of the two.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        if self == Self::Applied || other == Self::Lost { other } else { self }
    }
}

/// The reading half of a [`Cache`].
///
/// An implementor never returns an expired entry, nor one older than a change that was made
/// through the same cache and has returned. Dropping any of these futures is safe.
pub trait CacheGetter<K: Sync, V: Send + Sync>: Sync {
    /// The entry for `key`, loaded if need be. `None` is a miss in a cache that has no source.
    fn get_cache(
        &self,
        key: &K,
    ) -> impl Future<Output = Result<Option<CacheValue<V>>, Error>> + Send;

    /// One answer of [`get_cache`](Self::get_cache) for each key, in the same order.
    fn get_cache_many(
        &self,
        keys: &[K],
    ) -> impl Future<Output = Result<Vec<Option<CacheValue<V>>>, Error>> + Send {
        async move {
            let mut entries = Vec::with_capacity(keys.len());
            for key in keys {
                entries.push(self.get_cache(key).await?);
            }
            Ok(entries)
        }
    }

    /// The value for `key`, or `None` if there is none.
    fn get(&self, key: &K) -> impl Future<Output = Result<Option<Arc<V>>, Error>> + Send {
        async move { Ok(self.get_cache(key).await?.and_then(CacheValue::into_value)) }
    }

    /// One answer of [`get`](Self::get) for each key, in the same order.
    fn get_many(
        &self,
        keys: &[K],
    ) -> impl Future<Output = Result<Vec<Option<Arc<V>>>, Error>> + Send {
        async move {
            Ok(self
                .get_cache_many(keys)
                .await?
                .into_iter()
                .map(|entry| entry?.into_value())
                .collect())
        }
    }

    /// When the entry for `key` expires, whether it is present or missing.
    fn get_ttl_at(&self, key: &K) -> impl Future<Output = Result<Option<TtlAt>, Error>> + Send {
        async move { Ok(self.get_cache(key).await?.map(|entry| entry.ttl_at())) }
    }
}

/// The writing half of a [`Cache`].
///
/// An implementor makes a change visible to its own readers before it returns, and finishes a
/// change that has begun even if the future is dropped.
pub trait CacheSetter<K, V> {
    /// Caches `value` for the cache's usual time.
    fn set(
        &self,
        key: &K,
        value: impl Into<Arc<V>> + Send,
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send;

    /// Caches an entry with its own expiry. An entry that has expired evicts.
    fn set_cache(
        &self,
        key: &K,
        entry: CacheValue<V>,
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send;

    /// Drops the entry everywhere, without loading anything.
    fn evict(&self, key: &K) -> impl Future<Output = Result<WriteOutcome, Error>> + Send;
}

/// A cache that is read and written by key. Whatever has both halves implements it.
pub trait Cache<K: Sync, V: Send + Sync>: CacheGetter<K, V> + CacheSetter<K, V> {}

impl<K: Sync, V: Send + Sync, C: CacheGetter<K, V> + CacheSetter<K, V>> Cache<K, V> for C {}
