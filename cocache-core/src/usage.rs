//! What a cache turns out to be used for. Whether its entries can be loaded again decides what a recovery may destroy.
//!
//! A cache that is built without a source may be read with loaders, may hold the only copy of what
//! was `set`, or may only evict for others. Its first calls show which, and the catalog tells of other instances' calls.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[derive(Default)]
pub(crate) struct Usage {
    reloads: AtomicBool,
    is_loaded_anywhere: AtomicBool,
    is_set_anywhere: AtomicBool,
    is_derived: AtomicBool,
    writes_source: AtomicBool,
    has_read_leniently: AtomicBool,
    has_written_through: AtomicBool,
}

/// Many threads call this all the time, and only a store would make them wait for each other.
fn raise(flag: &AtomicBool) {
    if !flag.load(SeqCst) {
        flag.store(true, SeqCst);
    }
}

/// Leaves a `trace` of something that must not begin after the `news`. Returns whether it may.
///
/// In this order, either whoever brings the news finds the trace, or this finds the news.
fn begin_before(news: &AtomicBool, trace: &AtomicBool) -> bool {
    !news.load(SeqCst) && {
        raise(trace);
        !news.load(SeqCst)
    }
}

impl Usage {
    pub(crate) fn new(has_source: bool) -> Self {
        Self { reloads: has_source.into(), ..Self::default() }
    }

    pub(crate) fn note_loader(&self) {
        raise(&self.reloads);
    }

    /// Whether it has a source, or has been read with a loader.
    pub(crate) fn reloads(&self) -> bool {
        self.reloads.load(SeqCst)
    }

    pub(crate) fn note_loaded_anywhere(&self) {
        raise(&self.is_loaded_anywhere);
    }

    /// Whether any instance is known to load its entries. A miss then does not show that a key has no value.
    pub(crate) fn is_loaded_anywhere(&self) -> bool {
        self.is_loaded_anywhere.load(SeqCst)
    }

    /// Whether the next read may take an entry that might lack a field, since nothing could replace it.
    pub(crate) fn begin_lenient_read(&self) -> bool {
        begin_before(&self.is_loaded_anywhere, &self.has_read_leniently)
    }

    /// Whether such a read may have left a local copy.
    pub(crate) fn has_read_leniently(&self) -> bool {
        self.has_read_leniently.load(SeqCst)
    }

    pub(crate) fn note_set(&self) {
        raise(&self.is_set_anywhere);
    }

    /// For a fenced write, which is made around a write of the source.
    pub(crate) fn note_write_of_source(&self) {
        raise(&self.writes_source);
    }

    /// Whether an eviction may destroy a value for good.
    pub(crate) fn holds_only_copies(&self) -> bool {
        self.is_set_anywhere.load(SeqCst) && !self.reloads() && !self.is_loaded_anywhere()
    }

    /// Whether its entries are known to be copies of what some database holds.
    pub(crate) fn knows_of_source(&self) -> bool {
        self.reloads() || self.is_loaded_anywhere() || self.writes_source.load(SeqCst)
    }

    pub(crate) fn note_derived(&self) {
        raise(&self.is_derived);
    }

    /// Whether any instance is known to have made one of its entries from other cached values.
    pub(crate) fn is_derived(&self) -> bool {
        self.is_derived.load(SeqCst)
    }

    /// Whether a write may store its result, which has no inputs.
    pub(crate) fn begin_write_through(&self) -> bool {
        begin_before(&self.is_derived, &self.has_written_through)
    }

    /// Notes that it is derived. Returns whether a write may have stored its result before, but only once.
    pub(crate) fn end_write_throughs(&self) -> bool {
        self.note_derived();
        self.has_written_through.load(SeqCst) && self.has_written_through.swap(false, SeqCst)
    }
}
