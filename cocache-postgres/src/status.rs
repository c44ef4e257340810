//! What a follower shows of itself: a status, a log and metrics. Keys and values are never logged.

use std::time::Duration;

use cocache_core::Error;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The status is logged this often, and so is a fault that lasts.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// How a follower is now, and what it has done since it was built.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has the slot, and has made up for whatever was missed before.
    pub following: bool,
    /// The longest time from a commit to its last eviction, in the last second or still running.
    /// It compares the server's clock with this host's.
    pub lag: Duration,
    /// How much of its log PostgreSQL keeps for the slot.
    pub retained_wal_bytes: u64,
    /// Rules that evict nothing, because their table was dropped or renamed. The others go on.
    pub rules_without_table: u64,
    /// Commits whose evictions are done.
    pub commits: u64,
    /// Changed rows that were read.
    pub rows: u64,
    /// Keys and tags that were evicted, repeats included.
    pub evictions: u64,
    /// Clears of a cache or of a kind of tag.
    pub clears: u64,
    /// The latest failure, which may have healed since.
    pub last_error: Option<Error>,
}

pub(crate) struct Monitor {
    slot: String,
    status: Mutex<Status>,
    /// When each message was last logged.
    logged: Mutex<Vec<(String, Instant)>>,
}

impl Monitor {
    pub(crate) fn new(slot: &str) -> Self {
        Self { slot: slot.to_owned(), status: Mutex::default(), logged: Mutex::default() }
    }

    pub(crate) fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub(crate) fn update(&self, edit: impl FnOnce(&mut Status)) {
        edit(&mut self.status.lock());
    }

    pub(crate) fn standing_by(&self) {
        if self.is_due("standing by") {
            tracing::info!(
                slot = self.slot,
                "another follower has the slot, so this one waits to take over"
            );
        }
        self.export();
    }

    /// For a failure that will be retried.
    pub(crate) fn failed(&self, error: Error) {
        if self.is_due(&error.to_string()) {
            tracing::warn!(slot = self.slot, %error, "the follower is held up, and will try again");
        }
        self.update(|status| status.last_error = Some(error));
        self.export();
    }

    pub(crate) fn clearing(&self, target: &impl std::fmt::Display, reason: &str) {
        if self.is_due(&format!("{target} {reason}")) {
            tracing::warn!(slot = self.slot, "clearing {target}, because {reason}");
        }
    }

    pub(crate) fn report(&self, lag: Duration, retained_wal_bytes: u64) {
        self.update(|status| (status.lag, status.retained_wal_bytes) = (lag, retained_wal_bytes));
        let Status { following, commits, .. } = self.status();
        if following && self.is_due("following") {
            let lag_seconds = lag.as_secs_f64();
            tracing::info!(slot = self.slot, lag_seconds, retained_wal_bytes, commits, "following");
        }
        self.export();
    }

    fn is_due(&self, message: &str) -> bool {
        let mut logged = self.logged.lock();
        logged.retain(|(_, at)| at.elapsed() < LOG_INTERVAL);
        let is_due = logged.iter().all(|(known, _)| known != message);
        if is_due {
            logged.push((message.to_owned(), Instant::now()));
        }
        is_due
    }

    #[cfg(not(feature = "metrics"))]
    #[expect(clippy::unused_self, reason = "it stands in for the method below")]
    fn export(&self) {}

    #[cfg(feature = "metrics")]
    #[expect(clippy::cast_precision_loss, reason = "gauges are floating point")]
    fn export(&self) {
        use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

        let (status, labels) = (self.status(), [("slot", self.slot.clone())]);
        for (name, unit, help, value) in [
            (
                "cocache_follower_following",
                Unit::Count,
                "1 while this follower has the slot",
                f64::from(status.following),
            ),
            (
                "cocache_follower_lag_seconds",
                Unit::Seconds,
                "From a commit to its last eviction",
                status.lag.as_secs_f64(),
            ),
            (
                "cocache_follower_retained_wal_bytes",
                Unit::Bytes,
                "The log that the slot holds back",
                status.retained_wal_bytes as f64,
            ),
            (
                "cocache_follower_rules_without_table",
                Unit::Count,
                "Rules whose table was dropped or renamed",
                status.rules_without_table as f64,
            ),
        ] {
            describe_gauge!(name, unit, help);
            gauge!(name, &labels).set(value);
        }
        for (name, help, value) in [
            ("cocache_follower_commits_total", "Commits whose evictions are done", status.commits),
            ("cocache_follower_rows_total", "Changed rows that were read", status.rows),
            (
                "cocache_follower_evictions_total",
                "Keys and tags that were evicted",
                status.evictions,
            ),
            (
                "cocache_follower_clears_total",
                "Clears of a cache or of a kind of tag",
                status.clears,
            ),
        ] {
            describe_counter!(name, Unit::Count, help);
            counter!(name, &labels).absolute(value);
        }
    }
}
