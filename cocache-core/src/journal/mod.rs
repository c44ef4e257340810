//! Write-behind that survives a crash: updates wait in the shared tier until the source has them.
//!
//! ```text
//! put → append.rs → a stream → background.rs: due?    → turn.rs: lease, read → batch.rs: the sink
//!                                                     → turn.rs: evict, acknowledge
//! ```

mod admission;
mod append;
mod background;
mod batch;
mod builder;
mod counter;
mod dead;
mod experience;
mod flusher;
mod other_fleets;
mod progress;
mod settings;
mod sink;
mod start;
mod stats;
mod stream;
mod turn;

use std::{fmt, sync::Arc};

use cocache_api::{Append, Appended, BoxFuture, Error, ErrorKind, PutError};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

pub use self::{
    builder::JournalBuilder,
    counter::SharedCounter,
    dead::DeadLetter,
    sink::{Batch, CounterSource, Sink, SinkError},
    stats::JournalStats,
};
use self::{flusher::Flusher, stream::Stream};
use crate::{
    AsKey, CoherentCache,
    cache::{Service, Trouble},
    clock::{Backoff, later},
    tasks::Worker,
};

/// Writes updates of type `U` to the source later, and loses none if the process dies.
///
/// When [`put`](Self::put) has returned, the update is in one of a fixed number of streams in the
/// shared tier. Any instance may flush a stream, one at a time: it merges the updates of each key, and
/// gives them to the [`Sink`] as one fenced write of the cache. So the updates of a key stay in order,
/// and with a sink that stores its position each counts exactly once.
///
/// Reads of the cache show an update once it has been flushed. Clones are cheap handles. The page
/// "The journal" of the manual has an example, and says what Redis can still lose.
pub struct Journal<K, V: Send + Sync + 'static, U = V>(Arc<Inner<K, V, U>>);

struct Inner<K, V: Send + Sync + 'static, U> {
    flusher: Arc<Flusher<K, V, U>>,
    worker: Arc<Worker>,
    /// Until it is closed.
    name: Mutex<Option<Name>>,
    closed: OnceCell<Result<(), Error>>,
}

/// A journal's place among those of its cache, which is free again when this is dropped.
struct Name {
    taken: Arc<Mutex<Vec<String>>>,
    own: String,
}

impl Name {
    fn take(taken: &Arc<Mutex<Vec<String>>>, own: &str) -> Option<Self> {
        let mut names = taken.lock();
        names.iter().all(|name| name != own).then(|| {
            names.push(own.to_owned());
            Self { taken: Arc::clone(taken), own: own.to_owned() }
        })
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        self.taken.lock().retain(|name| *name != self.own);
    }
}

impl<K, V: Send + Sync + 'static, U> Drop for Inner<K, V, U> {
    /// The updates stay in the journal. A lease that is held expires.
    fn drop(&mut self) {
        self.worker.stop();
    }
}

