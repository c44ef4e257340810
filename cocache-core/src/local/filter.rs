//! The key filter, and whether it can be believed.
//!
//! The filter is true if it has every key of a listing, and every key that was written since that
//! listing began. Writes reach it as they reach local copies. So whatever empties the local tier,
//! such as a missed event, also puts the filter out of use until the keys have been listed again.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use cocache_api::KeyFilter;
use tokio::sync::Notify;

pub(crate) struct Filter {
    pub(crate) keys: Arc<dyn KeyFilter>,
    /// Grows with each reset.
    generation: AtomicU64,
    /// The generation in which the last complete listing began.
    listed: AtomicU64,
    outdated: Notify,
}

impl Filter {
    pub(crate) fn new(keys: Arc<dyn KeyFilter>) -> Self {
        Self { keys, generation: 1.into(), listed: 0.into(), outdated: Notify::new() }
    }

    pub(super) fn rules_out(&self, bare_key: &str) -> bool {
        let listed = self.listed.load(SeqCst);
        // The generation is read last, since a reset may empty the filter while it is being asked.
        self.keys.not_exist(bare_key) && self.generation() == listed
    }

    pub(crate) fn reset(&self) {
        self.generation.fetch_add(1, SeqCst);
        self.outdated.notify_one();
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.listed.load(SeqCst) == self.generation()
    }

    /// `generation` is the one in which the listing began.
    pub(crate) fn note_listed(&self, generation: u64) {
        self.listed.store(generation, SeqCst);
    }

    pub(crate) async fn until_outdated(&self) {
        while self.is_listed() {
            self.outdated.notified().await;
        }
    }
}
