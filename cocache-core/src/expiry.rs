//! Decides when a new entry expires.

use std::{sync::Arc, time::Duration};

use cocache_api::{CacheValue, TtlAt};

use crate::{clock::Clock, entropy::Entropy, settings::Settings};

pub(crate) type ValueTtl<V> = Box<dyn Fn(&V) -> Duration + Send + Sync>;

pub(crate) struct Expiry<V> {
    pub(crate) of_value: Option<ValueTtl<V>>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) clock: Clock,
    pub(crate) entropy: Arc<Entropy>,
}

impl<V> Expiry<V> {
    /// An entry that expires after `ttl`, or else after the cache's usual time.
    pub(crate) fn entry(&self, value: Option<Arc<V>>, ttl: Option<Duration>) -> CacheValue<V> {
        let ttl = ttl.or_else(|| Some(self.of_value.as_ref()?(value.as_ref()?)));
        let (ttl, amplitude) = match (ttl, &value) {
            (Some(ttl), _) => (ttl, Duration::ZERO),
            (None, Some(_)) => (self.settings.ttl, self.settings.amplitude()),
            (None, None) => (self.settings.missing_ttl, Duration::ZERO),
        };
        let ttl_at = TtlAt::at(ttl, amplitude, self.clock.now(), self.entropy.random());
        CacheValue::from_arc(value, ttl_at)
    }
}
