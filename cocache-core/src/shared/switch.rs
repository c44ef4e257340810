//! The switches in the catalog, with which an operator turns a cache off on every instance.
//!
//! A store that loses its data loses the switches too. So an instance that is off remembers which were thrown, and
//! throws them again if its own entry has gone with them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cocache_api::CatalogEntry;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Switches {
    /// Those that had the cache off at the last look.
    thrown: Mutex<Vec<CatalogEntry>>,
    /// Whether it has seen itself in the catalog. Only then does its absence show a loss.
    was_listed: AtomicBool,
}

impl Switches {
    pub(super) fn was_listed(&self) -> bool {
        self.was_listed.load(Relaxed)
    }

    pub(super) fn note_listed(&self) {
        self.was_listed.store(true, Relaxed);
    }

    /// Those to throw again, if the cache is no longer in the catalog.
    pub(super) fn lost(&self) -> Vec<CatalogEntry> {
        if self.was_listed() { self.thrown.lock().clone() } else { Vec::new() }
    }

    /// Returns whether `catalog` has the cache of this `name` switched off.
    pub(super) fn read(&self, name: &str, catalog: &[CatalogEntry]) -> bool {
        let switches = [None, Some(name.to_owned())].map(CatalogEntry::Off);
        let mut thrown = self.thrown.lock();
        *thrown = switches.into_iter().filter(|switch| catalog.contains(switch)).collect();
        !thrown.is_empty()
    }
}
