//! The latest changes, which a new master may not have seen.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_api::TtlAt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Eviction;
use crate::clock::Clock;

/// How far back changes are repeated.
pub(crate) const REPEAT_WINDOW: Duration = Duration::from_secs(30);

/// The number of a change that the store has not acknowledged. No receipt reaches it.
const UNACKNOWLEDGED: u64 = u64::MAX;

/// An eviction that stands for a recent change.
pub(crate) struct Repeat {
    pub(crate) eviction: Eviction,
    /// Changes are numbered in the order in which the store has acknowledged them.
    pub(crate) number: u64,
}

/// What one request has changed.
pub(crate) struct Change {
    at: Instant,
    evictions: Vec<Eviction>,
    number: AtomicU64,
}

pub(crate) struct RecentChanges {
    log: Mutex<Log>,
    limit: usize,
    clock: Clock,
}

#[derive(Default)]
struct Log {
    changes: VecDeque<Arc<Change>>,
    /// How many evictions those have.
    size: usize,
    /// The time and the highest number of the changes that were dropped for room.
    forgotten: Option<(Instant, u64)>,
    last_number: u64,
    /// The window stands still during an outage. What a dead master never replicated is what it
    /// took last, and electing the next one can take longer than the window.
    outage: Option<Instant>,
}

impl Log {
    fn is_recent(&self, at: Instant, now: Instant) -> bool {
        self.outage.unwrap_or(now).duration_since(at) <= REPEAT_WINDOW
    }

    fn forgotten(&self, now: Instant) -> Option<u64> {
        self.forgotten.filter(|(at, _)| self.is_recent(*at, now)).map(|(_, number)| number)
    }
}

impl RecentChanges {
    pub(super) fn new(limit: usize, clock: Clock) -> Self {
        Self { log: Mutex::default(), limit, clock }
    }

    /// Call it before the request is sent, so that a failover in between cannot miss it.
    pub(crate) fn note(&self, evictions: Vec<Eviction>) -> Arc<Change> {
        let (mut log, now) = (self.log.lock(), Instant::now());
        log.size += evictions.len();
        while let Some(oldest) = log.changes.front().cloned() {
            if log.is_recent(oldest.at, now) {
                if log.size <= self.limit {
                    break;
                }
                let number = oldest.number.load(SeqCst).max(log.forgotten(now).unwrap_or(0));
                log.forgotten = Some((oldest.at, number));
            }
            log.size -= oldest.evictions.len();
            log.changes.pop_front();
        }
        let change = Arc::new(Change { at: now, evictions, number: UNACKNOWLEDGED.into() });
        if !change.evictions.is_empty() {
            log.changes.push_back(Arc::clone(&change));
        }
        change
    }

    /// Numbers a change that the store has taken whole. The numbers follow the date in ms, so that
    /// a receipt can keep one as its time.
    pub(crate) fn acknowledge(&self, change: &Change) -> u64 {
        let (date, mut log) = (TtlAt::from(self.clock.now()).epoch_millis(), self.log.lock());
        log.last_number = date.max(log.last_number + 1);
        change.number.store(log.last_number, SeqCst);
        log.last_number
    }

    pub(crate) fn last_number(&self) -> u64 {
        self.log.lock().last_number
    }

    pub(crate) fn outage_began(&self) {
        self.log.lock().outage.get_or_insert_with(Instant::now);
    }

    pub(crate) fn outage_ended(&self) {
        self.log.lock().outage = None;
    }

    /// The last change of each key and prefix, and the highest number among any changes that were
    /// dropped for room. The newest come first, since those are the likeliest to be lost.
    pub(super) fn changes(&self) -> (Vec<Repeat>, Option<u64>) {
        let (log, now, mut repeats) = (self.log.lock(), Instant::now(), Vec::new());
        let mut seen = BTreeSet::new();
        for change in log.changes.iter().rev().take_while(|change| log.is_recent(change.at, now)) {
            let number = change.number.load(SeqCst);
            let repeat = |eviction: &Eviction| Repeat { eviction: eviction.clone(), number };
            repeats.extend(change.evictions.iter().filter(|it| seen.insert(*it)).map(repeat));
        }
        (repeats, log.forgotten(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_keys_are_kept_and_the_others_are_known_to_be_forgotten() {
        let recent = RecentChanges::new(2, Clock::SYSTEM);
        let [a, b, c] = ["a", "b", "c"].map(|key| Eviction::Key(key.into()));
        let first = recent.acknowledge(&recent.note(vec![a]));
        recent.note(vec![b.clone()]);
        assert_eq!(recent.changes().1, None);

        recent.note(vec![c.clone()]);
        let (repeats, forgotten) = recent.changes();
        assert!(repeats.into_iter().map(|repeat| repeat.eviction).eq([c, b]));
        assert_eq!(forgotten, Some(first));
    }
}
