use std::{sync::Arc, time::Duration};

use crate::{BoxError, BoxFuture};

/// A value from the source.
#[derive(Debug, PartialEq, Eq)]
pub struct Loaded<V> {
    value: Arc<V>,
    ttl: Option<Duration>,
}

impl<V> Loaded<V> {
    /// A value to cache for the cache's usual time.
    pub fn new(value: impl Into<Arc<V>>) -> Self {
        Self { value: value.into(), ttl: None }
    }

    /// Caches it for exactly `ttl` instead. Zero means that it is returned and not cached.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Returns it to the callers of this load, and does not cache it.
    #[must_use]
    pub fn uncached(self) -> Self {
        self.with_ttl(Duration::ZERO)
    }

    /// The time set by [`with_ttl`](Self::with_ttl).
    pub fn ttl(&self) -> Option<Duration> {
        self.ttl
    }

    /// The value.
    pub fn into_value(self) -> Arc<V> {
        self.value
    }
}

/// The data behind a cache.
///
/// A load must see every write that was committed before it began; for a replica that does not,
/// set the cache's `replica_lag`. It may be dropped at any await point, and may run on several
/// instances at once. Its result must depend on the key alone, since other callers share it.
pub trait CacheSource<K: Sync, V: Send + Sync>: Send + Sync {
    /// The value for `key`. `None` is cached as missing; an error reaches the callers and is never
    /// cached.
    fn load<'s, 'k, 'f>(&'s self, key: &'k K) -> BoxFuture<'f, Result<Option<Loaded<V>>, BoxError>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;

    /// One answer for each of `keys`, in the same order. The keys are distinct, and there are at
    /// least two. By default they are loaded one after the other.
    fn load_many<'s, 'k, 'f>(
        &'s self,
        keys: &'k [K],
    ) -> BoxFuture<'f, Result<Vec<Option<Loaded<V>>>, BoxError>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        Box::pin(async move {
            let mut values = Vec::with_capacity(keys.len());
            for key in keys {
                values.push(self.load(key).await?);
            }
            Ok(values)
        })
    }
}
