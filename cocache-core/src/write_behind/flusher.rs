//! Moves pending updates to the sink, one fenced batch at a time.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{BoxError, BoxFuture, Error, ErrorKind};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedMutexGuard},
    time::{Instant, timeout, timeout_at},
};

use super::{
    Rejected, Unwritten,
    pending::{Merge, Pending, Serial},
};
use crate::{
    CoherentCache,
    cache::{Service, Trouble},
    clock::{Backoff, later},
    key::StorageKey,
    tasks::{Unstoppable, Worker},
};

type Sink<K, U> =
    Box<dyn Fn(Vec<(K, U)>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// Reads an update as a value.
pub(super) type Peek<U, V> = fn(&U) -> Arc<V>;

/// The right to write the next batch, with the most that it may hold. Batches that overlapped
/// could reach the source out of order.
type Turn = OwnedMutexGuard<usize>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) capacity: usize,
    pub(super) batch_size: usize,
    pub(super) flush_interval: Duration,
    pub(super) sink_timeout: Duration,
    pub(super) attempts: u32,
}

struct State<K, U> {
    pending: Pending<K, U>,
    closed: bool,
    /// How often a flush has given up, and why the last one did.
    given_up: Option<(u64, Error)>,
}

impl<K, U> State<K, U> {
    fn times_given_up(&self) -> u64 {
        self.given_up.as_ref().map_or(0, |(times, _)| *times)
    }
}

