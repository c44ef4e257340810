//! The audit: it compares a sample of hits with the source, off the caller's path.

mod config;
mod finding;
mod pace;
mod reservoir;
mod sample;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

pub(crate) use self::sample::Sample;
pub use self::{
    config::Audit,
    finding::{StaleEntry, Tier},
};
use self::{pace::Pace, reservoir::Reservoir};
use crate::{
    instance::Instance,
    key::{KeyRef, Target},
    local::{Declared, Found, Provenance},
    observe::Sampler,
};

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

    /// Takes up a local hit that the sampler has picked, unless the audit has no room for it now. The
    /// copy is read again, so that no other hit has to take more of it than the value.
    pub(crate) fn sample_local(self: &Arc<Self>, key: KeyRef<'_>) -> Option<Sample<V>> {
        self.has_room().then_some(())?;
        key.with_text(|text| self.sample(text, self.instance.local.get(text, &Declared::NOTHING)?))
    }

    fn has_room(&self) -> bool {
        !self.instance.limits.is_saturated()
            && self.reservoir.admits(|| self.instance.expiry.entropy.random())
    }

    fn sample(self: &Arc<Self>, bare_key: &str, hit: Found<V>) -> Option<Sample<V>> {
        // An entry under grace is known to be old.
        (hit.provenance != Provenance::Grace).then_some(())?;
        let watch = self.instance.local.watch(self.instance.storage_key(bare_key).ok()?)?;
        Some(Sample::new(Arc::clone(self), hit, watch))
    }

    /// Picks among the shared hits of a read. Returns the sample with its position in `misses`.
    pub(crate) fn sample_shared(
        self: &Arc<Self>,
        misses: &[Target],
        entries: &[Option<Found<V>>],
    ) -> Option<(usize, Sample<V>)> {
        let sampler = Sampler::new(self.config.share);
        let is_picked = |hit: &&Found<V>| {
            hit.provenance == Provenance::Shared
                && sampler.picks(self.shared_hits.fetch_add(1, Relaxed))
        };
        let picked: Vec<_> = (entries.iter().enumerate())
            .filter_map(|(position, entry)| Some((position, entry.as_ref().filter(is_picked)?)))
            .collect();
        if picked.is_empty() {
            return None;
        }
        // Any of them, or the end of a long batch would never be audited.
        let mut dice = fastrand::Rng::with_seed(self.instance.expiry.entropy.random());
        let (position, hit) = dice.choice(picked).filter(|_| self.has_room())?;
        Some((position, self.sample(self.instance.keys.bare(&misses[position].key), hit.clone())?))
    }
}
