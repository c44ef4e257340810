//! A fenced write: one change before the source is touched, and one after.

use std::sync::Arc;

use cocache_api::{RecordWrite, StoreWrite, Token, WriteOutcome};

use super::{Author, LocalChange, Writer, Writes, evictions};
use crate::{key::StorageKey, local::Stamp, records::Prepared};

/// A write in progress. Dropping it treats the write's fate as unknown.
pub(crate) struct Fence<V: Send + Sync + 'static> {
    writer: Arc<Writer<V>>,
    keys: Vec<StorageKey>,
    /// `None` where there are no fences: both ends are then plain evictions.
    token: Option<Token>,
    acknowledged: bool,
    /// With no shared tier, the stamp does the fence's job of noticing other writers.
    stamp: Option<Stamp>,
}

impl<V: Send + Sync + 'static> Fence<V> {
    /// Fences `keys`, which are distinct. A store that is out of reach never holds up the write.
    pub(crate) async fn begin(writer: &Arc<Writer<V>>, keys: Vec<StorageKey>) -> Self {
        let fences = writer.shared.as_ref().is_some_and(|shared| shared.capabilities().fences());
        let token = fences.then(|| writer.entropy.token());
        let mut fence =
            Self { writer: Arc::clone(writer), keys, token, acknowledged: false, stamp: None };
        let life = writer.settings.fence_life();
        let writes =
            fence.writes(token.map_or(StoreWrite::Evict, |token| StoreWrite::Fence(token, life)));
        let begun = writer.change(writes, Author::Caller).await;
        (fence.acknowledged, fence.stamp) =
            (begun.acknowledged, begun.stamp.filter(|_| fence.keys.len() == 1));
        fence
    }

    /// Ends a write whose fate is known. `saved` is cached if nothing else touched the key.
    pub(crate) async fn finish(mut self, saved: Option<Prepared<V>>) -> WriteOutcome {
        let lag = self.writer.settings.replica_lag;
        // An unacknowledged fence may have landed after the commit, and after a newer write.
        let saved = saved.filter(|saved| self.acknowledged && lag.is_zero() && saved.is_storable());
        let write = match (self.token, &saved) {
            (Some(token), _) if !lag.is_zero() => StoreWrite::Hold(token, lag),
            (Some(token), Some(saved)) => saved.write(RecordWrite::Unfence(token)),
            (Some(token), None) => StoreWrite::Unfence(token, None),
            (None, Some(saved)) if self.stamp.is_some() => saved.write(RecordWrite::Set),
            (None, _) => StoreWrite::Evict,
        };
        let writes = self.writes(write);
        self.keys.clear();
        let terms = saved.into_iter().map(|saved| saved.found.terms).collect();
        let local = LocalChange { expected: self.stamp, terms };
        self.writer.change_with(writes, Author::Caller, local).await.outcome
    }

    /// Ends a write that has returned. One that returned an error may still commit.
    pub(crate) async fn end(self, succeeded: bool, saved: Option<Prepared<V>>) -> WriteOutcome {
        if !succeeded {
            self.evict_again_later();
        }
        self.finish(saved).await
    }

    fn evict_again_later(&self) {
        self.writer
            .backlog
            .evict_after(self.keys.iter().cloned(), self.writer.settings.fence_life());
    }

    fn writes(&self, write: StoreWrite<V>) -> Writes<V> {
        let writes = std::iter::repeat_n(write, self.keys.len());
        self.keys.iter().cloned().zip(writes).collect()
    }
}

impl<V: Send + Sync + 'static> Drop for Fence<V> {
    /// The fence stays until it expires, since the commit may be on its way.
    fn drop(&mut self) {
        if self.keys.is_empty() {
            return;
        }
        for key in &self.keys {
            self.writer.local.invalidate(key);
        }
        self.evict_again_later();
        self.writer.change(evictions(self.keys.drain(..)), Author::Caller).detach();
    }
}
