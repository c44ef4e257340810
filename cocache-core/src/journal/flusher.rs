//! What a journal's handle and its background work share: the streams, the sink and the cache.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_api::{BoxError, Error, ErrorKind, JournalEntry, StreamState};
use futures_util::{FutureExt, future::join_all};
use tokio::time::{sleep, timeout};

use super::{
    JournalStats, SinkError, admission,
    settings::{Merge, Settings},
    sink::{DynSink, Fault},
    stats::Tally,
    stream::{Looks, Stream},
};
use crate::{CoherentCache, key::StorageKey};

/// Each stream is looked at this often at least, which adds to the time of a takeover.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// While a `flush` waits for another instance's turn, it asks this often.
const FLUSH_POLL: Duration = Duration::from_millis(20);
/// A `flush` gives up after this many failures in a row.
const FLUSH_ATTEMPTS: u32 = 3;

pub(super) struct Flusher<K, V: Send + Sync + 'static, U> {
    pub(super) cache: CoherentCache<K, V>,
    pub(super) streams: Vec<Stream<(K, U)>>,
    pub(super) sink: Arc<dyn DynSink<K, U>>,
    pub(super) merge: Option<Merge<U>>,
    pub(super) settings: Settings,
    pub(super) tally: Tally,
    /// Set once the store is known to suit the journal.
    admitted: AtomicBool,
    /// It takes no more updates. Its `close` may still be flushing.
    closed: AtomicBool,
    /// Its background work has ended.
    stopped: AtomicBool,
}

impl<K, V, U> Flusher<K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    pub(super) fn new(
        cache: CoherentCache<K, V>,
        streams: Vec<Stream<(K, U)>>,
        sink: Arc<dyn DynSink<K, U>>,
        merge: Option<Merge<U>>,
        settings: Settings,
    ) -> Self {
        Self {
            cache,
            streams,
            sink,
            merge,
            settings,
            tally: Tally::default(),
            admitted: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        }
    }

    /// Checks the store, unless that has been done. It may have been down when the journal started.
    pub(super) async fn admit(&self) -> Result<(), Error> {
        if !self.admitted.load(SeqCst) {
            let checked = Box::pin(admission::check(&self.streams, &self.settings)).await;
            checked.map_err(|error| self.cache.instance().monitor.named(error))?;
            self.admitted.store(true, SeqCst);
        }
        Ok(())
    }

    pub(super) fn is_due(&self, stream: &Stream<(K, U)>, state: &StreamState) -> bool {
        let Settings { batch_size, batch_bytes, flush_interval, limits, .. } = self.settings;
        state.oldest.is_some_and(|(position, age)| {
            age >= flush_interval
                || state.length >= limits.length.min(batch_size as u64)
                || state.bytes >= limits.bytes.min(batch_bytes)
                || position <= *stream.wanted.lock()
        })
    }

    /// The background work does the flushing, so that a caller who leaves cannot strand a lease.
    pub(super) async fn flush(&self, stream: &Stream<(K, U)>) -> Result<(), Error> {
        let (mut seen, mut failures) = (stream.looks.read(|looks| looks.count), 0);
        let mut state = stream.state().await?;
        let target = state.newest;
        while state.oldest.is_some_and(|(oldest, _)| oldest <= target) {
            if self.stopped.load(SeqCst) {
                self.check_open()?;
            }
            stream.hurry();
            if timeout(LONGEST_PAUSE, stream.looks.wait_for(|looks| looks.count > seen))
                .await
                .is_ok()
            {
                let Looks { count, failure, .. } = stream.looks.read(Looks::clone);
                seen = count;
                failures = if failure.is_some() { failures + 1 } else { 0 };
                if let Some(error) = failure.filter(|_| failures >= FLUSH_ATTEMPTS) {
                    return Err(error);
                }
            }
            let before = std::mem::replace(&mut state, stream.state().await?);
            if state.length >= before.length {
                sleep(FLUSH_POLL).await;
            }
        }
        Ok(())
    }

    /// The key of the entry's row in the cache, or why the entry can never be written.
    pub(super) fn key_of(&self, entry: &JournalEntry<(K, U)>) -> Result<StorageKey, Error> {
        self.cache.storage_key(&entry.update.as_ref().map_err(Error::clone)?.0)
    }

    pub(super) async fn call_sink<T>(
        &self,
        call: impl Future<Output = Result<T, SinkError>>,
    ) -> Result<T, SinkError> {
        match timeout(self.settings.sink_timeout, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(SinkError::unavailable("the sink panicked")),
            Err(_) => Err(SinkError {
                fault: Fault::Slow,
                cause: "the sink took longer than `sink_timeout`".into(),
            }),
        }
    }

    pub(super) fn sink_failed(&self, error: SinkError) -> Error {
        self.error(ErrorKind::Source, error.cause)
    }

    /// All streams share one task, so a panic in the user's codec or key must stay with its own.
    pub(super) async fn catching_panics<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let cause = "the journal's codec, or its key's or update's own code, panicked";
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        outcome.unwrap_or_else(|_| Err(self.error(ErrorKind::Unavailable, cause)))
    }

    pub(super) fn stop_taking(&self) {
        self.closed.store(true, SeqCst);
    }

    pub(super) fn check_open(&self) -> Result<(), Error> {
        if self.closed.load(SeqCst) {
            return Err(self.error(ErrorKind::Closed, "the journal is closed"));
        }
        Ok(())
    }

    /// Once the background work has ended: gives up the leases, and ends the flushes that wait.
    pub(super) async fn release_all(&self) {
        self.stopped.store(true, SeqCst);
        join_all(self.streams.iter().map(Stream::release)).await;
    }

    pub(super) fn error(&self, kind: ErrorKind, cause: impl Into<BoxError>) -> Error {
        self.cache.instance().monitor.error(kind, cause)
    }

    pub(super) fn stats(&self) -> JournalStats {
        self.tally.stats(&self.streams)
    }
}
