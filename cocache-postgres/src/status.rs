//! What a follower shows of itself: a status, a log and metrics. Keys and values are never logged.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    time::{Duration, SystemTime},
};

use cocache_core::{Error, Trouble};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

/// The status is logged this often, and so is a fault that lasts.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// A follower that is further behind than this counts as degraded.
const LONGEST_LAG: Duration = Duration::from_secs(10);

/// How a follower is now, and what it has done since it was built.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has the slot, and has made up for whatever was missed before.
    pub following: bool,
    /// The longest time from a commit to its last eviction, in the last second or still running.
    /// It compares the server's clock with this host's. While the follower is stopped by a failure, it
    /// goes on growing.
    pub lag: Duration,
    /// How much of its log PostgreSQL keeps for the slot.
    pub retained_wal_bytes: u64,
    /// Rules whose table is gone, or cannot be published. The others go on.
    pub rules_without_table: u64,
    /// Commits whose evictions are done.
    pub commits: u64,
    /// Changed rows that were read.
    pub rows: u64,
    /// Keys and tags that were evicted, repeats included.
    pub evictions: u64,
    /// Clears of a cache or of a kind of tag.
    pub clears: u64,
    /// Times that PostgreSQL was found to have a new primary. The former one may still have the slot.
    pub switchovers: u64,
    /// The latest failure, which may have healed since.
    pub last_error: Option<Error>,
}

pub(crate) struct Monitor {
    slot: String,
    status: Mutex<Status>,
    /// When each message was last logged.
    logged: Mutex<Vec<(String, Instant)>>,
    warned: Mutex<BTreeSet<String>>,
    /// When a failure stopped the stream, until it or another follower's is running again.
    stopped_at: Mutex<Option<Instant>>,
    troubled_since: Mutex<Option<SystemTime>>,
    /// Whether the first check is over without a refusal: it has passed, or a server was away.
    pub(crate) has_begun: watch::Sender<bool>,
}

impl Monitor {
    pub(crate) fn new(slot: &str) -> Self {
        let (status, logged, warned, stopped_at, troubled_since, has_begun) = Default::default();
        Self {
            slot: slot.to_owned(),
            status,
            logged,
            warned,
            stopped_at,
            troubled_since,
            has_begun,
        }
    }

    pub(crate) fn status(&self) -> Status {
        let mut status = self.status.lock().clone();
        status.lag += self.stopped_at.lock().map_or(Duration::ZERO, |at| at.elapsed());
        status
    }

    pub(crate) fn trouble(&self) -> Option<Trouble> {
        let (status, is_stopped) = (self.status(), self.stopped_at.lock().is_some());
        let cause = match status.last_error {
            Some(error) if is_stopped => error.to_string(),
            _ if status.lag > LONGEST_LAG => "it has fallen behind the database".to_owned(),
            _ if status.rules_without_table > 0 => {
                "a rule's table is gone, or cannot be published".to_owned()
            }
            _ => {
                *self.troubled_since.lock() = None;
                return None;
            }
        };
        let began = || SystemTime::now().checked_sub(status.lag).unwrap_or_else(SystemTime::now);
        let since = *self.troubled_since.lock().get_or_insert_with(began);
        Some(Trouble::new(format!("follower {}", self.slot), cause, since))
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
        self.stopped_at.lock().take();
        self.update(|status| (status.lag, status.rules_without_table) = (Duration::ZERO, 0));
    }

    /// For a failure after which nothing is followed until the next session.
    pub(crate) fn stopped(&self, error: Error) {
        self.stopped_at.lock().get_or_insert_with(Instant::now);
        self.failed(error);
    }

    pub(crate) fn warn_once(&self, warning: &str) {
        if self.warned.lock().insert(warning.to_owned()) {
            tracing::warn!(slot = self.slot, "{warning}");
        }
    }

    pub(crate) fn switched_over(&self) {
        self.update(|status| status.switchovers += 1);
        tracing::warn!(
            slot = self.slot,
            "PostgreSQL has a new primary. The former one may still have the slot, and keep its log for it: run `cocache follow --remove` there"
        );
    }

    /// For a failure that will be retried.
    pub(crate) fn failed(&self, error: Error) {
        if self.is_due(&error.to_string()) {
            tracing::warn!(slot = self.slot, %error, "the follower is held up, and will try again");
        }
        self.update(|status| status.last_error = Some(error));
    }

    pub(crate) fn clearing(&self, target: &impl std::fmt::Display, reason: &str) {
        if self.is_due(&format!("{target} {reason}")) {
            tracing::warn!(slot = self.slot, "clearing {target}, because {reason}");
        }
    }

    pub(crate) fn report(&self, lag: Duration, retained_wal_bytes: u64) {
        self.stopped_at.lock().take();
        self.update(|status| (status.lag, status.retained_wal_bytes) = (lag, retained_wal_bytes));
        // This notes the start or the end of a trouble, also while nobody asks.
        self.trouble();
        let Status { following, commits, .. } = self.status();
        if following && self.is_due("following") {
            let lag_seconds = lag.as_secs_f64();
            tracing::info!(slot = self.slot, lag_seconds, retained_wal_bytes, commits, "following");
        }
    }

    /// Apart from the sessions, so that the metrics stay true while those hang or fail.
    pub(crate) async fn export_forever(&self) -> Infallible {
        loop {
            self.export();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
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
                "Rules whose table is gone, or cannot be published",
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
            (
                "cocache_follower_switchovers_total",
                "New primaries of PostgreSQL",
                status.switchovers,
            ),
        ] {
            describe_counter!(name, Unit::Count, help);
            counter!(name, &labels).absolute(value);
        }
    }
}
