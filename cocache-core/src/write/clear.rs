//! A clear is the four steps of a change, for every key at once.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, WriteOutcome};
use tracing::Instrument;

use super::Writer;
use crate::{
    backlog::Eviction,
    key::StorageKey,
    observe::Count,
    transaction::{Changes, Member},
    written::note_write,
};

/// Queues a clear that is dropped unfinished, by a panic or because its runtime has ended.
struct PendingClear<V> {
    writer: Arc<Writer<V>>,
    /// `None` once it has finished.
    prefix: Option<StorageKey>,
}

impl<V> Drop for PendingClear<V> {
    fn drop(&mut self) {
        if let Some(prefix) = &self.prefix {
            self.writer.backlog.queue.push_clear(prefix);
        }
    }
}

impl<V: Send + Sync + 'static> Writer<V> {
    /// Clears the keys that start with `part` after the prefix. Every local copy goes.
    ///
    /// Inside a transaction scope, it is repeated at the end of that.
    pub(crate) async fn clear(self: &Arc<Self>, part: &str) -> Result<WriteOutcome, Error> {
        self.check_clear()?;
        let prefix = self.keys.storage_key(part)?;
        if let Some(member) = Member::of_current_scope() {
            let changes = Changes { clears: [Arc::clone(&prefix)].into(), ..Changes::default() };
            self.add_to_scope(member, changes).await?;
        }
        self.clear_now(prefix).await
    }

    /// Clears the keys under `start`, which ends with the `:` after a first part, and the key that has only that part.
    pub(crate) async fn clear_under(self: &Arc<Self>, start: &str) -> Result<WriteOutcome, Error> {
        if self.shared.is_none() && self.usage.holds_only_copies() {
            let cause = "a clear drops all local copies, and this cache has no others: `evict` the keys instead";
            return Err(self.monitor.error(ErrorKind::Unsupported, cause));
        }
        let alone = start.strip_suffix(':').map(StorageKey::from).into_iter().collect();
        // Side by side, since each goes on by itself if the caller leaves.
        let (cleared, evicted) =
            tokio::join!(biased; self.clear(self.keys.bare(start)), self.try_evict(alone));
        Ok(cleared?.and(evicted?))
    }

    /// A clear that no caller can be refused.
    pub(super) async fn clear_after_write(self: &Arc<Self>, prefix: &StorageKey) -> WriteOutcome {
        // A queued clear that cannot be made keeps this instance off the shared tier instead.
        self.clear_now(Arc::clone(prefix)).await.unwrap_or_else(|_| self.queue_clear(prefix))
    }

    async fn clear_now(self: &Arc<Self>, prefix: StorageKey) -> Result<WriteOutcome, Error> {
        let span = tracing::debug_span!("cocache.clear", cache = &**self.monitor.name());
        self.check_clear()?;
        self.tasks.worker.follow_caller();
        note_write();
        // The keys could be filled again from a replica that lags.
        if !self.settings.replica_lag.is_zero() {
            let repeat = Eviction::Prefix(Arc::clone(&prefix));
            self.backlog.timer.add([repeat], self.settings.replica_lag);
        }
        let mut pending =
            PendingClear { writer: Arc::clone(self), prefix: Some(Arc::clone(&prefix)) };
        let clear = async move {
            let outcome = match pending.writer.clear_and_remember(&prefix).await {
                Ok(()) => Ok(WriteOutcome::Applied),
                Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
                Err(_) => Ok(pending.writer.queue_clear(&prefix)),
            };
            pending.prefix = None;
            drop(pending);
            outcome
        };
        self.tasks.tracked(clear.instrument(span)).await
    }

    fn queue_clear(&self, prefix: &StorageKey) -> WriteOutcome {
        self.backlog.queue.push_clear(prefix);
        self.drop_copies();
        self.monitor.add(Count::QueuedWrites, 1);
        self.backlog.queued_outcome()
    }

    /// Call it on learning that the loads of this cache read other caches.
    pub(crate) fn note_derived_loads(&self) {
        if self.usage.end_write_throughs() {
            self.clear_write_throughs();
        }
    }

    /// What they have stored has no inputs, so no change of those would end it.
    pub(crate) fn clear_write_throughs(&self) {
        match self.check_clear() {
            Ok(()) => self.backlog.queue.push_clear(&self.keys.prefix().into()),
            Err(error) => tracing::warn!(
                %error,
                "its loads read other caches, and what was written through before that stays until its TTL"
            ),
        }
        self.drop_copies();
    }

    /// A bus that cannot announce it does not matter here: the change of server has already made
    /// every instance drop its copies.
    pub(super) async fn clear_after_restore(&self) -> Result<(), Error> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.clear(self.keys.prefix()).await?;
        self.drop_copies();
        // For instances that only warn or leave no markers, which may have copied what was restored.
        let _ = self.announcer.publish_clear().await;
        Ok(())
    }

    /// A clear that is repeated after a failover.
    pub(super) async fn clear_and_remember(&self, prefix: &StorageKey) -> Result<(), Error> {
        let change = self.backlog.recent.note(vec![Eviction::Prefix(Arc::clone(prefix))]);
        self.try_clear(prefix).await?;
        let number = self.backlog.recent.acknowledge(&change);
        if let Some(receipts) = self.receipts() {
            receipts.write(number, receipts.all_partitions()).await;
        }
        Ok(())
    }

    async fn try_clear(&self, prefix: &str) -> Result<(), Error> {
        self.check_clear()?;
        self.drop_copies();
        if let Some(shared) = &self.shared {
            shared.clear(prefix).await?;
            self.drop_copies();
        }
        self.announcer.publish_clear().await
    }

    pub(crate) fn check_clear(&self) -> Result<(), Error> {
        match &self.shared {
            _ if self.announcer.cannot_clear() => {
                Err(self.monitor.error(ErrorKind::Unsupported, "this bus cannot announce a clear"))
            }
            Some(shared) if !shared.capabilities().clear() => {
                Err(self.monitor.error(ErrorKind::Unsupported, "this store cannot clear"))
            }
            Some(_) if self.keys.prefix().is_empty() => Err(self.monitor.error(
                ErrorKind::Config,
                "`clear` needs a `key_prefix`: an empty one matches every key in the store",
            )),
            _ => Ok(()),
        }
    }
}
