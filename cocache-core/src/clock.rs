use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

/// Where a cache reads the date, to work out when entries expire.
///
/// Timeouts and the life of local copies always follow tokio's monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    start: Option<(SystemTime, Instant)>,
}

impl Clock {
    /// The system's clock, which is the default.
    pub const SYSTEM: Self = Self { start: None };

    /// A clock that reads `start` now and then follows tokio's, for tests that pause time. Give the
    /// same one to every cache and in-memory store of the test.
    pub fn starting_at(start: SystemTime) -> Self {
        Self { start: Some((start, Instant::now())) }
    }

    pub(crate) fn is_system(&self) -> bool {
        self.start.is_none()
    }

    /// The current date.
    pub fn now(&self) -> SystemTime {
        self.start.map_or_else(SystemTime::now, |(date, instant)| date + instant.elapsed())
    }
}

/// `start + duration`, for durations up to `Duration::MAX`.
pub(crate) fn later(start: Instant, duration: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 86_400);
    start + duration.min(THIRTY_YEARS)
}

/// Endless pauses that double from `first` up to `longest`.
#[derive(Debug)]
pub(crate) struct Backoff {
    pauses: backon::ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self { pauses: pauses.without_max_times().build(), longest }
    }

    /// For work that waits for a server to come back.
    pub(crate) fn for_outage() -> Self {
        Self::new(Duration::from_millis(20), Duration::from_millis(500))
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(self.longest)
    }

    pub(crate) async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}
