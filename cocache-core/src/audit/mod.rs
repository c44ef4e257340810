//! The audit: it compares a sample of hits with the source, off the caller's path.

mod config;
mod finding;
mod pace;
mod reservoir;
mod sample;

use std::sync::{Arc, atomic::AtomicU64};

pub(crate) use self::sample::Sample;
pub use self::{
    config::Audit,
    finding::{StaleEntry, Tier},
};
use self::{pace::Pace, reservoir::Reservoir};
use crate::instance::Instance;

pub(crate) struct Auditor<V> {
    config: Audit<V>,
    instance: Arc<Instance<V>>,
    pace: Pace,
    reservoir: Reservoir,
    /// Numbers the shared hits for the sampler. Local hits are numbered by their own counter.
    shared_hits: AtomicU64,
}

impl<V: Send + Sync + 'static> Auditor<V> {
    pub(crate) fn new(config: Audit<V>, instance: Arc<Instance<V>>) -> Arc<Self> {
        let pace = Pace::new(config.max_loads_per_second);
        let (reservoir, shared_hits) = Default::default();
        Arc::new(Self { config, instance, pace, reservoir, shared_hits })
    }

    /// Whether it takes a sample now. Each call counts as a sample that has come.
    pub(crate) fn has_room(&self) -> bool {
        !self.instance.limits.is_saturated()
            && self.reservoir.admits(|| self.instance.expiry.entropy.random())
    }
}
