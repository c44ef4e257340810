//! The monotonic clock, in the form that a hit can afford to read.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use crate::clock::{Clock, later};

/// Nanoseconds since a [`Timeline`] began.
pub(crate) type Moment = u64;

/// More than the coarse clock is ever behind: it moves every 1 to 10 ms.
const COARSE_LAG: Moment = 50_000_000;

/// What to add to a moment since the epoch `from` to get the same one since the epoch `to`.
pub(crate) fn offset(from: Instant, to: Instant) -> i64 {
    let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
    nanos(from - to) - nanos(to - from)
}

/// Reading the exact time is a quarter of a hit. The kernel's coarse clock costs far less and,
/// unlike one that a task ticks, is right after the process was frozen.
pub(super) struct Timeline {
    pub(super) epoch: Instant,
    /// The coarse clock's reading at `epoch`. Zero if there is none, or the date is not the system's.
    coarse_epoch: Moment,
    /// The coarse clock knows nothing of a test that pauses tokio's. So this is zero, and becomes
    /// `coarse_epoch` once a heartbeat has shown that the cache is on a real network.
    coarse_origin: AtomicU64,
}

impl Timeline {
    pub(super) fn new(clock: Clock) -> Self {
        let coarse_epoch = if clock.is_system() { coarse_now() } else { 0 };
        Self { epoch: Instant::now(), coarse_epoch, coarse_origin: AtomicU64::new(0) }
    }

    pub(super) fn follow_real_time(&self) {
        self.coarse_origin.store(self.coarse_epoch, Relaxed);
    }

    #[inline]
    pub(super) fn moment(&self, at: Instant) -> Moment {
        Moment::try_from((at - self.epoch).as_nanos()).unwrap_or(Moment::MAX)
    }

    pub(super) fn instant(&self, moment: Moment) -> Instant {
        later(self.epoch, Duration::from_nanos(moment))
    }

    /// Whether `moment` is still to come. Only one that is near needs the exact time.
    pub(super) fn is_before(&self, moment: Moment) -> bool {
        self.now_or_later() < moment || self.now() < moment
    }

    /// The present, or a moment up to [`COARSE_LAG`] after it.
    #[expect(clippy::inline_always, reason = "it is a part of the hit")]
    #[inline(always)]
    pub(super) fn now_or_later(&self) -> Moment {
        match self.coarse_origin.load(Relaxed) {
            0 => self.now(),
            origin => coarse_now() + COARSE_LAG - origin,
        }
    }

    #[inline(never)]
    fn now(&self) -> Moment {
        self.moment(Instant::now())
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn coarse_now() -> Moment {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// Zero stands for no such clock.
#[cfg(not(target_os = "linux"))]
fn coarse_now() -> Moment {
    0
}
