//! Sends what the backlog holds.

use std::{collections::BTreeSet, sync::Arc};

use cocache_api::{ErrorKind, WriteOutcome};
use tokio::time::Instant;

use super::{Author, Writer, evictions};
use crate::{
    backlog::Due,
    clock::{Backoff, later},
};

const KEYS_PER_RETRY: usize = 1024;

/// The part of the background task that empties the backlog through the writer.
pub(crate) struct Retrier<'w, V>(pub(crate) &'w Arc<Writer<V>>);

impl<V: Send + Sync + 'static> Retrier<'_, V> {
    pub(crate) async fn retry_forever(&self) {
        let queue = &self.0.backlog.queue;
        loop {
            let mut backoff = Backoff::for_outage();
            while !queue.is_empty() {
                if self.retry().await {
                    tokio::task::yield_now().await;
                } else {
                    backoff.pause().await;
                }
            }
            self.0.tasks.notify_progress();
            queue.wait().await;
        }
    }

    pub(crate) async fn evict_when_due_forever(&self) {
        loop {
            self.0.backlog.timer.wait().await;
            self.evict_due(Some(Instant::now())).await;
        }
    }

    /// Evicts the timer's keys that are due `by` then, or all of them.
    pub(crate) async fn evict_due(&self, by: Option<Instant>) {
        let key_of = |due| match due {
            Due::Key(key) => Some(key),
            Due::Everything => {
                self.0.backlog.queue.push_clear();
                None
            }
        };
        let evict = |due: BTreeSet<Due>| {
            self.0.change(evictions(due.into_iter().filter_map(key_of)), Author::Timer)
        };
        if let Some(change) = self.0.backlog.timer.take_due(by, evict) {
            change.await;
        }
    }

    /// Goes through the queue once. Returns whether anything got through.
    pub(crate) async fn retry(&self) -> bool {
        let (writer, queue) = (self.0, &self.0.backlog.queue);
        let mut progressed = self.retry_clear().await;
        let mut keys = queue.oldest_first();
        // A retry of a key that is out of reach would fail at once, and drop its short-lived copy.
        keys.retain(|(key, _)| writer.shared.as_ref().is_none_or(|shared| shared.reaches(key)));
        for keys in keys.chunks(KEYS_PER_RETRY) {
            let writes = evictions(keys.iter().map(|(key, _)| Arc::clone(key)));
            let outcome = writer.change(writes, Author::Retry).await.outcome;
            // Keys that fail go to the back, so they cannot keep the others from their turn.
            if queue.settle(keys) == 0 && outcome != WriteOutcome::Applied {
                break;
            }
            progressed = true;
        }
        progressed
    }

    async fn retry_clear(&self) -> bool {
        let (writer, queue) = (self.0, &self.0.backlog.queue);
        let Some(since) = queue.clear_queued_at() else { return false };
        // While only the bus is down, each attempt would empty the shared tier for the whole fleet.
        if writer.announcer.is_failing() {
            let _ = writer.announcer.publish_clear().await;
        }
        if writer.announcer.is_failing()
            || writer.shared.as_ref().is_some_and(|shared| shared.is_impaired())
        {
            return false;
        }
        let generation = queue.generation();
        let cleared = match writer.try_clear(writer.keys.prefix()).await {
            Ok(()) => true,
            // Where nothing can ever be cleared, every stale entry has to expire.
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Config) => {
                let longest = writer.shared.as_ref().map(|shared| shared.longest_ttl());
                if Instant::now() < later(since, longest.unwrap_or(writer.settings.longest_life()))
                {
                    return false;
                }
                writer.backlog.note_clear_given_up();
                false
            }
            Err(_) => return false,
        };
        queue.settle_clear(generation, cleared);
        true
    }
}
