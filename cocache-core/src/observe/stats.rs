use std::time::Duration;

use cocache_api::Error;

/// Declares each counter once: as a variant of `Count`, a field of `Stats`, and a metric. Its one
/// line of documentation is the metric's description too.
macro_rules! counters {
    ($(#[doc = $doc:literal] $field:ident = $variant:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Count {
            $($variant,)*
        }

        impl Count {
            pub(super) const ALL: usize = [$(Self::$variant,)*].len();
        }

        /// What one instance of a cache has done since it was built, and how it is now.
        ///
        /// Reads are counted by key, so a batch of 100 counts 100 times. With the feature `serde`,
        /// `load_time` is serialized as `load_seconds`, and `last_error` as its message.
        #[derive(Clone, Debug, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct Stats {
            $(#[doc = $doc] pub $field: u64,)*
            /// Time spent waiting for the source and for loaders.
            #[cfg_attr(feature = "serde", serde(rename = "load_seconds", serialize_with = "seconds"))]
            pub load_time: Duration,
            /// Copies in the local tier now.
            pub local_size: usize,
            /// The bytes that they count for under `local_max_bytes`.
            pub local_bytes: u64,
            /// Keys that wait now for the store or the bus to come back.
            pub queued_evictions: usize,
            /// Evictions that are due later.
            pub delayed_evictions: usize,
            /// Whether the store or the bus is out of reach now, or evictions are queued.
            pub degraded: bool,
            /// Whether it is switched off, so that reads go to the source.
            pub off: bool,
            /// The latest failure of the store or the bus, which may have healed since.
            #[cfg_attr(feature = "serde", serde(serialize_with = "message"))]
            pub last_error: Option<Error>,
        }

        impl Stats {
            pub(super) fn from_counts(read: impl Fn(Count) -> u64) -> Self {
                Self { $($field: read(Count::$variant),)* ..Self::default() }
            }

            #[cfg(feature = "metrics")]
            pub(super) fn counters(&self) -> [(&'static str, &'static str, u64); Count::ALL] {
                [$((concat!("cocache_", stringify!($field), "_total"), $doc, self.$field),)*]
            }
        }
    };
}

#[cfg(feature = "serde")]
pub(crate) fn seconds<S: serde::Serializer>(time: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(time.as_secs_f64())
}

#[cfg(feature = "serde")]
#[expect(clippy::ref_option, reason = "serde passes the field by reference")]
pub(crate) fn message<S: serde::Serializer>(
    error: &Option<Error>,
    out: S,
) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&error.as_ref().map(Error::to_string), out)
}

counters! {
    /// Reads answered by the local tier.
    local_hits = LocalHits,
    /// Reads answered by the shared tier.
    shared_hits = SharedHits,
    /// Local and shared hits that found a missing entry.
    missing_hits = MissingHits,
    /// Reads answered by another read of the same key that was already under way.
    coalesced_reads = CoalescedReads,
    /// Reads that the key filter ended.
    filtered_reads = FilteredReads,
    /// Reads in a fresh scope, or of a cache or method that is declared fresh.
    fresh_reads = FreshReads,
    /// Times that a fresh read has waited for a ping.
    fresh_waits = FreshWaits,
    /// Pings that fresh reads have asked the bus for.
    fresh_pings = FreshPings,
    /// Fresh reads that could use no tier, because the bus did not answer.
    fresh_bypasses = FreshBypasses,
    /// Keys asked of the source or of a loader.
    source_loads = SourceLoads,
    /// Source loads that failed or timed out.
    load_errors = LoadErrors,
    /// Reads answered with an expired entry, because the source failed or was slow.
    grace_answers = GraceAnswers,
    /// Source loads that replaced an entry ahead of its expiry.
    refreshes = Refreshes,
    /// Calls of the source or of a loader that had to wait because of `max_concurrent_loads`.
    throttled_loads = ThrottledLoads,
    /// Loads that a tier did not keep, because the key was being written or had changed meanwhile.
    refused_fills = RefusedFills,
    /// Entries in the shared tier that could not be read, and were treated as misses.
    decode_failures = DecodeFailures,
    /// Values that were too large to store, could not be encoded, or had too many tags or inputs.
    uncacheable_values = UncacheableValues,
    /// Evictions announced to the other instances.
    events_published = EventsPublished,
    /// Evictions heard from the other instances.
    events_received = EventsReceived,
    /// Times that the bus made this instance drop its local tier, the first subscription included.
    resets = Resets,
    /// Changes that could not be applied at once. Each end of a fenced write is one change.
    queued_writes = QueuedWrites,
    /// Times that a required fence could not be put up.
    unfenced_writes = UnfencedWrites,
    /// Writes that were given a transaction outside a `transaction` scope.
    unscoped_calls = UnscopedCalls,
    /// Requests for a key that the store failed or did not answer in time, probes included.
    store_errors = StoreErrors,
    /// Failures to publish or to subscribe.
    bus_errors = BusErrors,
    /// Hits that the audit has compared with the source. Its loads count nowhere else.
    audited = Audited,
    /// Audited entries that were stale, and have been evicted.
    stale_found = StaleFound,
}
