//! Counters that every instance reads at once, and that reach the source through a journal.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use cocache_api::{
    Appended, Backend, BoxError, BoxFuture, CounterStart, CounterState, Error, ErrorKind, Position,
    PutError,
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Batch, DeadLetter, Journal, JournalBuilder, JournalStats, Sink, SinkError, stream::Stream,
};
use crate::{AsKey, CoherentCache};

/// How often the source is read for one start, and a counter started for one `add`, before giving up.
const ATTEMPTS: usize = 20;

/// The [`Sink`] of a [`SharedCounter`], which also gives the totals. It has to store its position.
pub trait CounterSource<K>: Sink<K, i64> {
    /// The total of `key`, or 0, and the stored position of `stream`, or [`Position::START`].
    ///
    /// **Read both from one snapshot of the primary**, as one `SELECT` does.
    fn total(
        &self,
        key: &K,
        stream: &str,
    ) -> impl Future<Output = Result<(i64, Position), BoxError>> + Send;
}

/// Stops the flushing to a source that stores no position, since a total could then count an
/// increment twice.
struct WithPosition<S>(Arc<S>);

impl<K, S: Sink<K, i64>> Sink<K, i64> for WithPosition<S> {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        let stored = self.0.position(stream).await?;
        Ok(Some(
            stored.ok_or("a counter's source has to store its position, and has given `None`")?,
        ))
    }

    fn write(&self, batch: Batch<K, i64>) -> impl Future<Output = Result<(), SinkError>> + Send {
        S::write(&self.0, batch)
    }
}

type Totals<K> =
    dyn Fn(K, String) -> BoxFuture<'static, Result<(i64, Position), BoxError>> + Send + Sync;

/// Counters in the shared tier, whose increments reach the source through a [`Journal`].
///
/// A counter that the store lacks is started from the source's total and the journal's later entries,
/// so it is exact even while updates are under way. It lasts for the cache's `ttl`, and is then started
/// again. The cache itself goes on showing the source's totals. Clones are cheap handles.
pub struct SharedCounter<K, V: Send + Sync + 'static = i64> {
    journal: Journal<K, V, i64>,
    totals: Arc<Totals<K>>,
    starts: Arc<Starts>,
}

/// A lock for each counter that is being started, so that its callers read the source once.
type Starts = Mutex<HashMap<Arc<str>, Arc<tokio::sync::Mutex<()>>>>;

