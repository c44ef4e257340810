//! What a journal shows of itself. Neither keys nor updates are ever logged.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use cocache_api::{Error, ErrorKind};
use parking_lot::Mutex;

use super::stream::Stream;
use crate::observe::Throttle;
#[cfg(feature = "serde")]
use crate::observe::{message, seconds};

/// The whole journal as one instance last saw it, and what that instance has done.
///
/// It looks at each stream once a second, except while it waits for the store or the sink. With the
/// feature `serde`, `oldest_age` is serialized as `oldest_age_seconds`, and `last_error` as its message.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct JournalStats {
    /// Updates that wait for the sink, in all streams.
    pub length: u64,
    /// The bytes that they and the dead letters take.
    pub bytes: u64,
    /// The age of the oldest of them, or zero.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "oldest_age_seconds", serialize_with = "seconds")
    )]
    pub oldest_age: Duration,
    /// Dead letters, in all streams.
    pub dead_letters: u64,
    /// Updates that this instance has put.
    pub appended: u64,
    /// Batches that this instance has written.
    pub batches: u64,
    /// The merged updates in those batches.
    pub rows: u64,
    /// Times that this instance could not flush, because of the store or the sink.
    pub flush_errors: u64,
    /// The latest of those failures, which may have healed since.
    #[cfg_attr(feature = "serde", serde(serialize_with = "message"))]
    pub last_error: Option<Error>,
}

/// A database's message may quote the values.
pub(super) fn without_values(error: &Error) -> &dyn std::fmt::Display {
    if error.kind() == ErrorKind::Source { &ErrorKind::Source } else { error }
}

#[derive(Default)]
pub(super) struct Tally {
    own: Mutex<JournalStats>,
    failures: Throttle,
    burials: Throttle,
    setbacks: Throttle,
}

impl Tally {
    pub(super) fn written(&self, rows: usize) {
        let mut own = self.own.lock();
        (own.batches, own.rows) = (own.batches + 1, own.rows + rows as u64);
    }

    pub(super) fn failed(&self, journal: &str, error: &Error) {
        if self.failures.allows() {
            let error = without_values(error);
            tracing::warn!(journal, %error, "the journal cannot be flushed, and keeps its updates");
        }
        let mut own = self.own.lock();
        (own.flush_errors, own.last_error) = (own.flush_errors + 1, Some(error.clone()));
    }

    pub(super) fn buried(&self, journal: &str) {
        if self.burials.allows() {
            tracing::error!(journal, "an update has become a dead letter");
        }
    }

    pub(super) fn went_back(&self, journal: &str) {
        if self.setbacks.allows() {
            tracing::error!(
                journal,
                "the database has lost updates that it had committed, as by a restore or a failover"
            );
        }
    }

    pub(super) fn stats<P: Send + Sync + 'static>(&self, streams: &[Stream<P>]) -> JournalStats {
        let mut stats = self.own.lock().clone();
        for stream in streams {
            let state = stream.last_state();
            stats.length += state.length;
            stats.bytes += state.bytes + state.dead_bytes;
            stats.oldest_age =
                stats.oldest_age.max(state.oldest.map_or(Duration::ZERO, |(_, age)| age));
            stats.dead_letters += state.dead_letters;
            stats.appended += stream.appender.appended.load(Relaxed);
        }
        stats
    }
}

#[cfg(not(feature = "metrics"))]
pub(super) fn report_forever(_: &str, _: impl Fn() -> JournalStats) -> std::future::Ready<()> {
    std::future::ready(())
}

#[cfg(feature = "metrics")]
pub(super) async fn report_forever(journal: &str, stats: impl Fn() -> JournalStats) {
    let report = |out: &crate::observe::Reporter| {
        let JournalStats {
            length,
            oldest_age,
            dead_letters,
            appended,
            batches,
            rows,
            flush_errors,
            ..
        } = stats();
        out.count("cocache_journal_length", "Updates that wait for the sink.", length);
        out.seconds("cocache_journal_oldest_age_seconds", "The oldest update's wait.", oldest_age);
        out.count("cocache_journal_dead_letters", "Updates that the sink refused.", dead_letters);
        out.counter("cocache_journal_appended_total", "Updates that were put.", appended);
        out.counter("cocache_journal_batches_total", "Batches that were written.", batches);
        out.counter("cocache_journal_rows_total", "Merged updates that were written.", rows);
        out.counter("cocache_journal_flush_errors_total", "Flushes that failed.", flush_errors);
    };
    crate::observe::Reporter::run("journal", journal, report).await;
}
