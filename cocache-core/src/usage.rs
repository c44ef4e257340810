//! Whether a cache's entries can be loaded again, which decides what a recovery may destroy.
//!
//! A cache that is built without a source may be read with loaders, may hold the only copy of what
//! was `set`, or may only evict for others. Its first calls show which.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) struct Usage {
    reloads: AtomicBool,
    sets: AtomicBool,
}

impl Usage {
    pub(crate) fn new(has_source: bool) -> Self {
        Self { reloads: has_source.into(), sets: false.into() }
    }

    pub(crate) fn note_loader(&self) {
        self.reloads.store(true, SeqCst);
    }

    pub(crate) fn note_set(&self) {
        self.sets.store(true, SeqCst);
    }

    /// Whether it has a source, or has been read with a loader.
    pub(crate) fn reloads(&self) -> bool {
        self.reloads.load(SeqCst)
    }

    /// Whether an eviction would destroy a value for good.
    pub(crate) fn holds_only_copies(&self) -> bool {
        self.sets.load(SeqCst) && !self.reloads()
    }
}
