//! The contracts of `cocache-api`, by way of the inherent methods, which also take borrowed keys.

use std::sync::Arc;

use cocache_api::{CacheGetter, CacheSetter, CacheValue, Error, NamedCache, WriteOutcome};

use super::CoherentCache;

impl<K, V: Send + Sync + 'static> NamedCache for CoherentCache<K, V> {
    fn cache_name(&self) -> &str {
        self.inner.instance.monitor.name()
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CacheGetter<K, V>
    for CoherentCache<K, V>
{
    async fn get_cache(&self, key: &K) -> Result<Option<CacheValue<V>>, Error> {
        self.get_cache(key).await
    }

    async fn get_cache_many(&self, keys: &[K]) -> Result<Vec<Option<CacheValue<V>>>, Error> {
        self.read_many(keys.iter().collect()).await
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CacheSetter<K, V>
    for CoherentCache<K, V>
{
    async fn set(&self, key: &K, value: impl Into<Arc<V>> + Send) -> Result<WriteOutcome, Error> {
        self.set(key, value).await
    }

    async fn set_cache(&self, key: &K, entry: CacheValue<V>) -> Result<WriteOutcome, Error> {
        self.set_cache(key, entry).await
    }

    async fn evict(&self, key: &K) -> Result<WriteOutcome, Error> {
        self.evict(key).await
    }
}
