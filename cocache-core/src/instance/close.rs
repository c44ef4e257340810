//! Closing: finish what is owed to the other instances, and report what could not be.

use std::sync::Arc;

use tokio::time::timeout;

use super::{CloseError, Instance};
use crate::{tasks::Unstoppable, write::Retrier};

impl<V: Send + Sync + 'static> Instance<V> {
    pub(crate) fn close(self: &Arc<Self>) -> Unstoppable<'_, Result<(), CloseError>> {
        self.local.close();
        self.tasks.worker.follow_caller();
        let this = Arc::clone(self);
        self.tasks
            .unstoppable(async move { this.closed.get_or_init(|| this.wind_down()).await.clone() })
    }

    async fn wind_down(&self) -> Result<(), CloseError> {
        let Self { backlog, tasks, settings, .. } = self;
        let receipts = self.writer.receipts.as_ref();
        // In this order, because work moves from the timer to a change, and from there to the queue.
        let idle = || {
            backlog.timer.len() == 0
                && receipts.is_none_or(|receipts| receipts.is_verified())
                && tasks.is_idle()
                && backlog.queue.is_empty()
        };
        let finish = async {
            Retrier(&self.writer).hand_over_doubts().await;
            self.announce_last_uses().await;
            tasks.wait_until(idle).await;
        };
        let finished = timeout(settings.close_timeout, finish).await.is_ok();

        backlog.stop_retries();
        tasks.worker.stop();
        if !finished {
            // The time may have run out before it got to them.
            Retrier(&self.writer).hand_over_doubts().await;
            if let Some(receipts) = receipts {
                receipts.give_up();
            }
            self.try_once_more().await;
        }
        drop(self.subscription.lock().take());
        if let Some(shared) = &self.shared {
            shared.close().await;
        }
        backlog.timer.stop();

        let (keys, needs_clear) = backlog.queue.remains();
        if keys.is_empty() && !needs_clear {
            return Ok(());
        }
        let name = self.monitor.name();
        let error = CloseError {
            cache_names: vec![Arc::clone(name)],
            keys,
            needs_clear,
            failures: Vec::new(),
        };
        tracing::error!(cache = &**name, "{error}");
        Err(error)
    }

    /// A job may end right after its first write, and what it has stored outlives it.
    async fn announce_last_uses(&self) {
        if let Some(shared) = self.shared.as_ref().filter(|shared| !shared.is_impaired())
            && self.announcements.is_behind()
            && let Ok(Some(in_fleet)) = self.announcements.send(shared).await
        {
            self.follow(in_fleet).await;
        }
    }

    /// Sends everything that is left, even if it is not yet due or its circuit is open.
    async fn try_once_more(&self) {
        // A change makes at most three requests in a row.
        let longest_change = self.settings.store_timeout.saturating_mul(3);
        let _ = timeout(longest_change, self.tasks.wait_until(|| self.tasks.is_idle())).await;
        if let Some(shared) = &self.shared {
            shared.close_circuits();
        }
        let retrier = Retrier(&self.writer);
        retrier.evict_due(None).await;
        retrier.retry().await;
    }
}
