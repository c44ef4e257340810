//! Chooses which sampled hit gets the audit's next load, by reservoir sampling.
//!
//! One sample waits for that load, and the nth that comes meanwhile replaces it with a chance of one
//! in n. To take the first to come would never audit the second key of a handler that reads two.

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub(super) struct Reservoir(Mutex<Option<Waiting>>);

struct Waiting {
    /// How many samples have come since the reservoir was empty.
    seen: u64,
    /// Nothing is ever sent. It is dropped when the sample is replaced.
    place: oneshot::Sender<()>,
}

/// Completes when its holder has been replaced. To drop it leaves the reservoir empty.
pub(super) type Place = oneshot::Receiver<()>;

impl Reservoir {
    /// Counts a sample, and says whether it may [take the place](Self::take_place).
    pub(super) fn admits(&self, random: impl FnOnce() -> u64) -> bool {
        let mut waiting = self.0.lock();
        waiting.take_if(|waiting| waiting.place.is_closed());
        waiting.as_mut().is_none_or(|waiting| {
            waiting.seen += 1;
            random().is_multiple_of(waiting.seen)
        })
    }

    pub(super) fn take_place(&self) -> Place {
        let ((place, replaced), mut waiting) = (oneshot::channel(), self.0.lock());
        let seen = waiting.as_ref().map_or(1, |waiting| waiting.seen);
        *waiting = Some(Waiting { seen, place });
        replaced
    }
}
