//! One instance's turn at one stream: under a lease, batch after batch until nothing is due.
//!
//! The lease only keeps flushers from wasting work. What makes each update count once is that the sink
//! takes a batch only at the position where it begins.
//!
//! An entry leaves the stream last: after the sink has passed it, and its key has been evicted. So
//! wherever a flusher dies, the next finds the entry, and does what is left.

use std::{cmp::Ordering, collections::BTreeSet};

use cocache_api::{
    Epoch, Error, ErrorKind, Flushed, JournalEntry, Position, ReadLimits, StreamState, Token,
    WriteOutcome,
};
use futures_util::future::OptionFuture;
use tokio::time::sleep;

use super::{
    batch::{BatchWriter, Skips},
    flusher::Flusher,
    progress::Progress,
    sink::Fault,
    stream::Stream,
};
use crate::WriteGuard;

/// For a dead letter whose flusher died before it could say why.
const NO_REASON: &str = "the sink refused it, or it could not be read";
const FOREIGN_POSITION: &str = "the sink's position is from another Redis or namespace, so it is \
    not known whether this update was written";
const LOST_SKIPS: &str = "a failover has lost whether it was written or refused";

pub(super) struct Turn<'a, K, V: Send + Sync + 'static, U> {
    flusher: &'a Flusher<K, V, U>,
    stream: &'a Stream<(K, U)>,
}

