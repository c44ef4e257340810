//! A clear is the four steps of a change, for every key at once.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, WriteOutcome};
use tracing::Instrument;

use super::Writer;
use crate::observe::Count;

impl<V: Send + Sync + 'static> Writer<V> {
    pub(crate) async fn clear(self: &Arc<Self>) -> Result<WriteOutcome, Error> {
        let span = tracing::debug_span!("cocache.clear", cache = &**self.monitor.name());
        let writer = Arc::clone(self);
        self.tasks.tracked(async move { writer.clear_or_queue().await }.instrument(span)).await
    }

    async fn clear_or_queue(&self) -> Result<WriteOutcome, Error> {
        self.check_clear()?;
        self.backlog.recent.note_clear();
        match self.try_clear().await {
            Ok(()) => Ok(WriteOutcome::Applied),
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
            Err(_) => {
                self.backlog.queue.push_clear();
                self.local.reset();
                self.monitor.add(Count::QueuedWrites, 1);
                Ok(self.backlog.queued_outcome())
            }
        }
    }

    pub(super) async fn try_clear(&self) -> Result<(), Error> {
        self.check_clear()?;
        self.local.reset();
        if let Some(shared) = &self.shared {
            shared.clear(self.keys.prefix()).await?;
            self.local.reset();
        }
        self.announcer.publish_clear().await
    }

    fn check_clear(&self) -> Result<(), Error> {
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
