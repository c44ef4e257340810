//! One instance's turn at one stream: under a lease, from the sink's position until nothing is due.
//!
//! The lease only keeps flushers from wasting work. What makes each update count once is that the sink
//! takes a batch only at the position where it begins.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use cocache_api::{Error, ErrorKind, JournalEntry, Position, Token};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::{Batch, SinkError, flusher::Flusher, sink::Fault, stream::Stream};
use crate::{WriteGuard, key::StorageKey};

/// An update is a dead letter once the sink has refused it alone this often, with this pause between.
const REFUSALS: u32 = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);
/// For a dead letter whose flusher died before it could say why.
const NO_REASON: &str = "the sink refused it, or it could not be read";

pub(super) struct Turn<'a, K, V: Send + Sync + 'static, U> {
    flusher: &'a Flusher<K, V, U>,
    stream: &'a Stream<(K, U)>,
    /// Where the sink is.
    position: Position,
    /// How many entries the next batch takes. It is halved until a refused update is alone.
    window: usize,
    refusals: u32,
    /// The keys of this turn's dead letters. Their further updates get one try each.
    refused_keys: BTreeSet<StorageKey>,
}

/// The first entries of a stream, merged.
struct Merged<K, U> {
    updates: BTreeMap<StorageKey, (K, U)>,
    entries: usize,
    last: Position,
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
        let (window, refused_keys) = (flusher.settings.batch_size, BTreeSet::new());
        let turn =
            Self { flusher, stream, position: Position::START, window, refusals: 0, refused_keys };
        let outcome = tokio::select! {
            biased;
            () = Self::keep_lease(flusher, stream, token) => Ok(false),
            flushed = turn.flush() => flushed.map(|()| true),
        };
        stream.release().await;
        outcome
    }

    /// Returns when another flusher has the lease.
    async fn keep_lease(flusher: &Flusher<K, V, U>, stream: &Stream<(K, U)>, token: Token) {
        let ttl = flusher.settings.lease_ttl;
        loop {
            sleep(ttl / 3).await;
            if let Ok(false) = stream.ask(stream.store.lease(token, ttl)).await {
                return;
            }
        }
    }

    async fn flush(mut self) -> Result<(), Error> {
        let (flusher, stream) = (self.flusher, self.stream);
        let stored = self.call_sink(async { Ok(flusher.sink.position(&stream.name).await?) }).await;
        // An earlier flusher may have died between its commit and its acknowledgement.
        if let Some(position) = stored.map_err(|error| self.sink_failed(error))? {
            self.acknowledge(position, NO_REASON.to_owned()).await?;
        }
        while flusher.is_due(stream, &stream.state().await?) {
            let entries = stream.ask(stream.store.read(self.position, self.window)).await?;
            self.flush_batch(entries).await?;
        }
        Ok(())
    }

    async fn flush_batch(&mut self, entries: Vec<JournalEntry<(K, U)>>) -> Result<(), Error> {
        let Some(first) = entries.first() else {
            // The stream has only entries that the sink has passed, which its store must not allow.
            return self.acknowledge(self.position, NO_REASON.to_owned()).await;
        };
        let (position, unreadable) = (first.position, self.check(first)?);
        if let Some(cause) = unreadable {
            return self.skip(position, cause.to_string()).await;
        }
        let Merged { updates, entries, last } = self.merge(entries);
        let sole_key = updates.keys().next().filter(|_| entries == 1).cloned();
        match (self.write(last, updates).await, sole_key) {
            (Ok(()), _) => {
                self.window = self.flusher.settings.batch_size.min(self.window.saturating_mul(2));
                self.acknowledge(last, String::new()).await
            }
            (Err(error), _) if !error.is_refused() => Err(self.sink_failed(error)),
            (Err(_), None) => {
                self.window = entries.div_ceil(2);
                Ok(())
            }
            (Err(error), Some(key)) => {
                (self.window, self.refusals) = (1, self.refusals + 1);
                if self.refusals < REFUSALS && !self.refused_keys.contains(&key) {
                    sleep(REFUSAL_PAUSE).await;
                    return Ok(());
                }
                self.refused_keys.insert(key);
                self.skip(position, error.reason()).await
            }
        }
    }

    /// Fails for an entry that a newer release wrote, which has to wait for a flusher of that release.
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

    /// Why the entry can never be written, if so. One that has to wait is an error.
    fn check(&self, entry: &JournalEntry<(K, U)>) -> Result<Option<Error>, Error> {
        self.check_release(entry)?;
        let key = entry
            .update
            .as_ref()
            .map_err(Error::clone)
            .and_then(|update| self.flusher.cache.storage_key(&update.0));
        Ok(key.err())
    }

    /// Stops before an entry that cannot be read or merged.
    fn merge(&self, entries: Vec<JournalEntry<(K, U)>>) -> Merged<K, U> {
        let mut merged = Merged { updates: BTreeMap::new(), entries: 0, last: self.position };
        for entry in entries.into_iter().take_while(|entry| self.check_release(entry).is_ok()) {
            let JournalEntry { position, update, .. } = entry;
            let Ok((key, update)) = update.map(Arc::unwrap_or_clone) else { break };
            let Ok(text) = self.flusher.cache.storage_key(&key) else { break };
            match (merged.updates.entry(text), &self.flusher.merge) {
                (Entry::Vacant(first), _) => drop(first.insert((key, update))),
                (Entry::Occupied(mut earlier), None) => earlier.get_mut().1 = update,
                (Entry::Occupied(mut earlier), Some(merge)) => {
                    if !merge(&mut earlier.get_mut().1, update) {
                        break;
                    }
                }
            }
            (merged.entries, merged.last) = (merged.entries + 1, position);
        }
        merged
    }

    /// Makes a dead letter of the entry at `position`, which is the next.
    ///
    /// The sink moves past it first, to a position that says so. The other way round, a flusher that
    /// had frozen with the update in its batch could still commit it, and a replay would count it twice.
    async fn skip(&mut self, position: Position, reason: String) -> Result<(), Error> {
        self.write(position.skipping(), BTreeMap::new())
            .await
            .map_err(|error| self.sink_failed(error))?;
        self.acknowledge(position.skipping(), reason).await?;
        self.flusher.tally.buried(&self.flusher.settings.name);
        Ok(())
    }

    async fn write(
        &self,
        to: Position,
        updates: BTreeMap<StorageKey, (K, U)>,
    ) -> Result<(), SinkError> {
        let (keys, updates): (BTreeSet<_>, Vec<_>) = updates.into_iter().unzip();
        let (rows, guard) = (updates.len(), WriteGuard::of_keys(&self.flusher.cache, keys).await);
        let batch = Batch::new(&self.stream.name, self.position, to, updates);
        let written = self.call_sink(async { self.flusher.sink.write(batch).await }).await;
        match &written {
            // Its commit may be on its way, so the fences are left standing.
            Err(error) if error.fault == Fault::Unavailable => drop(guard),
            _ => drop(guard.finish().await),
        }
        written.map(|()| self.flusher.tally.written(rows))
    }

    async fn acknowledge(&mut self, position: Position, reason: String) -> Result<(), Error> {
        (self.position, self.refusals) = (position, 0);
        self.stream.ask(self.stream.store.acknowledge(position, reason)).await
    }

    async fn call_sink<T>(
        &self,
        call: impl Future<Output = Result<T, SinkError>>,
    ) -> Result<T, SinkError> {
        match timeout(self.flusher.settings.sink_timeout, AssertUnwindSafe(call).catch_unwind())
            .await
        {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(SinkError::unavailable("the sink panicked")),
            Err(_) => Err(SinkError::unavailable("the sink took longer than `sink_timeout`")),
        }
    }

    fn sink_failed(&self, error: SinkError) -> Error {
        self.flusher.error(ErrorKind::Source, error.cause)
    }
}
