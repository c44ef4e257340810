//! Closing: finish what is owed to the other instances, and report what could not be.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use cocache_api::{WeakSubscriber, WriteOutcome};
use tokio::{
    sync::{Notify, OnceCell},
    task::JoinHandle,
    time::timeout,
};

use super::{Engine, StorageKey};
use crate::unstoppable::Unstoppable;

/// The evictions that a cache could not deliver before it closed. Other instances may serve the old
/// values of those keys until they expire.
#[derive(Clone, Debug)]
pub struct CloseError {
    cache_name: Arc<str>,
    keys: Vec<StorageKey>,
    needs_clear: bool,
}

impl CloseError {
    /// The storage keys that were not evicted.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.keys.iter().map(|key| &**key)
    }

    /// Whether a clear was pending, so that any key may be stale.
    pub fn needs_clear(&self) -> bool {
        self.needs_clear
    }
}

impl fmt::Display for CloseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clear = if self.needs_clear { " and a clear" } else { "" };
        write!(
            f,
            "cache {:?} closed with {} eviction(s){clear} undelivered",
            self.cache_name,
            self.keys.len()
        )
    }
}

impl std::error::Error for CloseError {}

#[derive(Default)]
pub(super) struct Lifecycle {
    worker: OnceLock<JoinHandle<()>>,
    worker_stopped: AtomicBool,
    changes_in_progress: AtomicUsize,
    progress: Notify,
    closed: OnceCell<Result<(), CloseError>>,
}

impl Lifecycle {
    pub(super) fn adopt(&self, worker: JoinHandle<()>) {
        self.worker.get_or_init(|| worker);
    }

    /// Whether nothing will look at the timer again.
    pub(super) fn has_ended(&self) -> bool {
        self.closed.initialized()
    }

    /// Wakes `close` to look again.
    pub(super) fn progressed(&self) {
        self.progress.notify_waiters();
    }

    async fn wait_until(&self, done: impl Fn() -> bool) {
        loop {
            let progress = self.progress.notified();
            if done() {
                return;
            }
            progress.await;
        }
    }

    fn is_quiet(&self) -> bool {
        self.changes_in_progress.load(SeqCst) == 0
    }
}

/// Counts a change as in progress.
struct InProgress<V>(Arc<Engine<V>>);

impl<V> Drop for InProgress<V> {
    fn drop(&mut self) {
        if self.0.lifecycle.changes_in_progress.fetch_sub(1, SeqCst) == 1 {
            self.0.lifecycle.progressed();
        }
    }
}

impl<V: Send + Sync + 'static> Engine<V> {
    /// Work that finishes even if its caller leaves, and that `close` waits for.
    pub(super) fn unstoppable<F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Unstoppable<'_, F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.lifecycle.changes_in_progress.fetch_add(1, SeqCst);
        let in_progress = InProgress(Arc::clone(self));
        let work = work(Arc::clone(self));
        Unstoppable::new(&self.runtime, async move {
            let _in_progress = in_progress;
            work.await
        })
    }

    /// The outcome of a change that has gone into the retry queue.
    pub(super) fn unfinished(&self) -> WriteOutcome {
        if self.lifecycle.worker_stopped.load(SeqCst) {
            WriteOutcome::Lost
        } else {
            WriteOutcome::Queued
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.local.is_closed()
    }

    pub(crate) fn close(self: &Arc<Self>) -> Unstoppable<'_, Result<(), CloseError>> {
        self.local.close();
        let engine = Arc::clone(self);
        Unstoppable::new(&self.runtime, async move {
            engine.lifecycle.closed.get_or_init(|| engine.wind_down()).await.clone()
        })
    }

    async fn wind_down(self: &Arc<Self>) -> Result<(), CloseError> {
        let lifecycle = &self.lifecycle;
        // In this order, because work moves from the timer to a change, and from there to the queue.
        let idle = || self.delayed.len() == 0 && lifecycle.is_quiet() && self.retries.is_empty();
        let finished =
            timeout(self.settings.close_timeout, lifecycle.wait_until(idle)).await.is_ok();

        lifecycle.worker_stopped.store(true, SeqCst);
        if let Some(worker) = lifecycle.worker.get() {
            worker.abort();
        }
        if !finished {
            // A change makes at most three requests in a row.
            let longest_change = self.settings.store_timeout.saturating_mul(3);
            let _ = timeout(longest_change, lifecycle.wait_until(|| lifecycle.is_quiet())).await;
            if let Some(shared) = &self.shared {
                shared.close_circuits();
            }
            self.evict_due(None).await;
            self.retry().await;
        }

        self.announcer.bus().unregister(&WeakSubscriber::new(self));
        if let Some(shared) = &self.shared {
            shared.close().await;
        }
        let (keys, needs_clear) = self.retries.remains();
        if keys.is_empty() && !needs_clear {
            return Ok(());
        }
        let error = CloseError { cache_name: Arc::clone(&self.name), keys, needs_clear };
        tracing::error!(cache = &*self.name, "{error}");
        Err(error)
    }
}
