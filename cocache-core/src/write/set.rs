//! A `set`: one change, after the tokens of its tags if it has any.

use std::sync::Arc;

use cocache_api::{CacheUse, CacheValue, Error, ErrorKind, RecordWrite, StoreWrite, WriteOutcome};

use super::{Author, LocalChange, Pending, Writer, evictions};
use crate::{
    key::{StorageKey, Target},
    local::Declared,
    records::{Freshness, HeldTags, Prepared, Recorder},
    transaction,
};

impl<V: Send + Sync + 'static> Writer<V> {
    /// An entry that cannot be stored evicts its key instead.
    pub(crate) async fn set(
        self: &Arc<Self>,
        entries: Vec<(Target, CacheValue<V>)>,
    ) -> Result<WriteOutcome, Error> {
        if self.settings.has_source {
            return self.set_or_evict(entries).await;
        }
        self.check_set_without_source()?;
        self.usage.note_set();
        self.announcements.add(CacheUse::Sets);
        let keys: Vec<_> = entries.iter().map(|(target, _)| Arc::clone(&target.key)).collect();
        // `Applied` has to mean that the value stays, which it will not if an eviction is still owed.
        let is_owed = || {
            let writers = self.siblings.iter().flat_map(|siblings| siblings.backlogs());
            writers.chain([Arc::clone(&self.backlog)]).any(|backlog| {
                keys.iter().any(|key| backlog.queue.covers(key) || backlog.doubts.covers(key))
            })
        };
        let (failovers, was_owed) = (self.backlog.failovers(), is_owed());
        let outcome = self.set_or_evict(entries).await?;
        let stays = !was_owed && !is_owed() && self.backlog.failovers() == failovers;
        Ok(if stays { outcome } else { outcome.and(self.backlog.queued_outcome()) })
    }

    /// Refuses a `set` that would end as an eviction or a clear, which nothing could load again.
    fn check_set_without_source(&self) -> Result<(), Error> {
        if self.usage.reloads() {
            return Ok(());
        }
        if transaction::is_open() {
            return Err(self.monitor.error(
                ErrorKind::Unsupported,
                "inside a `transaction` scope a `set` only evicts, and this cache has no source to load the value from: call `set` after the scope, or `evict` if a loader reads this key",
            ));
        }
        if self.backlog.queue.is_full() {
            return Err(self.monitor.error(
                ErrorKind::Unavailable,
                "the store is behind by `max_queued_evictions` changes, so nothing was set",
            ));
        }
        Ok(())
    }

    async fn set_or_evict(
        self: &Arc<Self>,
        entries: Vec<(Target, CacheValue<V>)>,
    ) -> Result<WriteOutcome, Error> {
        // Its value may never be committed.
        if transaction::is_open() {
            return self
                .try_evict(entries.into_iter().map(|(target, _)| target.key).collect())
                .await;
        }
        let Some(recorder) = self.recorder.clone() else {
            let plain = entries.into_iter().map(|(target, entry)| (target.key, entry.into()));
            return self.set_prepared(plain.collect()).await;
        };
        // The change has begun, so it has to finish even if the caller leaves during the wait.
        let writes = evictions(entries.iter().map(|(target, _)| Arc::clone(&target.key)));
        let mut pending = Pending { writer: Arc::clone(self), writes };
        let set = async move {
            let entries = prepare(&recorder, entries).await;
            pending.writes.clear();
            pending.writer.set_prepared(entries).await
        };
        self.tasks.tracked(set).await
    }

    async fn set_prepared(
        self: &Arc<Self>,
        entries: Vec<(StorageKey, Prepared<V>)>,
    ) -> Result<WriteOutcome, Error> {
        let (mut writes, mut local, mut rejected) = (Vec::new(), LocalChange::default(), None);
        for (key, entry) in entries {
            let write =
                if entry.is_storable() { entry.write(RecordWrite::Set) } else { StoreWrite::Evict };
            writes.push((key, write));
            local.validity.push(entry.found.validity);
            rejected = entry.rejected.or(rejected);
        }
        let changed = self.change_with(writes, Author::Caller, local).await;
        changed.rejected.or(rejected).map_or(Ok(changed.outcome), Err)
    }
}

async fn prepare<V: Send + Sync>(
    recorder: &Recorder<V>,
    entries: Vec<(Target, CacheValue<V>)>,
) -> Vec<(StorageKey, Prepared<V>)> {
    fn declared<V>(target: &Target) -> Declared<'_, V> {
        Declared { tags: &target.tags, of_value: None }
    }
    let tags: Vec<_> = entries
        .iter()
        .map(|(target, entry)| recorder.required(&target.key, &declared(target), Some(entry)))
        .collect();
    let mut held = HeldTags::new();
    recorder.hold(&tags.iter().collect::<Vec<_>>(), Freshness::Known, &mut held).await;
    let prepare = |(target, entry): (Target, _)| {
        let prepared = recorder.prepare(&target.key, entry, &declared(&target), &held, None);
        (target.key, prepared)
    };
    entries.into_iter().map(prepare).collect()
}
