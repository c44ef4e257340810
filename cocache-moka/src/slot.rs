use std::time::{Duration, Instant};

use cocache_api::{Deadline, LocalCopy};
use parking_lot::Mutex;

/// A key's place in mini-moka, which is filled and emptied where it is.
///
/// It tracks idleness itself. An entry that mini-moka had hidden as idle could not be emptied, and
/// a read that it records late would bring that entry back.
pub(crate) struct Slot<V>(Mutex<Option<(LocalCopy<V>, Instant)>>);

impl<V> Slot<V> {
    pub(crate) fn new(copy: LocalCopy<V>) -> Self {
        Self(Mutex::new(Some((copy, Instant::now()))))
    }

    pub(crate) fn put(&self, copy: Option<LocalCopy<V>>) {
        *self.0.lock() = copy.map(|copy| (copy, Instant::now()));
    }

    pub(crate) fn empty_if_before(&self, deadline: Deadline) {
        self.0.lock().take_if(|(copy, _)| copy.deadline() < deadline);
    }

    pub(crate) fn read(&self, idle_limit: Option<Duration>) -> Option<LocalCopy<V>> {
        let mut held = self.0.lock();
        if let Some(limit) = idle_limit {
            let now = Instant::now();
            held.take_if(|(_, used)| now.duration_since(std::mem::replace(used, now)) >= limit);
        }
        held.as_ref().map(|(copy, _)| copy.clone())
    }

    /// Does not count as a use.
    pub(crate) fn is_filled(&self, idle_limit: Option<Duration>) -> bool {
        let mut held = self.0.lock();
        held.take_if(|(_, used)| idle_limit.is_some_and(|limit| used.elapsed() >= limit));
        held.is_some()
    }
}
