//! The coherence protocol, on storage keys. Each rule has its own file.
//!
//! A read goes `local` → `read` (`flights`) → `fetch` (`shared`) → `fill`. A write goes through
//! `change`, and what fails there is left to `retry`.

mod announce;
mod breaker;
mod change;
mod clear;
mod close;
mod delayed;
mod entropy;
mod events;
mod fence;
mod fetch;
mod fill;
mod flights;
mod local;
mod origin;
mod read;
mod recent;
mod reentry;
mod retry;
mod shared;
mod stamps;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use cocache_api::{
    CacheEvictedEventBus, CacheValue, ClientSideCache, DistributedCache, Error, ErrorKind, TtlAt,
    WeakSubscriber,
};
use tokio::runtime::Handle;

pub use self::close::CloseError;
use self::{
    announce::Announcer, close::Lifecycle, delayed::DelayedEvictions, entropy::Entropy,
    flights::Flights, local::LocalTier, recent::RecentChanges, retry::RetryQueue,
    shared::SharedTier,
};
pub(crate) use self::{
    fence::Fence,
    origin::{Failure, Loads, Origin},
};
use crate::{Clock, Stats, observe::Monitor, settings::Settings};

/// A key with the cache's prefix, as stores and buses see it.
pub(crate) type StorageKey = Arc<str>;

pub(crate) const MAX_KEY_BYTES: usize = 8 * 1024;

/// What an [`Engine`] is made of.
pub(crate) struct Parts<V> {
    pub(crate) name: Arc<str>,
    pub(crate) prefix: String,
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) seed: Option<u64>,
    pub(crate) local: Box<dyn ClientSideCache<V>>,
    pub(crate) store: Option<Arc<dyn DistributedCache<V>>>,
    pub(crate) bus: Arc<dyn CacheEvictedEventBus>,
}

/// One instance of one cache.
pub(crate) struct Engine<V> {
    pub(crate) name: Arc<str>,
    prefix: String,
    pub(crate) settings: Settings,
    pub(crate) runtime: Handle,
    pub(crate) monitor: Arc<Monitor>,
    clock: Clock,
    entropy: Entropy,
    local: LocalTier<V>,
    flights: Flights<V>,
    shared: Option<SharedTier<V>>,
    announcer: Announcer,
    retries: RetryQueue,
    delayed: DelayedEvictions,
    recent: RecentChanges,
    lifecycle: Lifecycle,
    /// Learnt from the first attempt, so that retries do not clear the store in vain.
    bus_cannot_clear: AtomicBool,
}

impl<V: Send + Sync + 'static> Engine<V> {
    /// Subscribes, and starts the one background task that a cache has.
    pub(crate) async fn start(parts: Parts<V>) -> Result<Arc<Self>, Error> {
        let Parts { name, prefix, settings, clock, seed, local, store, bus } = parts;
        let runtime =
            Handle::try_current().map_err(|cause| Error::new(ErrorKind::Config, cause))?;
        let monitor = Arc::new(Monitor::new(Arc::clone(&name)));
        let entropy = Entropy::new(seed);
        let engine = Arc::new(Self {
            local: LocalTier::new(local, &prefix, &settings, entropy.random()),
            flights: Flights::default(),
            shared: store
                .map(|store| SharedTier::new(store, settings.store_timeout, Arc::clone(&monitor))),
            announcer: Announcer::new(
                bus,
                entropy.client_id()?,
                settings.store_timeout,
                Arc::clone(&monitor),
            ),
            retries: RetryQueue::new(settings.max_queued_evictions),
            delayed: DelayedEvictions::default(),
            recent: RecentChanges::new(settings.max_queued_evictions),
            lifecycle: Lifecycle::default(),
            bus_cannot_clear: AtomicBool::new(false),
            name,
            prefix,
            settings,
            runtime,
            monitor,
            clock,
            entropy,
        });
        engine.announcer.bus().register(WeakSubscriber::new(&engine)).await?;
        let worker = engine.runtime.spawn(Arc::clone(&engine).work());
        engine.lifecycle.adopt(worker);
        Ok(engine)
    }

    async fn work(self: Arc<Self>) {
        let probe = async {
            if let Some(shared) = &self.shared {
                shared.probe_forever().await;
            }
        };
        let report = crate::observe::report_forever(&self.name, || self.stats());
        tokio::join!(probe, self.retry_forever(), self.evict_when_due_forever(), report);
    }

    /// The hit path, by a key without the prefix.
    #[inline]
    pub(crate) fn local_hit(&self, bare_key: &str) -> Option<CacheValue<V>> {
        let entry = self.local.get(bare_key)?;
        self.monitor.local_hit(entry.value().is_none());
        Some(entry)
    }

    /// Puts the prefix in front, and checks the length.
    pub(crate) fn storage_key(&self, bare_key: &str) -> Result<StorageKey, Error> {
        let length = self.prefix.len() + bare_key.len();
        if length > MAX_KEY_BYTES {
            let cause =
                format!("the storage key has {length} bytes, and the limit is {MAX_KEY_BYTES}");
            return Err(self.error(ErrorKind::TooLarge, cause));
        }
        Ok([&self.prefix, bare_key].concat().into())
    }

    /// An entry that expires after `ttl`, or else after the cache's usual time.
    pub(crate) fn entry(&self, value: Option<Arc<V>>, ttl: Option<Duration>) -> CacheValue<V> {
        let (ttl, amplitude) = match (ttl, &value) {
            (Some(ttl), _) => (ttl, Duration::ZERO),
            (None, Some(_)) => (self.settings.ttl, self.settings.amplitude()),
            (None, None) => (self.settings.missing_ttl, Duration::ZERO),
        };
        CacheValue::from_arc(
            value,
            TtlAt::at(ttl, amplitude, self.clock.now(), self.entropy.random()),
        )
    }

    pub(crate) fn error(&self, kind: ErrorKind, cause: impl Into<cocache_api::BoxError>) -> Error {
        Error::new(kind, cause).in_cache(Arc::clone(&self.name))
    }

    /// What each tier holds, with no load and no effect on the statistics of hits.
    pub(crate) async fn peek(&self, key: StorageKey) -> Result<[Option<CacheValue<V>>; 2], Error> {
        let local = self.local.get(self.local.bare(&key));
        let shared = match &self.shared {
            Some(shared) => shared.get(&[key]).await.pop().transpose()?.flatten(),
            None => None,
        };
        Ok([local, shared])
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.monitor.snapshot();
        stats.local_size = self.local.size();
        stats.queued_evictions = self.retries.len();
        stats.delayed_evictions = self.delayed.len();
        stats.degraded = !self.local.is_connected()
            || !self.retries.is_empty()
            || self.shared.as_ref().is_some_and(SharedTier::is_impaired);
        stats
    }
}