impl<K, V, U> Journal<K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    /// Starts to build a journal in which a key's later update replaces its earlier ones.
    pub fn latest(cache: &CoherentCache<K, V>) -> JournalBuilder<K, V, U> {
        JournalBuilder::new(cache, None)
    }

    /// Starts to build a journal in which `merge` folds a key's later update into the earlier.
    pub fn merging(
        cache: &CoherentCache<K, V>,
        merge: impl Fn(&mut U, U) + Send + Sync + 'static,
    ) -> JournalBuilder<K, V, U> {
        let merge = move |earlier: &mut U, later| {
            merge(earlier, later);
            true
        };
        JournalBuilder::new(cache, Some(Box::new(merge)))
    }

    /// Appends an update, in one round trip. While its stream is full, it waits.
    ///
    /// If this future is dropped, the update may or may not be applied.
    ///
    /// # Errors
    ///
    /// If the store does not take it, the stream is still full after `put_timeout`, or the journal is
    /// closed. The error says whether the update may have been applied all the same.
    pub async fn put<Q: AsKey<K> + ?Sized>(&self, key: &Q, update: U) -> Result<(), PutError> {
        let (stream, _) = self.locate(key).map_err(PutError::not_applied)?;
        self.append(stream, self.entry(key, update)).await.map(drop)
    }

    /// Waits until every update that was put before this call, on any instance, is in the sink or is
    /// a dead letter. If a flusher has died, that takes until its lease has expired.
    ///
    /// # Errors
    ///
    /// If the store or the sink keeps failing, or the journal is closed. **The updates stay in the
    /// journal**, so do not put them again.
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.worker.follow_caller();
        self.0.flusher.check_open()?;
        self.flush_all().await
    }

    /// Takes no more updates, flushes for up to the cache's `close_timeout`, and lets go of its
    /// streams. Close the cache afterwards. Every call gives the same result.
    ///
    /// # Errors
    ///
    /// If the flush fails or takes too long. **Nothing is lost**: what is left stays in the journal,
    /// for another instance or the next start.
    pub async fn close(&self) -> Result<(), Error> {
        let Inner { flusher, worker, name, closed } = &*self.0;
        let close = async || {
            flusher.stop_taking();
            worker.follow_caller();
            let patience = flusher.cache.instance().settings.close_timeout;
            let flushed = timeout(patience, self.flush_all()).await;
            worker.stop();
            flusher.release_all().await;
            name.lock().take();
            let cause = "updates are still in the journal after `close_timeout`; none is lost, and another instance or the next start writes them";
            flushed.unwrap_or_else(|_| Err(flusher.error(ErrorKind::Timeout, cause)))
        };
        closed.get_or_init(close).await.clone()
    }

    /// The whole journal as this instance last saw it, and what this instance has done.
    pub fn stats(&self) -> JournalStats {
        self.0.flusher.stats()
    }

    async fn flush_all(&self) -> Result<(), Error> {
        let flusher = &self.0.flusher;
        try_join_all(flusher.streams.iter().map(|stream| flusher.flush(stream))).await.map(drop)
    }

    /// The number of the key's stream, and the key's text.
    fn locate<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<(usize, Arc<str>), Error> {
        let Flusher { cache, streams, .. } = &*self.0.flusher;
        self.0.worker.follow_caller();
        let key = cache.storage_key(key)?;
        let text = cache.instance().keys.bare(&key);
        Ok((stream_number(text, streams.len()), text.into()))
    }

    fn entry<Q: AsKey<K> + ?Sized>(&self, key: &Q, update: U) -> Append<(K, U)> {
        Append::new(Arc::new((key.to_key(), update)), self.0.flusher.settings.version)
    }

    /// The answer is never `Full` or `Invalid`.
    async fn append(&self, stream: usize, entry: Append<(K, U)>) -> Result<Appended, PutError> {
        let (flusher, mut waiting) = (&self.0.flusher, None);
        let (stream, patience) = (&flusher.streams[stream], flusher.settings.put_timeout);
        loop {
            flusher.check_open().map_err(PutError::not_applied)?;
            flusher.admit().await.map_err(PutError::not_applied)?;
            match stream.appender.append(entry.clone()).await? {
                Appended::Full => stream.hurry(),
                Appended::Invalid(error) => return Err(PutError::not_applied(error)),
                appended => return Ok(appended),
            }
            let (deadline, backoff) = waiting
                .get_or_insert_with(|| (later(Instant::now(), patience), Backoff::for_outage()));
            if Instant::now() >= *deadline {
                return Err(PutError::not_applied(self.full_error(stream).await));
            }
            let _ = tokio::time::timeout_at(*deadline, backoff.pause()).await;
        }
    }

    /// Says what fills the stream.
    async fn full_error(&self, stream: &Stream<(K, U)>) -> Error {
        let flusher = &self.0.flusher;
        let state = stream.state().await.unwrap_or_else(|_| stream.last_state());
        let limit = if state.length >= flusher.settings.limits.length {
            "`max_backlog`"
        } else if state.dead_bytes > state.bytes {
            "`max_backlog_bytes`, mostly with dead letters, which you have to replay or discard,"
        } else {
            "`max_backlog_bytes`"
        };
        let cause = format!("the stream {} is still at {limit} after `put_timeout`", stream.name);
        flusher.error(ErrorKind::Refused, cause)
    }
}

/// By 32-bit FNV-1a. Every release has to agree on this, or a key's updates could overtake each other.
fn stream_number(key: &str, streams: usize) -> usize {
    let hash = key
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    hash as usize % streams
}

impl<K, V, U> Service for Inner<K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    fn close(self: Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move { Journal(self).close().await })
    }

    fn trouble(&self) -> Option<Trouble> {
        let Flusher { streams, settings, .. } = &*self.flusher;
        let failing = streams.iter().filter(|_| !self.closed.initialized()).filter_map(|stream| {
            stream.looks.read(|looks| looks.failure.clone().zip(looks.failing_since))
        });
        let (error, since) = failing.min_by_key(|(_, since)| *since)?;
        let cause = format!("it cannot be flushed: {}", stats::without_values(&error));
        Some(Trouble::new(format!("journal {}", settings.name), cause, since))
    }
}

impl<K, V: Send + Sync + 'static, U> Clone for Journal<K, V, U> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V: Send + Sync + 'static, U> fmt::Debug for Journal<K, V, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal")
            .field("name", &self.0.flusher.settings.name)
            .finish_non_exhaustive()
    }
}
