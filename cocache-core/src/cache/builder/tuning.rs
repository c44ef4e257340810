//! The times and sizes that every cache has.

use std::time::Duration;

use cocache_api::ClientSideCache;

use super::CacheBuilder;

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, T> CacheBuilder<K, V, T> {
    /// Sets how long a value is cached.
    ///
    /// This bounds how long a value can be stale if every other safeguard fails. `Duration::MAX` is
    /// forever, and gives up that bound.
    ///
    /// Default: 1 hour.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.config.ttl = Some(ttl);
        self
    }

    /// Varies each entry's [`ttl`](Self::ttl) by up to this much either way, so that entries which
    /// were loaded together do not expire together.
    ///
    /// Default: 60 s, or a tenth of `ttl` if that is less.
    pub fn ttl_amplitude(mut self, amplitude: Duration) -> Self {
        self.config.ttl_amplitude = Some(amplitude);
        self
    }

    /// Sets how long the cache remembers that the source has no value for a key. Zero turns that
    /// off.
    ///
    /// Default: 60 s.
    pub fn missing_ttl(mut self, ttl: Duration) -> Self {
        self.config.missing_ttl = Some(ttl);
        self
    }

    /// Limits how long a local copy lives before it is read from the shared tier again.
    ///
    /// This bounds a copy whose eviction was never announced, as after a plain `DEL` in Redis. Zero
    /// turns the local tier off.
    ///
    /// Default: 5 minutes, or no limit in a cache that has neither a bus nor tags.
    pub fn local_ttl(mut self, ttl: Duration) -> Self {
        self.config.local_ttl = Some(ttl);
        self
    }

    /// Limits how long a local copy lives while the store or the bus is out of reach.
    ///
    /// No eviction can arrive then. A longer time spares the source, and allows values to be that
    /// much out of date. It also limits a copy in another cache that was made from a miss in this one.
    ///
    /// Default: 1 s.
    pub fn degraded_ttl(mut self, ttl: Duration) -> Self {
        self.config.degraded_ttl = Some(ttl);
        self
    }

    /// Sets how many copies the default local tier holds.
    ///
    /// Default: 10,000.
    pub fn local_max_size(mut self, copies: usize) -> Self {
        self.config.local_max_size = Some(copies);
        self
    }

    /// Sets how many bytes the default local tier holds.
    ///
    /// A value counts with its size in the shared tier before any compression, which is usually a
    /// little less than it takes in memory. 3/16 of the bound are reserved for very large values,
    /// and one of more than an eighth may not be kept. Without a store that encodes values, only
    /// strings and byte vectors can be measured: bound other large values with
    /// [`LocalCache::weighted`](crate::LocalCache::weighted).
    ///
    /// Default: 128 MiB.
    pub fn local_max_bytes(mut self, bytes: u64) -> Self {
        self.config.local_max_bytes = Some(bytes);
        self
    }

    /// Makes room for this many copies in the default local tier from the start.
    ///
    /// Default: 0.
    pub fn local_initial_capacity(mut self, copies: usize) -> Self {
        self.config.local_initial_capacity = Some(copies);
        self
    }

    /// Replaces the default local tier, and with it `local_max_size`, `local_max_bytes` and `local_initial_capacity`.
    pub fn local_store(mut self, store: impl ClientSideCache<V> + 'static) -> Self {
        self.local = Some(Box::new(store));
        self
    }

    /// Sets how long a reader waits for another instance's load of a key before it loads too. A
    /// batch waits this long for each 1,000 keys.
    ///
    /// Default: 1 s.
    pub fn lease_wait(mut self, duration: Duration) -> Self {
        self.config.lease_wait = Some(duration);
        self
    }

    /// Sets how long a reader may take to store what it loads. The result of a slower load is
    /// returned and not cached.
    ///
    /// Default: 60 s.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.config.lease_ttl = Some(ttl);
        self
    }

    /// Limits one call of the cache's own source, together with its wait for a turn.
    ///
    /// A loader that belongs to its caller, as in `get_with`, is not cut off. But no load that is
    /// older than this is shared with new callers.
    ///
    /// Default: 30 s.
    pub fn load_timeout(mut self, duration: Duration) -> Self {
        self.config.load_timeout = Some(duration);
        self
    }

    /// Sets how long a key stays uncached after its writer has died, failed or been cancelled.
    ///
    /// That writer's commit may still be on its way. If it lands within this time, nothing stale is
    /// cached.
    ///
    /// Default: 10 s.
    pub fn fence_ttl(mut self, ttl: Duration) -> Self {
        self.config.fence_ttl = Some(ttl);
        self
    }

    /// Says how far the source's reads can be behind its commits, if it reads from a replica.
    ///
    /// A load just after a write could otherwise cache the old value. A key then stays uncached
    /// this long after its write, and a plain eviction is repeated after this time. No caller waits
    /// for either.
    ///
    /// Default: zero.
    pub fn replica_lag(mut self, duration: Duration) -> Self {
        self.config.replica_lag = Some(duration);
        self
    }

    /// Sets how long a request waits for a store or a bus that is silent, connecting included.
    ///
    /// With Redis, the time that a request waits behind others does not count.
    ///
    /// Default: 500 ms.
    pub fn store_timeout(mut self, duration: Duration) -> Self {
        self.config.store_timeout = Some(duration);
        self
    }

    /// Sets how long [`close`](crate::CoherentCache::close) waits for queued and delayed evictions.
    ///
    /// Default: 5 s.
    pub fn close_timeout(mut self, duration: Duration) -> Self {
        self.config.close_timeout = Some(duration);
        self
    }

    /// Limits how many evictions are kept for later while the store or the bus is away.
    ///
    /// If there are more for 5 s, or ten times as many, this instance keeps off the shared tier
    /// until it has cleared the whole cache.
    ///
    /// Default: 100,000.
    pub fn max_queued_evictions(mut self, keys: usize) -> Self {
        self.config.max_queued_evictions = Some(keys);
        self
    }

    /// Makes a read return the store's error, for a source that could not bear all reads while the
    /// store is away.
    ///
    /// Default: off, so such a read goes to the source.
    pub fn strict(mut self, strict: bool) -> Self {
        self.config.strict = Some(strict);
        self
    }

    /// Clears the cache when the store has gone back in time, as after a restart from a snapshot.
    /// It may then hold values that have since been evicted. Without this, the cache logs a
    /// warning.
    ///
    /// Default: on for a cache that can load its entries again: one with a source, one that
    /// `#[cocache]` makes, or one that is read with a loader. Any other may hold the only copy of
    /// what was `set`.
    pub fn clear_after_restore(mut self, clear: bool) -> Self {
        self.config.clear_after_restore = Some(clear);
        self
    }
}
