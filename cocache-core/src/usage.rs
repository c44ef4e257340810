//! What a cache turns out to be used for. Whether its entries can be loaded again decides what a recovery may destroy.
//!
//! A cache that is built without a source may be read with loaders, may hold the only copy of what
//! was `set`, or may only evict for others. Its first calls show which.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub(crate) struct Usage {
    reloads: AtomicBool,
    has_read_leniently: AtomicBool,
    is_loaded_anywhere: AtomicBool,
    sets: AtomicBool,
    is_derived: AtomicBool,
}

impl Usage {
    pub(crate) fn new(has_source: bool) -> Self {
        let (reloads, is_loaded_anywhere) = (has_source.into(), has_source.into());
        let (has_read_leniently, sets, is_derived) = Default::default();
        Self { reloads, has_read_leniently, is_loaded_anywhere, sets, is_derived }
    }

    pub(crate) fn note_loader(&self) {
        self.reloads.store(true, SeqCst);
    }

    /// Whether the next read may take an entry that might lack a field, since nothing could replace it.
    pub(crate) fn begin_lenient_read(&self) -> bool {
        if self.is_loaded_anywhere() {
            return false;
        }
        // In this order, either the news of a loader learns of this read, or this read of that news.
        self.has_read_leniently.store(true, SeqCst);
        !self.is_loaded_anywhere()
    }

    /// Whether such a read may have left a local copy.
    pub(crate) fn has_read_leniently(&self) -> bool {
        self.has_read_leniently.load(SeqCst)
    }

    pub(crate) fn note_loaded_anywhere(&self) {
        self.is_loaded_anywhere.store(true, SeqCst);
    }

    /// Whether any instance is known to load its entries. A miss then does not show that a key has no value.
    pub(crate) fn is_loaded_anywhere(&self) -> bool {
        self.is_loaded_anywhere.load(SeqCst)
    }

    pub(crate) fn note_set(&self) {
        self.sets.store(true, SeqCst);
    }

    pub(crate) fn note_derived(&self) {
        if !self.is_derived() {
            self.is_derived.store(true, SeqCst);
        }
    }

    /// Whether any instance is known to have made one of its entries from other cached values.
    pub(crate) fn is_derived(&self) -> bool {
        self.is_derived.load(SeqCst)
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
