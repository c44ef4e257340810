//! Decides when a new entry expires.

use std::{sync::Arc, time::Duration};

use cocache_api::{CacheValue, TtlAt};

use crate::{clock::Clock, entropy::Entropy, settings::Settings};

pub(crate) type ValueTtl<V> = Box<dyn Fn(&V) -> Duration + Send + Sync>;

/// An entry with no expiry in the store is taken for another client's, and is given the cache's TTL.
/// So an entry of our own that is meant to last gets this long instead.
const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(crate) struct Expiry<V> {
    pub(crate) of_value: Option<ValueTtl<V>>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) clock: Clock,
    pub(crate) entropy: Arc<Entropy>,
}

impl<V> Expiry<V> {
    /// An entry that expires after `ttl`, or else after the cache's usual time.
    pub(crate) fn entry(&self, value: Option<Arc<V>>, ttl: Option<Duration>) -> CacheValue<V> {
        let (ttl, amplitude) = self.life(value.as_deref(), ttl);
        let ttl_at = TtlAt::at(ttl, amplitude, self.clock.now(), self.entropy.random());
        self.with_an_end(CacheValue::from_arc(value, ttl_at))
    }

    /// `entry`, which never expires only if the cache's own TTL has no end either.
    pub(crate) fn with_an_end(&self, entry: CacheValue<V>) -> CacheValue<V> {
        if !entry.ttl_at().is_forever() || self.after(self.settings.ttl).is_forever() {
            return entry;
        }
        CacheValue::from_arc(entry.into_value(), self.after(A_CENTURY))
    }

    /// `entry`, but expiring within `limit`.
    pub(crate) fn within(&self, entry: CacheValue<V>, limit: Duration) -> CacheValue<V> {
        let ttl_at = entry.ttl_at().min(self.after(limit));
        CacheValue::from_arc(entry.into_value(), ttl_at)
    }

    /// How long `entry` has left, unless it never expires.
    pub(crate) fn left(&self, entry: &CacheValue<V>) -> Option<Duration> {
        entry.ttl_at().remaining(self.clock.now())
    }

    fn after(&self, ttl: Duration) -> TtlAt {
        TtlAt::at(ttl, Duration::ZERO, self.clock.now(), 0)
    }

    /// How old `entry` is if it was made with `ttl`, and how far the jitter can put that off. The age
    /// is zero if it never expires.
    pub(crate) fn estimate_age(
        &self,
        entry: &CacheValue<V>,
        ttl: Option<Duration>,
    ) -> (Duration, Duration) {
        let left = self.left(entry).unwrap_or(Duration::MAX);
        let (life, jitter) = self.life(entry.value(), ttl);
        (life.saturating_sub(left), jitter)
    }

    /// A new entry's TTL, and the jitter on it.
    fn life(&self, value: Option<&V>, ttl: Option<Duration>) -> (Duration, Duration) {
        match (ttl.or_else(|| Some(self.of_value.as_ref()?(value?))), value) {
            (Some(ttl), _) => (ttl, Duration::ZERO),
            (None, Some(_)) => (self.settings.ttl, self.settings.amplitude()),
            (None, None) => (self.settings.missing_ttl, Duration::ZERO),
        }
    }
}
