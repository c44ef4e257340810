//! The latest changes, which a new master may not have seen.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::key::StorageKey;

/// How far back changes are repeated.
pub(crate) const REPEAT_WINDOW: Duration = Duration::from_secs(30);

pub(crate) struct RecentChanges {
    log: Mutex<Log>,
    limit: usize,
}

#[derive(Default)]
struct Log {
    keys: VecDeque<(Instant, StorageKey)>,
    clear: Option<Instant>,
    /// The window stands still during an outage. What a dead master never replicated is what it
    /// took last, and electing the next one can take longer than the window.
    outage: Option<Instant>,
}

impl Log {
    fn is_recent(&self, at: Instant, now: Instant) -> bool {
        self.outage.unwrap_or(now).duration_since(at) <= REPEAT_WINDOW
    }
}

impl RecentChanges {
    pub(crate) fn new(limit: usize) -> Self {
        Self { log: Mutex::default(), limit }
    }

    pub(crate) fn note<'k>(&self, changed: impl Iterator<Item = &'k StorageKey>) {
        let mut log = self.log.lock();
        let now = Instant::now();
        for key in changed {
            while log.keys.len() >= self.limit
                || log.keys.front().is_some_and(|(at, _)| !log.is_recent(*at, now))
            {
                log.keys.pop_front();
            }
            log.keys.push_back((now, Arc::clone(key)));
        }
    }

    pub(crate) fn note_clear(&self) {
        self.log.lock().clear = Some(Instant::now());
    }

    pub(crate) fn outage_began(&self) {
        self.log.lock().outage.get_or_insert_with(Instant::now);
    }

    pub(crate) fn outage_ended(&self) {
        self.log.lock().outage = None;
    }

    /// The keys, newest first since those are the likeliest to be lost, and whether there was a clear.
    pub(crate) fn changes(&self) -> (Vec<StorageKey>, bool) {
        let (log, now) = (self.log.lock(), Instant::now());
        let keys = log.keys.iter().rev().take_while(|(at, _)| log.is_recent(*at, now));
        (
            keys.map(|(_, key)| Arc::clone(key)).collect(),
            log.clear.is_some_and(|at| log.is_recent(at, now)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_keys_are_kept() {
        let recent = RecentChanges::new(2);
        recent.note(["a", "b", "c"].map(StorageKey::from).iter());
        assert_eq!(recent.changes().0, ["c", "b"].map(StorageKey::from));
    }
}