pub(super) struct Flusher<K, V: Send + Sync + 'static, U> {
    pub(super) cache: CoherentCache<K, V>,
    sink: Sink<K, U>,
    peek: Option<Peek<U, V>>,
    limits: Limits,
    state: Mutex<State<K, U>>,
    turn: Arc<tokio::sync::Mutex<usize>>,
    work: Notify,
    room: Notify,
    /// When the first of the failed batches in a row was tried in the background.
    failing_since: Mutex<Option<SystemTime>>,
    worker: Arc<Worker>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static>
    Flusher<K, V, U>
{
    pub(super) fn start(
        cache: CoherentCache<K, V>,
        merge: Merge<U>,
        peek: Option<Peek<U, V>>,
        limits: Limits,
        sink: Sink<K, U>,
    ) -> Arc<Self> {
        let state =
            Mutex::new(State { pending: Pending::new(merge), closed: false, given_up: None });
        let turn = Arc::new(tokio::sync::Mutex::new(limits.batch_size));
        let flusher = Arc::new(Self {
            worker: Worker::new(Arc::clone(&cache.instance().monitor)),
            cache,
            sink,
            peek,
            limits,
            state,
            turn,
            work: Notify::new(),
            room: Notify::new(),
            failing_since: Mutex::new(None),
        });
        let runtime = flusher.cache.instance().tasks.runtime();
        flusher.worker.start(runtime, &flusher, Self::write_until_closed);
        flusher
    }

    pub(super) fn pending(&self) -> usize {
        self.state.lock().pending.len()
    }

    pub(super) fn unwritten_value(&self, key: &str) -> Option<Arc<V>> {
        self.state.lock().pending.newest(key).map(self.peek?)
    }

    pub(super) fn shows_unwritten(&self) -> bool {
        self.peek.is_some()
    }

    pub(super) async fn put(
        &self,
        storage_key: StorageKey,
        key: K,
        update: U,
    ) -> Result<(), Rejected<U>> {
        self.worker.follow_caller();
        loop {
            let room = self.room.notified();
            {
                let mut state = self.state.lock();
                if state.closed {
                    let closed = self
                        .cache
                        .instance()
                        .monitor
                        .error(ErrorKind::Closed, "the write-behind queue is closed");
                    return Err(Rejected::new(closed, update));
                }
                if state.pending.len() < self.limits.capacity
                    || state.pending.is_queued(&storage_key)
                {
                    state.pending.push(storage_key, key, update);
                    if state.pending.queued() == 1 || self.is_ripe(&state.pending) {
                        self.work.notify_one();
                    }
                    return Ok(());
                }
            }
            room.await;
        }
    }

    pub(super) async fn flush(self: &Arc<Self>) -> Result<(), Unwritten<K, U>> {
        let (serial, times_given_up) = {
            let state = self.state.lock();
            (state.pending.serial, state.times_given_up())
        };
        let (mut failures, mut backoff) = (0, Backoff::for_outage());
        let mut turn = Arc::clone(&self.turn).lock_owned().await;
        while self.state.lock().pending.has_up_to(serial) {
            let written;
            // Its own updates only: newer ones that get through would put off giving up for ever.
            (turn, written) = self.write_batch(turn, serial).await;
            let Err(cause) = written else {
                (failures, backoff) = (0, Backoff::for_outage());
                continue;
            };
            failures += 1;
            if failures >= self.limits.attempts {
                // Taken and returned with no await in between, so a cancelled flush loses nothing.
                let mut state = self.state.lock();
                state.given_up = Some((state.times_given_up() + 1, cause.clone()));
                self.room.notify_waiters();
                return Err(Unwritten::new(cause, state.pending.take_up_to(serial)));
            }
            backoff.pause().await;
        }
        // A flush that went before this one may have taken updates that this one was to write.
        match &self.state.lock().given_up {
            Some((times, cause)) if *times != times_given_up => {
                Err(Unwritten::taken(cause.clone()))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn close(self: &Arc<Self>) -> Result<(), Unwritten<K, U>> {
        self.state.lock().closed = true;
        self.work.notify_one();
        self.room.notify_waiters();
        self.flush().await
    }

    fn is_ripe(&self, pending: &Pending<K, U>) -> bool {
        pending.queued() >= self.limits.batch_size.min(self.limits.capacity)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    async fn write_until_closed(self: Arc<Self>) {
        let mut backoff = Backoff::for_outage();
        while self.wait_for_batch().await {
            let turn = Arc::clone(&self.turn).lock_owned().await;
            if self.write_batch(turn, Serial::MAX).await.1.is_ok() {
                *self.failing_since.lock() = None;
                backoff = Backoff::for_outage();
            } else {
                self.failing_since.lock().get_or_insert_with(SystemTime::now);
                backoff.pause().await;
            }
        }
        self.worker.stop();
    }

    /// Returns `false` once the queue is closed.
    async fn wait_for_batch(&self) -> bool {
        loop {
            let due = {
                let state = self.state.lock();
                let due = state
                    .pending
                    .next_since()
                    .map(|since| later(since, self.limits.flush_interval));
                if state.closed
                    || self.is_ripe(&state.pending)
                    || due.is_some_and(|due| due <= Instant::now())
                {
                    return !state.closed;
                }
                due
            };
            match due {
                Some(due) => drop(timeout_at(due, self.work.notified()).await),
                None => self.work.notified().await,
            }
        }
    }

    fn write_batch(
        self: &Arc<Self>,
        mut turn: Turn,
        up_to: Serial,
    ) -> Unstoppable<'_, (Turn, Result<(), Error>)> {
        let this = Arc::clone(self);
        self.cache.instance().tasks.unstoppable(async move {
            let (keys, batch) = this.state.lock().pending.begin_batch(*turn, up_to);
            let size = batch.len();
            if size == 0 {
                return (turn, Ok(()));
            }
            let written = this.write_fenced(keys, batch).await;
            if let Err(error) = &written {
                // Halving sets an update that the sink always refuses apart from the others.
                *turn = size.div_ceil(2);
                this.state.lock().pending.batch_failed();
                this.cache.instance().monitor.sink_failed(error.kind(), size);
                this.work.notify_one();
            } else {
                *turn = turn.saturating_mul(2).min(this.limits.batch_size);
                this.state.lock().pending.batch_written();
            }
            this.room.notify_waiters();
            (turn, written)
        })
    }

    async fn write_fenced(&self, keys: Vec<StorageKey>, batch: Vec<(K, U)>) -> Result<(), Error> {
        let (instance, limit) = (self.cache.instance(), self.limits.sink_timeout);
        let guard = self.cache.fence_keys(keys).await;
        let sink = AssertUnwindSafe(async { (self.sink)(batch).await }).catch_unwind();
        let write = async {
            match timeout(limit, sink).await {
                Ok(Ok(written)) => {
                    written.map_err(|cause| instance.monitor.error(ErrorKind::Source, cause))
                }
                Ok(Err(_)) => Err(instance.monitor.error(ErrorKind::Source, "the sink panicked")),
                Err(_) => Err(instance.monitor.error(
                    ErrorKind::Timeout,
                    format!("the sink took longer than `sink_timeout` ({limit:?})"),
                )),
            }
        };
        guard.around(write, |()| None).await
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static> Service
    for Flusher<K, V, U>
{
    fn close(self: Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            Self::close(&self).await.map_err(|lost| {
                self.cache.instance().monitor.error(lost.cause().kind(), lost.to_string())
            })
        })
    }

    fn trouble(&self) -> Option<Trouble> {
        let part = format!("write-behind queue {}", self.cache.instance().monitor.name());
        let since = *self.failing_since.lock();
        Some(Trouble::new(part, "its sink fails", since.filter(|_| self.pending() > 0)?))
    }
}