impl<'a, K, V, U> Turn<'a, K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    /// Returns whether it had the lease throughout.
    pub(super) async fn take(
        flusher: &'a Flusher<K, V, U>,
        stream: &'a Stream<(K, U)>,
    ) -> Result<bool, Error> {
        // A request that failed may have been granted, so its token is used again.
        let token = *stream
            .lease
            .lock()
            .get_or_insert_with(|| flusher.cache.instance().expiry.entropy.token());
        if !stream.ask(stream.store.lease(token, flusher.settings.lease_ttl)).await? {
            return Ok(false);
        }
        let turn = Self { flusher, stream };
        let outcome = tokio::select! {
            biased;
            () = turn.keep_lease(token) => Ok(false),
            flushed = flusher.catching_panics(turn.flush()) => flushed.map(|()| true),
        };
        stream.release().await;
        outcome
    }

    /// Returns when another flusher has the lease.
    async fn keep_lease(&self, token: Token) {
        let ttl = self.flusher.settings.lease_ttl;
        loop {
            sleep(ttl / 3).await;
            if let Ok(false) = self.stream.ask(self.stream.store.lease(token, ttl)).await {
                return;
            }
        }
    }

    async fn flush(&self) -> Result<(), Error> {
        let Self { flusher, stream } = *self;
        // Where the sink is, once it has been asked. One that stores no position is nowhere.
        let mut reached: Option<(Epoch, Option<Progress>)> = None;
        loop {
            let state = stream.state().await?;
            let Some(epoch) = state.oldest_epoch.filter(|_| flusher.is_due(stream, &state)) else {
                return Ok(());
            };
            let stored = match reached {
                Some((known, stored)) if known == epoch => stored,
                _ => self.ask_position(epoch, &state).await?,
            };
            let mut entries = self.read(epoch).await?;
            // A replica may have answered, which still has entries that were acknowledged.
            entries.retain(|entry| state.oldest.is_none_or(|(oldest, _)| entry.position >= oldest));
            if entries.is_empty() {
                return Err(Error::unavailable("the stream has changed under its flusher"));
            }
            let from = stored.unwrap_or_else(|| Progress::from_stored(epoch, Position::START));
            let passed = entries.partition_point(|entry| entry.position <= from.position);
            reached = Some(if passed > 0 {
                self.finish_earlier_batch(from, &entries[..passed]).await?;
                (epoch, stored)
            } else {
                let to = self.write_batch(from, stored.is_some(), &entries).await?;
                (epoch, stored.map(|_| from.advance(to)))
            });
        }
    }

    /// Writes as many of `entries` as one batch can take. Returns the sink's new position.
    async fn write_batch(
        &self,
        from: Progress,
        sink_has_position: bool,
        entries: &[JournalEntry<(K, U)>],
    ) -> Result<Position, Error> {
        let Self { flusher, stream } = *self;
        let has_failed_with = |fault| stream.experience.lock().last_fault == Some(fault);
        let batch = BatchWriter::new(flusher, stream, from, entries);
        // A fence for every try at a failing sink would keep the hottest rows out of the cache.
        let guard =
            (!has_failed_with(Fault::Unavailable)).then(|| flusher.cache.fence_keys(batch.keys()));
        let guard = OptionFuture::from(guard).await;
        let written = batch.write().await;

        // A guard that is dropped leaves its fences standing. That is for a commit which is likely to
        // be on its way, or which the next turn could not notice by the sink's position.
        let is_open = written.is_err() && (has_failed_with(Fault::Slow) || !sink_has_position);
        let finished = OptionFuture::from(guard.filter(|_| !is_open).map(WriteGuard::finish)).await;
        let (to, skips) = written?;
        let entries = &entries[..entries.partition_point(|entry| entry.position <= to)];
        if finished != Some(WriteOutcome::Applied) {
            self.evict(entries).await?;
        }
        self.acknowledge(from.epoch, entries, skips, false).await.map(|()| to)
    }

    /// `state` has to be from before this call.
    async fn ask_position(
        &self,
        epoch: Epoch,
        state: &StreamState,
    ) -> Result<Option<Progress>, Error> {
        let Self { flusher, stream } = *self;
        let name = stream.name_in(epoch);
        let stored = flusher.call_sink(async { Ok(flusher.sink.position(&name).await?) }).await;
        let stored = stored.map_err(|error| flusher.sink_failed(error))?;
        let stored = stored.map(|stored| Progress::from_stored(epoch, stored));
        if state.acknowledged.epoch() == epoch.number
            && stored.is_some_and(|stored| stored.position < state.acknowledged)
        {
            flusher.tally.went_back(&flusher.settings.name);
            stream.ask(stream.store.reset_counters()).await?;
        }
        Ok(stored)
    }

    /// The first entries, up to one that only a newer release may flush. It fails if that is the first.
    async fn read(&self, epoch: Epoch) -> Result<Vec<JournalEntry<(K, U)>>, Error> {
        let window = self.stream.experience.lock().window();
        let limits = ReadLimits::new(window, self.flusher.settings.batch_bytes);
        let mut entries = self.stream.ask(self.stream.store.read(epoch, limits)).await?;
        entries.first().map_or(Ok(()), |first| self.check_release(first))?;
        let own = entries.iter().take_while(|entry| self.check_release(entry).is_ok()).count();
        entries.truncate(own);
        Ok(entries)
    }

    fn check_release(&self, entry: &JournalEntry<(K, U)>) -> Result<(), Error> {
        let cause = match entry.version.cmp(&self.flusher.settings.version) {
            Ordering::Greater => {
                format!(
                    "an update of `schema_version` {} waits for a newer instance",
                    entry.version
                )
            }
            Ordering::Equal if entry.has_unknown_fields => {
                "an update has a field that this release lacks, and waits for one that knows it; \
                 if the field was removed on purpose, raise the journal's `schema_version`"
                    .to_owned()
            }
            _ => return Ok(()),
        };
        Err(self.flusher.error(ErrorKind::Unsupported, cause))
    }

    /// For `entries` that lie before the sink's `position`: their flusher died after its commit, or the
    /// server has lost their acknowledgement.
    async fn finish_earlier_batch(
        &self,
        Progress { epoch, position, earlier_skip }: Progress,
        entries: &[JournalEntry<(K, U)>],
    ) -> Result<(), Error> {
        let stream = self.stream;
        self.evict(entries).await?;
        if position.epoch() != epoch.number && !self.has_epoch_of(position).await? {
            return self.set_aside_in_doubt(epoch, entries, FOREIGN_POSITION).await;
        }
        // Their batch was acknowledged before the next one began, so the server has lost its dead letters.
        let restored = entries.partition_point(|entry| Some(entry.position) < earlier_skip);
        if restored > 0 {
            return self.set_aside_in_doubt(epoch, &entries[..restored], LOST_SKIPS).await;
        }
        let mut skipped = Vec::from_iter(position.skipped());
        if !skipped.is_empty() && epoch.id.is_some() {
            // No entry has an odd position, so this proposal comes back only if the store has lost the batch's.
            skipped
                .extend(stream.ask(stream.store.agree_on_skips(position, vec![position])).await?);
            if skipped.contains(&position) {
                return self.set_aside_in_doubt(epoch, entries, LOST_SKIPS).await;
            }
        }
        let skips = skipped.into_iter().map(|position| (position, NO_REASON.to_owned()));
        self.acknowledge(epoch, entries, skips.collect(), false).await
    }

    async fn set_aside_in_doubt(
        &self,
        epoch: Epoch,
        entries: &[JournalEntry<(K, U)>],
        reason: &str,
    ) -> Result<(), Error> {
        let all = entries.iter().map(|entry| (entry.position, reason.to_owned())).collect();
        self.acknowledge(epoch, entries, all, true).await
    }

    /// Format 2 has one position for all its epochs, on whatever server. One from a later epoch shows
    /// that the earlier were written only if this stream has that epoch too.
    async fn has_epoch_of(&self, position: Position) -> Result<bool, Error> {
        let (epoch, one) = (Epoch { number: position.epoch(), id: None }, ReadLimits::new(1, 1));
        Ok(!self.stream.ask(self.stream.store.read(epoch, one)).await?.is_empty())
    }

    /// An eviction that is only queued would be lost with this process, and so is a failure.
    async fn evict(&self, entries: &[JournalEntry<(K, U)>]) -> Result<(), Error> {
        let writer = &self.flusher.cache.instance().writer;
        let keys: BTreeSet<_> =
            entries.iter().filter_map(|entry| self.flusher.key_of(entry).ok()).collect();
        if writer.evict(keys.into_iter().collect()).await == WriteOutcome::Applied {
            return Ok(());
        }
        let cause = "the cache's store or bus does not take the evictions of a written batch";
        Err(self.flusher.error(ErrorKind::Unavailable, cause))
    }

    /// Removes `entries` from the stream. The `skips` become dead letters.
    async fn acknowledge(
        &self,
        epoch: Epoch,
        entries: &[JournalEntry<(K, U)>],
        mut skips: Skips,
        in_doubt: bool,
    ) -> Result<(), Error> {
        let Self { flusher, stream } = *self;
        let flushed = |entry: &JournalEntry<(K, U)>| {
            let mut flushed = Flushed::new(entry, skips.remove(&entry.position));
            flushed.in_doubt = in_doubt;
            flushed
        };
        let flushed: Vec<_> = entries.iter().map(flushed).collect();
        let has_letters = flushed.iter().any(|entry| entry.reason.is_some());
        stream.ask(stream.store.acknowledge(epoch, flushed)).await?;
        if has_letters {
            flusher.tally.buried(&flusher.settings.name);
        }
        Ok(())
    }
}
