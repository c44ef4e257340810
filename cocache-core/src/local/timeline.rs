//! The monotonic clock, in the form that a hit can afford to read.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::time::Instant;

use crate::clock::Clock;

/// Nanoseconds since a [`Timeline`] began.
pub(super) type Moment = u64;

/// More than the coarse clock is ever behind: it moves every 1 to 10 ms.
const COARSE_LAG: Moment = 50_000_000;

/// Reading the exact time is a quarter of a hit. The kernel's coarse clock costs far less and,
/// unlike one that a task ticks, is right after the process was frozen.
pub(super) struct Timeline {
    epoch: Instant,
    /// The coarse clock's reading at `epoch`, if there is one and the date is the system's.
    coarse_epoch: Option<Moment>,
    /// The coarse clock knows nothing of a test that pauses tokio's. So it is used only once a
    /// heartbeat has shown that the cache is on a real network, where time cannot be paused.
    real_time: AtomicBool,
}

impl Timeline {
    pub(super) fn new(clock: Clock) -> Self {
        let coarse_epoch = coarse_now().filter(|_| clock.is_system());
        Self { epoch: Instant::now(), coarse_epoch, real_time: AtomicBool::new(false) }
    }

    pub(super) fn follow_real_time(&self) {
        self.real_time.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn moment(&self, at: Instant) -> Moment {
        Moment::try_from((at - self.epoch).as_nanos()).unwrap_or(Moment::MAX)
    }

    /// What to add to a moment of `other` to get the same one on this timeline.
    pub(super) fn offset_of(&self, other: &Self) -> i64 {
        let nanos = |moment| i64::try_from(moment).unwrap_or(i64::MAX);
        nanos(self.moment(other.epoch)) - nanos(other.moment(self.epoch))
    }

    /// Whether `moment` is still to come. Only one that is near needs the exact time.
    #[expect(clippy::inline_always, reason = "a call would make the hit put its copy into memory")]
    #[inline(always)]
    pub(super) fn is_before(&self, moment: Moment) -> bool {
        if self.real_time.load(Relaxed)
            && let Some((now, epoch)) = coarse_now().zip(self.coarse_epoch)
            && now - epoch + COARSE_LAG < moment
        {
            return true;
        }
        self.is_exactly_before(moment)
    }

    #[inline(never)]
    fn is_exactly_before(&self, moment: Moment) -> bool {
        self.moment(Instant::now()) < moment
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn coarse_now() -> Option<Moment> {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    Some(Moment::try_from(now.tv_sec).ok()? * 1_000_000_000 + Moment::try_from(now.tv_nsec).ok()?)
}

#[cfg(not(target_os = "linux"))]
fn coarse_now() -> Option<Moment> {
    None
}
