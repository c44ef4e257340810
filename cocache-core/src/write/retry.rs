//! Sends what the backlog holds.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cocache_api::{ErrorKind, StoreWrite, WriteOutcome};
use tokio::time::Instant;

use super::{Author, Changed, Writer, evictions};
use crate::{
    backlog::Eviction,
    clock::{Backoff, later},
    key::StorageKey,
    tasks::Unstoppable,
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
        if let Some(change) = self.0.backlog.timer.take_due(by, |due| self.evict(due)) {
            change.await;
        }
    }

    pub(crate) async fn evict_doubts_forever(&self) {
        let (doubts, pause) = (&self.0.backlog.doubts, self.0.settings.fence_life());
        loop {
            doubts.wait().await;
            let limit = if self.doubts_briefly().await { pause } else { Duration::MAX };
            if let Some(change) = doubts.take_due(pause, limit, |due| self.evict(due)) {
                change.await;
            }
        }
    }

    /// Whether the evictions for a commit in doubt end after `fence_ttl`, since later ones would only destroy values.
    ///
    /// Another instance may have made the cache's first `set` a moment ago, and no event tells of that.
    async fn doubts_briefly(&self) -> bool {
        let Writer { usage, shared, announcements, .. } = &**self.0;
        if usage.knows_of_source() {
            return false;
        }
        if let Some(shared) = shared.as_ref().filter(|shared| !shared.is_impaired())
            && !usage.holds_only_copies()
            && announcements.is_only_set(shared).await
        {
            usage.note_set();
        }
        usage.holds_only_copies()
    }

    /// For a cache that closes. A fence outlives the process, so it takes the place of the eviction
    /// that would have come after `fence_ttl`. A clear has left its intent for that.
    pub(crate) async fn hand_over_doubts(&self) {
        let (writer, mut writes) = (self.0, Vec::new());
        let is_brief = writer.backlog.doubts.len() > 0 && self.doubts_briefly().await;
        let (token, life) = (writer.entropy.token(), writer.settings.fence_life());
        for (eviction, age) in writer.backlog.doubts.stop() {
            match eviction {
                _ if is_brief && age > life => {}
                Eviction::Key(key) if writer.has_fences() && age < life => {
                    writes.push((key, StoreWrite::Hold(token, life.saturating_sub(age))));
                }
                Eviction::Key(key) => writes.push((key, StoreWrite::Evict)),
                Eviction::Prefix(prefix) => writer.backlog.queue.push_clear(&prefix),
            }
        }
        writer.change(writes, Author::Timer).await;
    }

    /// Clears go through the queue, which keeps readers off their keys meanwhile.
    fn evict(&self, due: BTreeSet<Eviction>) -> Unstoppable<'_, Changed> {
        let key_of = |due| match due {
            Eviction::Key(key) => Some(key),
            Eviction::Prefix(prefix) => {
                self.0.backlog.queue.push_clear(&prefix);
                None
            }
        };
        self.0.change(evictions(due.into_iter().filter_map(key_of)), Author::Timer)
    }

    /// Goes through the queue once. Returns whether anything got through.
    pub(crate) async fn retry(&self) -> bool {
        let (writer, queue) = (self.0, &self.0.backlog.queue);
        let mut progressed = false;
        for (prefix, since) in queue.clears() {
            progressed |= self.retry_clear(&prefix, since).await;
        }
        if let Some(shared) = &writer.shared {
            let life = writer.settings.fence_life();
            writer.left_fences.take_down(shared, life, |key| queue.covers(key)).await;
        }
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

    async fn retry_clear(&self, prefix: &StorageKey, since: Instant) -> bool {
        let (writer, queue) = (self.0, &self.0.backlog.queue);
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
        let cleared = match writer.clear_and_remember(prefix).await {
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
        queue.settle_clear(prefix, generation, cleared);
        true
    }
}
