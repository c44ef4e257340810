//! What a flight's leader does, in three steps: `look` at the shared tier, `claim` a lease, `load`.

use std::sync::Arc;

use super::{
    fill::{Filler, Permit},
    flights::Caller,
    job::{Answers, Job},
    limits::LoadLimits,
    origin::Origin,
};
use crate::{
    backlog::Backlog,
    entropy::Entropy,
    expiry::Expiry,
    key::StorageKey,
    local::{LocalTier, ValueTags},
    observe::Monitor,
    records::{HeldTags, Recorder},
    settings::Settings,
    shared::SharedTier,
    tasks::Tasks,
};

/// The parts that a fetch uses.
pub(crate) struct Fetcher<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) recorder: Option<Arc<Recorder<V>>>,
    pub(crate) filler: Arc<Filler<V>>,
    pub(crate) limits: Arc<LoadLimits>,
    pub(crate) expiry: Arc<Expiry<V>>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V> Fetcher<V> {
    /// Tells this cache from all others in the process.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// The keys that a flight's leader has yet to answer, by their next step, and the answers so far.
pub(super) struct Work<V> {
    /// The failover count at the last read of the shared tier.
    pub(super) failovers: u64,
    pub(super) of_value: Option<ValueTags<V>>,
    /// The tags whose tokens have been read, all before the loads that are still to come.
    pub(super) held: HeldTags,
    pub(super) to_claim: Vec<Job<V>>,
    pub(super) to_load: Vec<(Job<V>, Permit)>,
    /// Keys that have been answered with an entry that is about to expire.
    pub(super) to_refresh: Vec<Job<V>>,
    pub(super) answers: Answers<V>,
}

impl<V> Work<V> {
    pub(super) fn new(failovers: u64, of_value: Option<ValueTags<V>>) -> Self {
        let (held, to_claim, to_load, to_refresh, answers) = Default::default();
        Self { failovers, of_value, held, to_claim, to_load, to_refresh, answers }
    }

    pub(super) fn is_done(&self) -> bool {
        self.to_claim.is_empty() && self.to_load.is_empty()
    }
}

pub(super) struct Fetch<'a, 'o, V> {
    pub(super) fetcher: &'a Fetcher<V>,
    pub(super) origin: &'a Origin<'o, V>,
    pub(super) caller: Caller,
    pub(super) work: Work<V>,
}

pub(super) fn keys_of<V>(jobs: &[Job<V>]) -> Vec<StorageKey> {
    jobs.iter().map(|job| Arc::clone(job.key())).collect()
}
