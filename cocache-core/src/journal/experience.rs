use std::collections::BTreeSet;

use super::sink::Fault;
use crate::key::StorageKey;

/// How many refused keys a stream remembers.
const MOST_SUSPECTS: usize = 10_000;

/// What earlier batches of a stream have shown.
pub(super) struct Experience {
    /// How many entries the next batch takes. It shrinks if the sink is slow or refuses, and grows back.
    pub(super) window: usize,
    pub(super) largest_window: usize,
    /// Whether a dry run found refusals in the last batch, so that the next begins with one.
    pub(super) expects_refusals: bool,
    /// How the last write failed, if it did.
    pub(super) last_fault: Option<Fault>,
    /// The keys that the sink has refused lately.
    pub(super) suspects: BTreeSet<StorageKey>,
}

impl Experience {
    pub(super) fn new(window: usize) -> Self {
        let (expects_refusals, last_fault, suspects) = Default::default();
        Self { window, largest_window: window, expects_refusals, last_fault, suspects }
    }

    pub(super) fn window(&self) -> usize {
        self.window
    }

    pub(super) fn suspect(&mut self, key: &StorageKey) {
        if self.suspects.len() >= MOST_SUSPECTS {
            self.suspects.clear();
        }
        self.suspects.insert(key.clone());
    }
}
