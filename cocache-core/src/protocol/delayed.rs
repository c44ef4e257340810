//! Evictions that are due later, all on one timer.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    Engine, StorageKey,
    change::{Author, evictions},
};
use crate::clock::later;

#[derive(Default)]
pub(super) struct DelayedEvictions {
    due: Mutex<BinaryHeap<Reverse<(Instant, StorageKey)>>>,
    sooner: Notify,
}

impl DelayedEvictions {
    pub(super) fn len(&self) -> usize {
        self.due.lock().len()
    }

    fn next(&self) -> Option<Instant> {
        self.due.lock().peek().map(|Reverse((at, _))| *at)
    }
}

impl<V: Send + Sync + 'static> Engine<V> {
    pub(crate) fn evict_after(&self, keys: impl IntoIterator<Item = StorageKey>, delay: Duration) {
        if self.lifecycle.has_ended() {
            return;
        }
        let at = later(Instant::now(), delay);
        let mut due = self.delayed.due.lock();
        if due.peek().is_none_or(|Reverse((next, _))| at < *next) {
            self.delayed.sooner.notify_one();
        }
        due.extend(keys.into_iter().map(|key| Reverse((at, key))));
    }

    pub(super) async fn evict_when_due_forever(self: &Arc<Self>) {
        loop {
            let sooner = self.delayed.sooner.notified();
            match self.delayed.next() {
                Some(at) => drop(timeout_at(at, sooner).await),
                None => sooner.await,
            }
            self.evict_due(Some(Instant::now())).await;
        }
    }

    /// Evicts what is due `by` then, or everything.
    pub(super) async fn evict_due(self: &Arc<Self>, by: Option<Instant>) {
        let change = {
            let mut due = self.delayed.due.lock();
            let mut keys = BTreeSet::new();
            while due.peek().is_some_and(|Reverse((at, _))| by.is_none_or(|by| *at <= by)) {
                keys.extend(due.pop().map(|Reverse((_, key))| key));
            }
            if keys.is_empty() {
                return;
            }
            if due.is_empty() {
                due.shrink_to_fit();
            }
            // Begun under the lock, so that `close` finds the keys either here or in progress.
            self.change(evictions(keys), Author::Timer)
        };
        change.await;
    }
}
