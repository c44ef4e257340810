use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use cocache_api::{BoxError, Error, ErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Count, Sampler, Stats, outage::Outage, striped::HitCounter};

/// A lasting fault is logged again this often: seldom enough not to flood, and never forgotten.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Lets one message of a kind through per [`LOG_INTERVAL`].
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(crate) fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let allowed = last.is_none_or(|last| last.elapsed() >= LOG_INTERVAL);
        if allowed {
            *last = Some(Instant::now());
        }
        allowed
    }
}

#[derive(Default)]
struct Throttles {
    store: Throttle,
    bus: Throttle,
    recovery: Throttle,
    decoding: Throttle,
    encoding: Throttle,
    overflow: Throttle,
    sink: Throttle,
    unnamed: Throttle,
    unfenced: Throttle,
    listing: Throttle,
    panic: Throttle,
    #[cfg(feature = "macros")]
    unscoped: Throttle,
}

/// One cache's counters and log. It logs neither keys nor values.
pub(crate) struct Monitor {
    name: Arc<str>,
    /// The name on the bus, which differs only for the instance that tags have.
    channel: Arc<str>,
    local_hits: HitCounter,
    counts: [AtomicU64; Count::ALL],
    load_micros: AtomicU64,
    last_error: Mutex<Option<Error>>,
    pub(crate) outage: Outage,
    off_since: Mutex<Option<SystemTime>>,
    throttles: Throttles,
    unencodable: Once,
    refused_inputs: Once,
}

