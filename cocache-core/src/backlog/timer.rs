//! Evictions that are due later, all on one timer.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::Eviction;
use crate::clock::later;

#[derive(Default)]
pub(crate) struct Timer {
    due: Mutex<BinaryHeap<Reverse<(Instant, Eviction)>>>,
    /// Signalled when a key is due before all the others.
    sooner: Notify,
    stopped: AtomicBool,
}

impl Timer {
    pub(crate) fn len(&self) -> usize {
        self.due.lock().len()
    }

    pub(crate) fn add(&self, keys: impl IntoIterator<Item = Eviction>, delay: Duration) {
        if self.stopped.load(SeqCst) {
            return;
        }
        let at = later(Instant::now(), delay);
        let mut due = self.due.lock();
        if due.peek().is_none_or(|Reverse((next, _))| at < *next) {
            self.sooner.notify_one();
        }
        due.extend(keys.into_iter().map(|key| Reverse((at, key))));
    }

    /// Makes it ignore further keys, since nothing would ever take them out.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
    }

    /// Returns when a key may be due.
    pub(crate) async fn wait(&self) {
        let sooner = self.sooner.notified();
        let next = self.due.lock().peek().map(|Reverse((at, _))| *at);
        match next {
            Some(at) => drop(timeout_at(at, sooner).await),
            None => sooner.await,
        }
    }

    /// Hands the keys that are due `by` then, or all keys, to `begin`, unless there are none.
    ///
    /// `begin` runs under the lock, so that `close` finds the keys either here or in progress.
    pub(crate) fn take_due<T>(
        &self,
        by: Option<Instant>,
        begin: impl FnOnce(BTreeSet<Eviction>) -> T,
    ) -> Option<T> {
        let mut due = self.due.lock();
        let mut keys = BTreeSet::new();
        while due.peek().is_some_and(|Reverse((at, _))| by.is_none_or(|by| *at <= by)) {
            keys.extend(due.pop().map(|Reverse((_, key))| key));
        }
        if due.is_empty() {
            due.shrink_to_fit();
        }
        (!keys.is_empty()).then(|| begin(keys))
    }
}
