//! A local copy is good only while this instance would have heard of its eviction.
//!
//! That trust is a deadline, which each heartbeat moves forward and each read compares with the
//! clock. So it runs out even if the process is frozen, and no task gets to notice.

use std::sync::atomic::Ordering::SeqCst;

use tokio::time::Instant;

use super::timeline::{Moment, Timeline};
use crate::{
    clock::Clock,
    sync::{AtomicU64, Mutex},
};

pub(crate) struct Trust {
    pub(super) timeline: Timeline,
    /// Follows from `bus`, for readers who take no lock.
    until: AtomicU64,
    bus: Mutex<BusState>,
}

struct BusState {
    connected: bool,
    /// A bus that has never sent a heartbeat is trusted for as long as it is connected.
    heartbeat_until: Moment,
}

impl Trust {
    pub(super) fn new(clock: Clock) -> Self {
        let bus = BusState { connected: true, heartbeat_until: Moment::MAX };
        Self {
            timeline: Timeline::new(clock),
            until: AtomicU64::new(Moment::MAX),
            bus: Mutex::new(bus),
        }
    }

    /// Read this *before* the copy or the stamp that it is to vouch for. The other way round, an
    /// event and the heartbeat after it could both pass between the two reads.
    #[inline]
    pub(crate) fn until(&self) -> Moment {
        self.until.load(SeqCst)
    }

    /// When its moments begin.
    pub(crate) fn epoch(&self) -> Instant {
        self.timeline.epoch
    }

    /// Whether this instance would have heard of an eviction.
    pub(crate) fn holds(&self) -> bool {
        self.timeline.is_before(self.until())
    }

    pub(super) fn extend(&self, until: Instant) {
        self.timeline.follow_real_time();
        let until = self.timeline.moment(until);
        self.edit(|bus| bus.heartbeat_until = until);
    }

    /// Returns whether that was a change.
    pub(super) fn set_connected(&self, connected: bool) -> bool {
        self.edit(|bus| std::mem::replace(&mut bus.connected, connected) != connected)
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut BusState) -> T) -> T {
        let mut bus = self.bus.lock();
        let result = edit(&mut bus);
        self.until.store(if bus.connected { bus.heartbeat_until } else { 0 }, SeqCst);
        result
    }
}
