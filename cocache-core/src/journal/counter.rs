//! Counters that every instance reads at once, and that reach the source through a journal.

use std::{fmt, sync::Arc};

use cocache_api::{Appended, Backend, BoxError, Error, Position, PutError};
use futures_util::future::try_join_all;

use super::{
    Batch, CounterSource, DeadLetter, Journal, JournalBuilder, JournalStats, Sink, SinkError,
    other_fleets::OtherFleets,
    sink::Refusals,
    start::{ATTEMPTS, Starter},
};
use crate::{AsKey, CoherentCache};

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

    fn dry_run(
        &self,
        updates: Vec<(K, i64)>,
    ) -> impl Future<Output = Result<Refusals, BoxError>> + Send {
        S::dry_run(&self.0, updates)
    }
}

/// Counters in the shared tier, whose increments reach the source through a [`Journal`].
///
/// A counter that the store lacks is started from the source's total and the journal's later entries,
/// so it is exact even while updates are under way. It lasts for the cache's `ttl`, and is then started
/// again. The cache itself goes on showing the source's totals. Clones are cheap handles.
pub struct SharedCounter<K, V: Send + Sync + 'static = i64> {
    journal: Journal<K, V, i64>,
    starter: Arc<Starter<K, V>>,
    other_fleets: Arc<OtherFleets<K, V>>,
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
        let starter = Starter::new(&journal.0.flusher, Arc::clone(&source));
        let other_fleets = Arc::new(OtherFleets::watch(&journal.0.flusher, source));
        Ok(SharedCounter { journal, starter, other_fleets })
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> SharedCounter<K, V> {
    /// Starts to build the counters for the keys of `cache`.
    pub fn builder(cache: &CoherentCache<K, V>) -> JournalBuilder<K, V, i64, Self> {
        let merge =
            |sum: &mut i64, more| sum.checked_add(more).map(|merged| *sum = merged).is_some();
        JournalBuilder::new(cache, Some(Box::new(merge))).with_counters()
    }

    /// Adds `amount`, which may be negative, and returns the new total. It takes one round trip,
    /// unless the counter has to be started.
    ///
    /// # Errors
    ///
    /// As for [`Journal::put`] and for [`get`](Self::get), or [`TooLarge`](crate::ErrorKind::TooLarge) if
    /// the total would overflow, which changes nothing.
    pub async fn add<Q: AsKey<K> + ?Sized>(&self, key: &Q, amount: i64) -> Result<i64, PutError> {
        let (stream, text) = self.journal.locate(key).map_err(PutError::not_applied)?;
        self.note_read(&text);
        let entry = self.journal.entry(key, amount).adding(Arc::clone(&text), amount);
        for _ in 0..ATTEMPTS {
            match self.journal.append(stream, entry.clone()).await? {
                Appended::Counted(total) => return Ok(total),
                Appended::Cold => {
                    let started = self.starter.start(key.to_key(), stream, &text);
                    started.await.map_err(PutError::not_applied)?;
                }
                _ => return Err(PutError::not_applied(self.starter.overflow())),
            }
        }
        Err(PutError::not_applied(self.starter.keeps_failing()))
    }

    /// The total, with every `add` that has returned on any instance.
    ///
    /// # Errors
    ///
    /// If the store fails, or the counter has to be started and the source fails.
    pub async fn get<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<i64, Error> {
        let (stream, text) = self.journal.locate(key)?;
        self.note_read(&text);
        self.starter.total(key.to_key(), stream, &text).await
    }

    fn note_read(&self, bare_key: &str) {
        self.other_fleets.note_use();
        // No event tells of an increment, so what a load makes from a total cannot be cached.
        self.journal.0.flusher.cache.instance().input.note_bypass(Some(bare_key));
    }

    /// Makes every counter start again from the source, on all instances. Call it when the totals have
    /// changed in another way, as by a statement of your own.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn reload(&self) -> Result<(), Error> {
        let streams = self.journal.0.flusher.streams.iter();
        try_join_all(streams.map(|stream| stream.ask(stream.store.reset_counters())))
            .await
            .map(drop)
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
        self.other_fleets.stop();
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
    /// If the store fails, or the letter is [in doubt](DeadLetter::is_in_doubt).
    pub async fn replay(&self, letter: &DeadLetter<K, i64>) -> Result<bool, Error> {
        self.journal.replay(letter).await
    }

    /// See [`Journal::force_replay`].
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn force_replay(&self, letter: &DeadLetter<K, i64>) -> Result<bool, Error> {
        self.journal.force_replay(letter).await
    }

    /// See [`Journal::discard`].
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn discard(&self, letter: &DeadLetter<K, i64>) -> Result<bool, Error> {
        self.journal.discard(letter).await
    }
}

impl<K, V: Send + Sync + 'static> Clone for SharedCounter<K, V> {
    fn clone(&self) -> Self {
        let (starter, other_fleets) = (Arc::clone(&self.starter), Arc::clone(&self.other_fleets));
        Self { journal: self.journal.clone(), starter, other_fleets }
    }
}

impl<K, V: Send + Sync + 'static> fmt::Debug for SharedCounter<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCounter").field("journal", &self.journal).finish_non_exhaustive()
    }
}
