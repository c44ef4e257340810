//! A clear is the four steps of a change, for every key at once.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use cocache_api::{Error, ErrorKind, WriteOutcome};
use tracing::Instrument;

use super::Engine;
use crate::observe::Count;

impl<V: Send + Sync + 'static> Engine<V> {
    pub(crate) fn clear_local(&self) {
        self.local.reset();
    }

    pub(crate) async fn clear(self: &Arc<Self>) -> Result<WriteOutcome, Error> {
        let span = tracing::debug_span!("cocache.clear", cache = &*self.name);
        let clear = |engine: Arc<Self>| async move {
            engine.check_clear()?;
            engine.recent.note_clear();
            match engine.try_clear().await {
                Ok(()) => Ok(WriteOutcome::Applied),
                Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
                Err(_) => {
                    engine.retries.push_everything();
                    engine.local.reset();
                    engine.monitor.add(Count::QueuedWrites, 1);
                    Ok(engine.unfinished())
                }
            }
        };
        self.unstoppable(|engine| clear(engine).instrument(span)).await
    }

    pub(super) async fn try_clear(&self) -> Result<(), Error> {
        self.check_clear()?;
        self.local.reset();
        if let Some(shared) = &self.shared {
            shared.clear(&self.prefix).await?;
            self.local.reset();
        }
        let announced = self.announcer.publish_clear().await;
        if announced.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
            self.bus_cannot_clear.store(true, Relaxed);
        }
        announced
    }

    fn check_clear(&self) -> Result<(), Error> {
        match &self.shared {
            _ if self.bus_cannot_clear.load(Relaxed) => {
                Err(self.error(ErrorKind::Unsupported, "this bus cannot announce a clear"))
            }
            Some(shared) if !shared.capabilities().clear() => {
                Err(self.error(ErrorKind::Unsupported, "this store cannot clear"))
            }
            Some(_) if self.prefix.is_empty() => Err(self.error(
                ErrorKind::Config,
                "`clear` needs a `key_prefix`: an empty one matches every key in the store",
            )),
            _ => Ok(()),
        }
    }
}
