//! A clear is the four steps of a change, for every key at once.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, WriteOutcome};
use tracing::Instrument;

use super::Writer;
use crate::{backlog::Backlog, observe::Count};

/// Queues a clear that is dropped unfinished, by a panic or because its runtime has ended.
struct PendingClear(Option<Arc<Backlog>>);

impl Drop for PendingClear {
    fn drop(&mut self) {
        if let Some(backlog) = &self.0 {
            backlog.queue.push_clear();
        }
    }
}

/// A clear that has to follow a write. No fence can stand for every key, so this is not safe against
/// a crash. Dropping it treats the write's fate as unknown.
pub(crate) struct ClearGuard<V> {
    /// `None` once the clear has begun.
    writer: Option<Arc<Writer<V>>>,
    part: String,
}

impl<V> ClearGuard<V> {
    /// `part` is as for [`Writer::clear`].
    pub(super) fn new(writer: &Arc<Writer<V>>, part: &str) -> Self {
        Self { writer: Some(Arc::clone(writer)), part: part.to_owned() }
    }

    pub(super) fn part(&self) -> &str {
        &self.part
    }
}

impl<V: Send + Sync + 'static> ClearGuard<V> {
    /// For a write that is about to begin. `None` inside a transaction scope, which takes the clear over.
    #[cfg(feature = "macros")]
    pub(crate) async fn begin(writer: &Arc<Writer<V>>) -> Option<Self> {
        (!writer.clear_at_end_of_scope("").await).then(|| Self::new(writer, ""))
    }

    /// A write that returned an error may still commit, so its clear is repeated.
    pub(crate) async fn end(mut self, succeeded: bool) -> WriteOutcome {
        let Some(writer) = self.writer.take() else { return WriteOutcome::Applied };
        if !succeeded {
            writer.backlog.clear_after(writer.settings.fence_life());
        } else if !writer.settings.replica_lag.is_zero() {
            writer.backlog.clear_after(writer.settings.replica_lag);
        }
        writer.clear_now(&self.part).await.unwrap_or_else(|_| {
            // A queued clear that cannot be made keeps this instance off the shared tier instead.
            writer.queue_clear();
            writer.backlog.queued_outcome()
        })
    }
}

impl<V> Drop for ClearGuard<V> {
    fn drop(&mut self) {
        if let Some(writer) = &self.writer {
            writer.queue_clear();
            writer.backlog.clear_after(writer.settings.fence_life());
        }
    }
}

impl<V> Writer<V> {
    fn queue_clear(&self) {
        self.backlog.queue.push_clear();
        self.local.reset();
        self.monitor.add(Count::QueuedWrites, 1);
    }
}

impl<V: Send + Sync + 'static> Writer<V> {
    /// Clears the keys that start with `part` after the prefix. Every local copy goes, and a clear
    /// that has to be queued or repeated is one of the whole cache.
    ///
    /// Inside a transaction scope, it is repeated at the end of that.
    pub(crate) async fn clear(self: &Arc<Self>, part: &str) -> Result<WriteOutcome, Error> {
        self.check_clear()?;
        self.clear_at_end_of_scope(part).await;
        self.clear_now(part).await
    }

    async fn clear_now(self: &Arc<Self>, part: &str) -> Result<WriteOutcome, Error> {
        let prefix = self.keys.storage_key(part)?;
        let span = tracing::debug_span!("cocache.clear", cache = &**self.monitor.name());
        self.check_clear()?;
        self.tasks.worker.follow_caller();
        let mut pending = PendingClear(Some(Arc::clone(&self.backlog)));
        let writer = Arc::clone(self);
        let clear = async move {
            let outcome = writer.clear_or_queue(&prefix).await;
            pending.0.take();
            drop(pending);
            outcome
        };
        self.tasks.tracked(clear.instrument(span)).await
    }

    /// A bus that cannot announce it does not matter here: the change of server has already made
    /// every instance drop its copies.
    pub(super) async fn clear_after_restore(&self) -> Result<(), Error> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.clear(self.keys.prefix()).await?;
        self.local.reset();
        // For instances of earlier releases, which may have copied what was restored.
        let _ = self.announcer.publish_clear().await;
        Ok(())
    }

    async fn clear_or_queue(&self, prefix: &str) -> Result<WriteOutcome, Error> {
        self.backlog.recent.note_clear();
        match self.try_clear(prefix).await {
            Ok(()) => Ok(WriteOutcome::Applied),
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
            Err(_) => {
                self.queue_clear();
                Ok(self.backlog.queued_outcome())
            }
        }
    }

    pub(super) async fn try_clear(&self, prefix: &str) -> Result<(), Error> {
        self.check_clear()?;
        self.local.reset();
        if let Some(shared) = &self.shared {
            shared.clear(prefix).await?;
            self.local.reset();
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
