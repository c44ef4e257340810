//! Writes whose commit may still arrive, and when their keys are evicted again.
//!
//! A database can commit a statement long after its caller has left, for example once it gets a row
//! lock. Nobody tells the cache. So the key is evicted at doubling intervals, and an old value then
//! outlives the commit by no more than the commit was late.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::Eviction;
use crate::{clock::later, key::StorageKey};

/// With more doubts than this, the oldest end early. Each is still evicted at least once.
const MOST_DOUBTS: usize = 100_000;

/// When to evict, counted from the end of the write.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub(crate) first: Duration,
    /// The first eviction at or after this time is the last.
    pub(crate) last: Duration,
}

struct Doubt {
    since: Instant,
    next: Instant,
    until: Instant,
}

#[derive(Default)]
pub(crate) struct Doubts {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    doubts: BTreeMap<Eviction, Doubt>,
    by_time: BTreeSet<(Instant, Eviction)>,
    is_stopped: bool,
}

impl State {
    fn insert(&mut self, eviction: Eviction, doubt: Doubt) {
        self.by_time.insert((doubt.next, eviction.clone()));
        self.doubts.insert(eviction, doubt);
    }

    fn remove(&mut self, eviction: &Eviction) -> Option<Doubt> {
        let doubt = self.doubts.remove(eviction)?;
        self.by_time.remove(&(doubt.next, eviction.clone()));
        Some(doubt)
    }

    fn take_first_due(&mut self, now: Instant) -> Option<(Eviction, Doubt)> {
        let (_, eviction) = self.by_time.first().filter(|(at, _)| *at <= now).cloned()?;
        self.remove(&eviction).map(|doubt| (eviction, doubt))
    }

    /// Returns whether there is room for a doubt from `since`. The longer a commit has not come, the
    /// less likely it is to come, so an older doubt gives way, and its last eviction is `due` now.
    fn make_room(&mut self, since: Instant, due: &mut BTreeSet<Eviction>) -> bool {
        if self.doubts.len() < MOST_DOUBTS {
            return true;
        }
        // Intervals double, so the doubt that is due last is among the oldest.
        let last = self.by_time.last().map(|(_, eviction)| eviction.clone());
        let Some(older) = last.filter(|last| self.doubts[last].since < since) else { return false };
        self.remove(&older);
        due.insert(older);
        true
    }
}

impl Doubts {
    pub(crate) fn len(&self) -> usize {
        self.state.lock().doubts.len()
    }

    /// A key has one doubt. The schedule of its latest write is the densest, and so serves the
    /// earlier ones too.
    pub(crate) fn add(&self, evictions: impl IntoIterator<Item = Eviction>, schedule: Schedule) {
        let (mut state, since) = (self.state.lock(), Instant::now());
        if state.is_stopped {
            return;
        }
        for eviction in evictions {
            let (mut next, mut until) = (later(since, schedule.first), later(since, schedule.last));
            if let Some(earlier) = state.remove(&eviction) {
                until = until.max(earlier.until);
                // Each write evicts its keys itself, but may leave a clear to the one that is due.
                if matches!(eviction, Eviction::Prefix(_)) {
                    next = next.min(earlier.next);
                }
            }
            state.insert(eviction, Doubt { since, next, until });
        }
        self.added.notify_one();
    }

    /// Whether a write that ended less than `period` ago has left this in doubt.
    pub(crate) fn has_recent(&self, eviction: &Eviction, period: Duration) -> bool {
        self.state.lock().doubts.get(eviction).is_some_and(|doubt| doubt.since.elapsed() < period)
    }

    /// Whether `key` is going to be evicted again.
    pub(crate) fn covers(&self, key: &StorageKey) -> bool {
        let doubts = &self.state.lock().doubts;
        // Prefixes sort after all keys.
        let mut prefixes = doubts.keys().rev().map_while(|eviction| match eviction {
            Eviction::Prefix(prefix) => Some(prefix),
            Eviction::Key(_) => None,
        });
        prefixes.any(|prefix| key.starts_with(&**prefix))
            || doubts.contains_key(&Eviction::Key(key.clone()))
    }

    /// Returns when an eviction is due.
    pub(crate) async fn wait(&self) {
        loop {
            let added = self.added.notified();
            let next = self.state.lock().by_time.first().map(|(at, _)| *at);
            match next {
                Some(at) if at <= Instant::now() => return,
                Some(at) => drop(timeout_at(at, added).await),
                None => added.await,
            }
        }
    }

    /// Hands what is due to `begin`, unless nothing is. It runs under the lock, so that `close` finds
    /// each eviction either here or in progress. Nothing is due later than `limit` after its write.
    pub(crate) fn take_due<T>(
        &self,
        pause: Duration,
        limit: Duration,
        begin: impl FnOnce(BTreeSet<Eviction>) -> T,
    ) -> Option<T> {
        let (mut state, now, mut due) = (self.state.lock(), Instant::now(), BTreeSet::new());
        while let Some((eviction, doubt)) = state.take_first_due(now) {
            let end = later(doubt.since, limit);
            if doubt.next > end {
                continue;
            }
            if now < doubt.until.min(end) && state.make_room(doubt.since, &mut due) {
                // A clear may have come early, for an earlier write, and must not set the pace.
                let least =
                    if matches!(eviction, Eviction::Prefix(_)) { pause } else { Duration::ZERO };
                let next = later(now, (now - doubt.since).max(least)).min(end);
                state.insert(eviction.clone(), Doubt { next, ..doubt });
            }
            due.insert(eviction);
        }
        (!due.is_empty()).then(|| begin(due))
    }

    /// Takes every doubt, with the time since its write ended, and ignores further ones.
    pub(crate) fn stop(&self) -> Vec<(Eviction, Duration)> {
        let stopped = State { is_stopped: true, ..State::default() };
        let doubts = std::mem::replace(&mut *self.state.lock(), stopped).doubts;
        doubts.into_iter().map(|(eviction, doubt)| (eviction, doubt.since.elapsed())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn old_doubts_give_way_to_a_new_one() {
        let (doubts, second) = (Doubts::default(), Duration::from_secs(1));
        let schedule = Schedule { first: second, last: 3600 * second };
        let due_after = async |seconds: u32| {
            tokio::time::advance(seconds * second).await;
            doubts.take_due(second, Duration::MAX, |due| due).unwrap_or_default()
        };
        doubts.add((0..MOST_DOUBTS).map(|key| Eviction::Key(key.to_string().into())), schedule);
        assert_eq!(due_after(1000).await.len(), MOST_DOUBTS);

        let new = Eviction::Key("new".into());
        doubts.add([new.clone()], schedule);
        for seconds in [1, 1, 2, 4] {
            assert!(due_after(seconds).await.contains(&new));
        }
        assert_eq!(doubts.len(), MOST_DOUBTS);
    }
}
