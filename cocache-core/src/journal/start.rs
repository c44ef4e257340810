//! Starts a counter that the store lacks: from the source's total, and its increments that still wait.
//!
//! A cold counter takes no increment. So its waiting ones are read first, and then the total with the
//! sink's position, which says how many of them are in it. That holds however long the source takes, and
//! whatever is flushed meanwhile. The ticket shows at the end that the counter was cold throughout.

use std::{collections::HashMap, sync::Arc};

use cocache_api::{BoxError, BoxFuture, CounterState, Error, ErrorKind, Increment, Position};
use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{CounterSource, flusher::Flusher, progress::Progress, stream::Stream};

/// How often a start is tried, and a counter started for one `add`, before giving up.
pub(super) const ATTEMPTS: usize = 20;

type Totals<K> =
    dyn Fn(K, String) -> BoxFuture<'static, Result<(i64, Position), BoxError>> + Send + Sync;
type Start = Shared<BoxFuture<'static, Result<(), Error>>>;

pub(super) struct Starter<K, V: Send + Sync + 'static> {
    flusher: Arc<Flusher<K, V, i64>>,
    totals: Box<Totals<K>>,
    /// By the key's text, so that a counter's callers share one read of the source, and its failure.
    running: Mutex<HashMap<Arc<str>, Start>>,
}

/// Takes a start off the list when it ends, in whatever way.
struct Running<K, V: Send + Sync + 'static>(Arc<Starter<K, V>>, Arc<str>);

impl<K, V: Send + Sync + 'static> Drop for Running<K, V> {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> Starter<K, V> {
    pub(super) fn new(
        flusher: &Arc<Flusher<K, V, i64>>,
        source: Arc<impl CounterSource<K>>,
    ) -> Arc<Self> {
        let totals: Box<Totals<K>> = Box::new(move |key, stream| {
            let source = Arc::clone(&source);
            Box::pin(async move { source.total(&key, &stream).await })
        });
        Arc::new(Self { flusher: Arc::clone(flusher), totals, running: Mutex::default() })
    }

    /// The counter's total, after a start if it needs one.
    pub(super) async fn total(
        self: &Arc<Self>,
        key: K,
        stream: usize,
        text: &Arc<str>,
    ) -> Result<i64, Error> {
        self.flusher.admit().await?;
        for _ in 0..ATTEMPTS {
            // Asked again after a start, which may have ended before an `add` that this call follows.
            if let CounterState::Total(total) = self.state(stream, text).await? {
                return Ok(total);
            }
            self.start(key.clone(), stream, text).await?;
        }
        Err(self.keeps_failing())
    }

    /// Tries once to start the counter. The work goes on if the caller leaves.
    pub(super) fn start(self: &Arc<Self>, key: K, stream: usize, text: &Arc<str>) -> Start {
        let mut running = self.running.lock();
        if let Some(start) = running.get(text) {
            return start.clone();
        }
        let (done, result) = tokio::sync::oneshot::channel();
        let interrupted = |_| Err(Error::unavailable("the start of the counter was interrupted"));
        let start = result.map(move |result| result.unwrap_or_else(interrupted)).boxed().shared();
        running.insert(Arc::clone(text), start.clone());
        // A runtime that has ended drops the task at once, which takes this lock.
        drop(running);
        let running = Running(Arc::clone(self), Arc::clone(text));
        self.flusher.cache.instance().tasks.runtime().spawn(async move {
            let result = running.0.run(key, stream, &running.1).await;
            drop(running);
            let _ = done.send(result);
        });
        start
    }

    async fn state(&self, stream: usize, text: &Arc<str>) -> Result<CounterState, Error> {
        let stream = &self.flusher.streams[stream];
        let ticket_ttl = self.flusher.settings.sink_timeout.saturating_mul(2);
        stream.ask(stream.store.counter(Arc::clone(text), ticket_ttl)).await
    }

    async fn run(&self, key: K, number: usize, text: &Arc<str>) -> Result<(), Error> {
        let CounterState::Cold { ticket, may_have_increments } = self.state(number, text).await?
        else {
            return Ok(());
        };
        let stream = &self.flusher.streams[number];
        let mut waiting = Vec::new();
        if may_have_increments {
            waiting = stream.ask(stream.store.increments(Arc::clone(text))).await?;
        }
        let total = self.add_to_source(&key, stream, &waiting).await?;
        let ttl = self.flusher.cache.instance().settings.ttl;
        stream.ask(stream.store.start_counter(Arc::clone(text), ticket, total, ttl)).await.map(drop)
    }

    /// The source's total, plus those of the `waiting` increments that it lacks.
    ///
    /// One read gives the position of one epoch. Epochs are flushed in order, so if the sink has not
    /// passed all increments of the first, it has none of a later one.
    async fn add_to_source(
        &self,
        key: &K,
        stream: &Stream<(K, i64)>,
        mut waiting: &[Increment],
    ) -> Result<i64, Error> {
        loop {
            let first = waiting.first().map(|increment| increment.epoch);
            let name = first.map_or_else(|| stream.name.clone(), |epoch| stream.name_in(epoch));
            let (total, stored) = self.read_source(key, name).await?;
            let position = first.map_or(stored, |it| Progress::from_stored(it, stored).position);
            let in_first = waiting.partition_point(|increment| Some(increment.epoch) == first);
            let passed = waiting[..in_first].partition_point(|it| it.position <= position);
            waiting = &waiting[passed..];
            if passed < in_first || waiting.is_empty() {
                let sum =
                    waiting.iter().map(|increment| i128::from(increment.amount)).sum::<i128>();
                return i64::try_from(i128::from(total) + sum).map_err(|_| self.overflow());
            }
        }
    }

    async fn read_source(&self, key: &K, name: String) -> Result<(i64, Position), Error> {
        let flusher = &self.flusher;
        let read = timeout(flusher.settings.sink_timeout, (self.totals)(key.clone(), name)).await;
        let read = read.map_err(|_| {
            flusher.error(ErrorKind::Timeout, "the source took longer than `sink_timeout`")
        })?;
        read.map_err(|cause| flusher.error(ErrorKind::Source, cause))
    }

    pub(super) fn overflow(&self) -> Error {
        self.flusher.error(ErrorKind::TooLarge, "the counter would overflow")
    }

    pub(super) fn keeps_failing(&self) -> Error {
        let cause = "the counter could not be started, because its stream kept changing";
        self.flusher.error(ErrorKind::Unavailable, cause)
    }
}