impl Monitor {
    pub(crate) fn new(name: Arc<str>, channel: Arc<str>, audit: Sampler) -> Self {
        Self {
            name,
            channel,
            local_hits: HitCounter::new(audit),
            counts: Default::default(),
            load_micros: AtomicU64::new(0),
            last_error: Mutex::new(None),
            outage: Outage::default(),
            off_since: Mutex::new(None),
            throttles: Throttles::default(),
            unencodable: Once::new(),
            refused_inputs: Once::new(),
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn channel(&self) -> &Arc<str> {
        &self.channel
    }

    pub(crate) fn named(&self, error: Error) -> Error {
        error.in_cache(Arc::clone(&self.name))
    }

    /// A new error that names this cache.
    pub(crate) fn error(&self, kind: ErrorKind, cause: impl Into<BoxError>) -> Error {
        self.named(Error::new(kind, cause))
    }

    pub(crate) fn add(&self, count: Count, amount: usize) {
        self.counts[count as usize].fetch_add(amount as u64, Relaxed);
    }

    /// Returns whether the audit samples this hit.
    #[inline]
    pub(crate) fn local_hit(&self, missing: bool) -> bool {
        self.local_hits.count(missing)
    }

    pub(crate) fn shared_hit(&self, missing: bool) {
        self.add(Count::SharedHits, 1);
        if missing {
            self.add(Count::MissingHits, 1);
        }
    }

    pub(crate) fn loaded(&self, keys: usize, failed: usize, took: Duration) {
        self.add(Count::SourceLoads, keys);
        self.add(Count::LoadErrors, failed);
        #[cfg(feature = "metrics")]
        super::metrics::record_load(&self.name, took);
        self.load_micros.fetch_add(u64::try_from(took.as_micros()).unwrap_or(u64::MAX), Relaxed);
    }

    pub(crate) fn store_failed(&self, error: Error) -> Error {
        self.add(Count::StoreErrors, 1);
        self.outage.note();
        let error = self.warn(&self.throttles.store, error, "the shared tier failed");
        self.last_error.lock().insert(error).clone()
    }

    pub(crate) fn bus_failed(&self, error: Error) -> Error {
        self.add(Count::BusErrors, 1);
        self.outage.note();
        let error = self.warn(&self.throttles.bus, error, "the bus failed");
        self.last_error.lock().insert(error).clone()
    }

    pub(crate) fn undecodable(&self, error: Error) -> Error {
        self.warn(&self.throttles.decoding, error, "an unreadable entry is treated as a miss")
    }

    pub(crate) fn replaced_garbage(&self) {
        self.add(Count::DecodeFailures, 1);
        self.undecodable(Error::undecodable(
            "the key held no value of this cache's type. That is expected while a release with another type runs",
        ));
    }

    pub(crate) fn uncacheable(&self, error: Error) -> Error {
        self.add(Count::UncacheableValues, 1);
        // The fault of a type is the same for all its values, so one message says it all.
        if error.kind() == ErrorKind::Unencodable {
            self.unencodable.call_once(|| {
                tracing::warn!(cache = &*self.name, %error, "a value cannot be cached");
            });
            return self.named(error);
        }
        self.warn(&self.throttles.encoding, error, "a value cannot be cached")
    }

    pub(crate) fn refused_inputs(&self, error: &Error, values: usize) {
        self.add(Count::UncacheableValues, values);
        self.refused_inputs.call_once(|| {
            tracing::warn!(cache = &*self.name, %error, "a value cannot be cached");
        });
    }

    pub(crate) fn overflowed(&self) {
        if self.throttles.overflow.allows() {
            tracing::warn!(
                cache = &*self.name,
                "more than `max_queued_evictions` keys are queued: the shared tier is bypassed until it is cleared"
            );
        }
    }

    pub(crate) fn clearing_unnamed_keys(&self) {
        if self.throttles.unnamed.allows() {
            tracing::warn!(
                cache = &*self.name,
                "a write with a key or tag from its `result` failed or was cancelled, and may have committed, so all such keys are cleared: name the errors that cannot have committed with `rolled_back = ...`"
            );
        }
    }

    /// The error of a required fence. Without a `cause`, that is the last failure of the store or the bus.
    pub(crate) fn unfenced(&self, cause: Option<Error>) -> Error {
        self.add(Count::UnfencedWrites, 1);
        match cause.or_else(|| self.last_error.lock().clone()) {
            Some(cause) => self.error(ErrorKind::Unfenced, cause.cause().to_string()),
            None => self.error(ErrorKind::Unfenced, "the store or the bus is out of reach"),
        }
    }

    pub(crate) fn waiting_for_fence(&self, error: Error) {
        let message = "a write waits for its required fence, since it cannot return this error: `try_update` and the like can";
        self.warn(&self.throttles.unfenced, error, message);
    }

    pub(crate) fn listing_failed(&self, error: Error) {
        let message = "the keys could not be listed, so reads go past the key filter";
        *self.last_error.lock() = Some(self.warn(&self.throttles.listing, error, message));
    }

    /// Only the kind is logged, because a database's message may quote the values.
    pub(crate) fn sink_failed(&self, kind: ErrorKind, updates: usize) {
        if self.throttles.sink.allows() {
            tracing::warn!(cache = &*self.name, error = %kind, updates, "a write-behind batch failed, and will be retried");
        }
    }

    #[cfg(feature = "macros")]
    pub(crate) fn unscoped_call(&self, method: &str) {
        self.add(Count::UnscopedCalls, 1);
        if self.throttles.unscoped.allows() {
            tracing::error!(
                cache = &*self.name,
                method,
                "a write was given a transaction outside a scope, so its keys stay uncached for `fence_ttl`: put `cocache_core::transaction` around its transaction"
            );
        }
    }

    #[cfg(feature = "macros")]
    pub(crate) fn unclear_handle(&self, method: &str) {
        if self.throttles.unscoped.allows() {
            tracing::warn!(
                cache = &*self.name,
                method,
                "a read is not cached, since one of its arguments may be a transaction: say how to tell with `in_transaction = ...` in its `#[cache]`"
            );
        }
    }

    pub(crate) fn panicked(&self) {
        let cause = "a store, a bus or a local tier panicked in the background";
        let error = Error::unavailable(cause);
        *self.last_error.lock() = Some(self.warn(&self.throttles.panic, error, "the work goes on"));
    }

    pub(crate) fn switched_off(&self) {
        *self.off_since.lock() = Some(SystemTime::now());
        tracing::warn!(cache = &*self.name, "the cache is switched off, so reads go to the source");
    }

    pub(crate) fn switched_on(&self) {
        *self.off_since.lock() = None;
        tracing::info!(cache = &*self.name, "the cache is switched on again");
    }

    pub(crate) fn off_since(&self) -> Option<SystemTime> {
        *self.off_since.lock()
    }

    pub(crate) fn recovered(&self, part: &str) {
        if self.throttles.recovery.allows() {
            tracing::info!(cache = &*self.name, "{part} is back");
        }
    }

    pub(crate) fn snapshot(&self) -> Stats {
        let mut stats = Stats::from_counts(|count| self.counts[count as usize].load(Relaxed));
        let missing = self.local_hits.sum(true);
        stats.local_hits = self.local_hits.sum(false) + missing;
        stats.missing_hits += missing;
        stats.load_time = Duration::from_micros(self.load_micros.load(Relaxed));
        stats.last_error.clone_from(&self.last_error.lock());
        stats
    }

    fn warn(&self, throttle: &Throttle, error: Error, message: &str) -> Error {
        if throttle.allows() {
            tracing::warn!(cache = &*self.name, %error, "{message}");
        }
        self.named(error)
    }
}
