//! The audit: it compares a sample of hits with the source, off the caller's path.

mod config;
mod finding;
mod pace;
mod sample;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use self::pace::Pace;
pub(crate) use self::sample::Sample;
pub use self::{
    config::Audit,
    finding::{StaleEntry, Tier},
};
use crate::{
    instance::Instance,
    key::Target,
    local::{Found, Provenance},
    observe::Sampler,
};

pub(crate) struct Auditor<V> {
    config: Audit<V>,
    instance: Arc<Instance<V>>,
    pace: Pace,
    /// Numbers the shared hits for the sampler. Local hits are numbered by their own counter.
    shared_hits: AtomicU64,
}

impl<V: Send + Sync + 'static> Auditor<V> {
    pub(crate) fn new(config: Audit<V>, instance: Arc<Instance<V>>) -> Arc<Self> {
        let pace = Pace::new(config.max_loads_per_second);
        Arc::new(Self { config, instance, pace, shared_hits: AtomicU64::new(0) })
    }

    /// Takes up a hit that the sampler has picked, unless the audit has no room for it now.
    pub(crate) fn sample(self: &Arc<Self>, bare_key: &str, hit: Found<V>) -> Option<Sample<V>> {
        // An entry under grace is known to be old.
        if hit.provenance == Provenance::Grace || self.instance.limits.is_saturated() {
            return None;
        }
        let turn = self.pace.try_turn()?;
        let watch = self.instance.local.watch(self.instance.storage_key(bare_key).ok()?)?;
        Some(Sample::new(Arc::clone(self), hit, watch, turn))
    }

    /// Picks among the shared hits of a read. Returns the sample with its position in `misses`.
    pub(crate) fn sample_shared(
        self: &Arc<Self>,
        misses: &[Target],
        entries: &[Option<Found<V>>],
    ) -> Option<(usize, Sample<V>)> {
        let sampler = Sampler::new(self.config.share);
        entries.iter().enumerate().find_map(|(position, entry)| {
            let hit = entry.as_ref().filter(|entry| entry.provenance == Provenance::Shared)?;
            if !sampler.picks(self.shared_hits.fetch_add(1, Relaxed)) {
                return None;
            }
            let bare_key = self.instance.keys.bare(&misses[position].key);
            Some((position, self.sample(bare_key, hit.clone())?))
        })
    }
}
