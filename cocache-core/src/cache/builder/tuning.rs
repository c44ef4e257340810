//! The times and sizes that every cache has.

use std::time::Duration;

use cocache_api::ClientSideCache;

use super::CacheBuilder;

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, T> CacheBuilder<K, V, T> {
    /// How long a value lives: 1 hour. `Duration::MAX` is forever, and gives up the last bound on
    /// staleness.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.config.ttl = Some(ttl);
        self
    }

    /// The jitter on `ttl`, either way: 60 s, or a tenth of `ttl` if that is less.
    pub fn ttl_amplitude(mut self, amplitude: Duration) -> Self {
        self.config.ttl_amplitude = Some(amplitude);
        self
    }

    /// How long the absence of a value is cached: 60 s. Zero turns that off.
    pub fn missing_ttl(mut self, ttl: Duration) -> Self {
        self.config.missing_ttl = Some(ttl);
        self
    }

    /// The longest that a local copy lives, which bounds one whose event never came: 5 minutes, or
    /// no limit in a cache that has neither a bus nor tags. Zero turns the local tier off.
    pub fn local_ttl(mut self, ttl: Duration) -> Self {
        self.config.local_ttl = Some(ttl);
        self
    }

    /// The longest that a local copy lives while the store or the bus is out of reach: 1 s. More
    /// spares the source, and allows that much staleness.
    pub fn degraded_ttl(mut self, ttl: Duration) -> Self {
        self.config.degraded_ttl = Some(ttl);
        self
    }

    /// How many copies the default local tier holds: 10,000.
    pub fn local_max_size(mut self, copies: usize) -> Self {
        self.config.local_max_size = Some(copies);
        self
    }

    /// How many bytes the default local tier holds: 128 MiB.
    ///
    /// A value counts with the size that it has in the shared tier before any compression, which is
    /// usually a little less than it takes in memory. 3/16 of the bound are reserved for very large
    /// values, and one of more than an eighth may not be kept. Without a store that encodes values, only
    /// strings and byte vectors can be measured: bound other large values with [`LocalCache::weighted`](crate::LocalCache::weighted).
    pub fn local_max_bytes(mut self, bytes: u64) -> Self {
        self.config.local_max_bytes = Some(bytes);
        self
    }

    /// How many copies the default local tier has room for from the start: none.
    pub fn local_initial_capacity(mut self, copies: usize) -> Self {
        self.config.local_initial_capacity = Some(copies);
        self
    }

    /// Replaces the default local tier, and with it `local_max_size`, `local_max_bytes` and `local_initial_capacity`.
    pub fn local_store(mut self, store: impl ClientSideCache<V> + 'static) -> Self {
        self.local = Some(Box::new(store));
        self
    }

    /// How long a reader waits for another instance's load before it loads too: 1 s.
    pub fn lease_wait(mut self, duration: Duration) -> Self {
        self.config.lease_wait = Some(duration);
        self
    }

    /// How long a lease lasts, and so the longest load that can still be cached: 60 s.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.config.lease_ttl = Some(ttl);
        self
    }

    /// How long one call of the cache's own source may take, with its wait for a turn: 30 s. Any load
    /// that is older than this is no longer shared with new callers.
    pub fn load_timeout(mut self, duration: Duration) -> Self {
        self.config.load_timeout = Some(duration);
        self
    }

    /// How long a fence outlasts a writer that died, failed or left, and so how long its commit may
    /// take to land with nothing stale: 10 s. The key is not cached meanwhile.
    pub fn fence_ttl(mut self, ttl: Duration) -> Self {
        self.config.fence_ttl = Some(ttl);
        self
    }

    /// How far behind a commit the source's reads may be: zero. A fence stays up this long after
    /// its write, and a plain eviction is repeated after it. No caller waits for either.
    pub fn replica_lag(mut self, duration: Duration) -> Self {
        self.config.replica_lag = Some(duration);
        self
    }

    /// How long a request waits for a store or a bus that is silent, connecting included: 500 ms.
    ///
    /// With Redis, the time that a request waits behind others does not count.
    pub fn store_timeout(mut self, duration: Duration) -> Self {
        self.config.store_timeout = Some(duration);
        self
    }

    /// How long [`close`](crate::CoherentCache::close) waits for queued and delayed evictions: 5 s.
    pub fn close_timeout(mut self, duration: Duration) -> Self {
        self.config.close_timeout = Some(duration);
        self
    }

    /// How many keys can wait for the store or the bus: 100,000. If there are more for 5 s, or ten
    /// times as many, this instance keeps off the shared tier until it has cleared the whole cache.
    pub fn max_queued_evictions(mut self, keys: usize) -> Self {
        self.config.max_queued_evictions = Some(keys);
        self
    }

    /// Makes a read return the store's error instead of going to the source: off.
    pub fn strict(mut self, strict: bool) -> Self {
        self.config.strict = Some(strict);
        self
    }

    /// Whether to clear the cache when the store's server turns out to have gone back in time, as
    /// after a restart from a snapshot. If not, it logs a warning.
    ///
    /// It is on for a cache that can load its entries again: one with a source, one that
    /// `#[cocache]` makes, or one that is read with a loader. Any other may hold the only copy of what was `set`.
    pub fn clear_after_restore(mut self, clear: bool) -> Self {
        self.config.clear_after_restore = Some(clear);
        self
    }
}