/// One caller's share in such a lock. The last to go removes it.
struct Starting<'a> {
    starts: &'a Starts,
    key: &'a str,
    lock: Option<Arc<tokio::sync::Mutex<()>>>,
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let mut starts = self.starts.lock();
        self.lock = None;
        if starts.get(self.key).is_some_and(|lock| Arc::strong_count(lock) == 1) {
            starts.remove(self.key);
        }
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static>
    JournalBuilder<K, V, i64, SharedCounter<K, V>>
{
    /// Starts to count, and to flush to `source`.
    ///
    /// # Errors
    ///
    /// As for the `start` of a [`Journal`].
    pub async fn start(
        self,
        backend: &(impl Backend<(K, i64)> + ?Sized),
        source: impl CounterSource<K>,
    ) -> Result<SharedCounter<K, V>, Error> {
        let source = Arc::new(source);
        let journal =
            self.start_journal(backend, Arc::new(WithPosition(Arc::clone(&source)))).await?;
        let totals: Arc<Totals<K>> = Arc::new(move |key, stream| {
            let source = Arc::clone(&source);
            Box::pin(async move { source.total(&key, &stream).await })
        });
        Ok(SharedCounter { journal, totals, starts: Arc::default() })
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> SharedCounter<K, V> {
    /// Starts to build the counters for the keys of `cache`.
    pub fn builder(cache: &CoherentCache<K, V>) -> JournalBuilder<K, V, i64, Self> {
        let merge =
            |sum: &mut i64, more| sum.checked_add(more).map(|merged| *sum = merged).is_some();
        JournalBuilder::new(cache, Some(Box::new(merge)))
    }

    /// Adds `amount`, which may be negative, and returns the new total. It takes one round trip,
    /// unless the counter has to be started.
    ///
    /// # Errors
    ///
    /// As for [`Journal::put`] and for [`get`](Self::get), or [`TooLarge`](ErrorKind::TooLarge) if
    /// the total would overflow, which changes nothing.
    pub async fn add<Q: AsKey<K> + ?Sized>(&self, key: &Q, amount: i64) -> Result<i64, PutError> {
        let (stream, text) = self.journal.locate(key).map_err(PutError::not_applied)?;
        let entry = self.journal.entry(key, amount).adding(Arc::clone(&text), amount);
        for _ in 0..ATTEMPTS {
            match self.journal.append(stream, entry.clone()).await? {
                Appended::Counted(total) => return Ok(total),
                Appended::Cold => drop(
                    Box::pin(self.start(key, stream, &text))
                        .await
                        .map_err(PutError::not_applied)?,
                ),
                _ => {
                    return Err(PutError::not_applied(
                        self.error(ErrorKind::TooLarge, "the counter would overflow"),
                    ));
                }
            }
        }
        Err(PutError::not_applied(self.keeps_failing()))
    }

    /// The total, with every `add` that has returned on any instance.
    ///
    /// # Errors
    ///
    /// If the store fails, or the counter has to be started and the source fails.
    pub async fn get<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<i64, Error> {
        let (number, text) = self.journal.locate(key)?;
        let stream = self.stream(number);
        match stream.ask(stream.store.counter(Arc::clone(&text))).await? {
            CounterState::Total(total) => Ok(total),
            _ => Box::pin(self.start(key, number, &text)).await,
        }
    }

    /// See [`Journal::flush`].
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn flush(&self) -> Result<(), Error> {
        self.journal.flush().await
    }

    /// See [`Journal::close`].
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn close(&self) -> Result<(), Error> {
        self.journal.close().await
    }

    /// See [`Journal::stats`].
    pub fn stats(&self) -> JournalStats {
        self.journal.stats()
    }

    /// See [`Journal::dead_letters`]. A total leaves a dead increment out.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn dead_letters(
        &self,
        after: Option<&DeadLetter<K, i64>>,
        limit: usize,
    ) -> Result<Vec<DeadLetter<K, i64>>, Error> {
        self.journal.dead_letters(after, limit).await
    }

    /// See [`Journal::replay`].
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn replay(&self, letter: &DeadLetter<K, i64>) -> Result<bool, Error> {
        self.journal.replay(letter).await
    }

    /// See [`Journal::discard`].
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn discard(&self, letter: &DeadLetter<K, i64>) -> Result<bool, Error> {
        self.journal.discard(letter).await
    }

    async fn start<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        stream: usize,
        text: &Arc<str>,
    ) -> Result<i64, Error> {
        let lock = Arc::clone(self.starts.lock().entry(Arc::clone(text)).or_default());
        let starting = Starting { starts: &self.starts, key: text, lock: Some(lock) };
        let _turn = futures_util::future::OptionFuture::from(
            starting.lock.as_ref().map(|lock| lock.lock()),
        )
        .await;

        let stream = self.stream(stream);
        let (mut state, mut generation) =
            (stream.ask(stream.store.counter(Arc::clone(text))).await?, 0);
        let mut reads = 0..ATTEMPTS;
        loop {
            let (total, position) = match state {
                CounterState::Total(total) => return Ok(total),
                CounterState::Partial(total, position) => (total, position),
                _ if reads.next().is_none() => return Err(self.keeps_failing()),
                // This read begins after that acknowledgement. So a source that is still behind it
                // has lost those entries for good, as one that was restored from a backup has.
                CounterState::Trimmed(trimmed) => {
                    let (total, position) = self.read_source(key, stream).await?;
                    (total, position.max(trimmed))
                }
                CounterState::Cold(current) => {
                    generation = current;
                    self.read_source(key, stream).await?
                }
                _ => return Err(self.keeps_failing()),
            };
            let start = CounterStart::new(generation, total, position, self.ttl());
            state = stream.ask(stream.store.start_counter(Arc::clone(text), start)).await?;
        }
    }

    async fn read_source<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        stream: &Stream<(K, i64)>,
    ) -> Result<(i64, Position), Error> {
        let read = timeout(
            self.journal.0.flusher.settings.sink_timeout,
            (self.totals)(key.to_key(), stream.name.clone()),
        );
        let read = read.await.map_err(|_| {
            self.error(ErrorKind::Timeout, "the source took longer than `sink_timeout`")
        })?;
        read.map_err(|cause| self.error(ErrorKind::Source, cause))
    }

    fn stream(&self, number: usize) -> &Stream<(K, i64)> {
        &self.journal.0.flusher.streams[number]
    }

    fn ttl(&self) -> Duration {
        self.journal.0.flusher.cache.instance().settings.ttl
    }

    fn keeps_failing(&self) -> Error {
        self.error(
            ErrorKind::Unavailable,
            "the counter could not be started, because its stream kept changing",
        )
    }

    fn error(&self, kind: ErrorKind, cause: impl Into<BoxError>) -> Error {
        self.journal.0.flusher.error(kind, cause)
    }
}

impl<K, V: Send + Sync + 'static> Clone for SharedCounter<K, V> {
    fn clone(&self) -> Self {
        Self {
            journal: self.journal.clone(),
            totals: Arc::clone(&self.totals),
            starts: Arc::clone(&self.starts),
        }
    }
}

impl<K, V: Send + Sync + 'static> fmt::Debug for SharedCounter<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCounter").field("journal", &self.journal).finish_non_exhaustive()
    }
}
