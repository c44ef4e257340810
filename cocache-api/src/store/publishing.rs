use std::sync::Arc;

use crate::{BoxFuture, ClientId, Error, StoreWrite};

/// For a store that is also a bus, and so can change a key and announce that in one request.
pub trait PublishingStore<V>: Send + Sync {
    /// The [`address`](crate::CacheEvictedEventBus::address) of the bus that it publishes on. A
    /// cache with any other bus publishes by itself.
    fn bus_address(&self) -> &str;

    /// As [`write_many`](crate::DistributedCache::write_many), and publishes an event for each
    /// write that is applied, never before it. The writes include no fill, no release and no expire.
    ///
    /// Each answer says whether the event was published. If not, the cache publishes it.
    fn write_and_publish<'s, 'k, 'n, 'p, 'f>(
        &'s self,
        writes: &'k [(Arc<str>, StoreWrite<V>)],
        cache_name: &'n str,
        publisher_id: &'p ClientId,
    ) -> BoxFuture<'f, Vec<Result<bool, Error>>>
    where
        's: 'f,
        'k: 'f,
        'n: 'f,
        'p: 'f,
        Self: 'f;
}
