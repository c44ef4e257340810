//! A fenced write: one change before the source is touched, and one after.

use std::sync::Arc;

use cocache_api::{RecordWrite, StoreWrite, Token, WriteOutcome};

use super::{Author, Changed, LocalChange, Writer, Writes, evictions};
use crate::{key::StorageKey, local::Stamp, records::Prepared, transaction::Member};

/// A write in progress. Dropping it treats the write's fate as unknown.
pub(crate) enum Fence<V: Send + Sync + 'static> {
    Own(OwnFence<V>),
    /// The transaction scope has the fence, and ends it.
    Scoped(Member),
}

impl<V: Send + Sync + 'static> Fence<V> {
    /// Fences `keys`, which are distinct. A store that is out of reach never holds up the write.
    pub(crate) async fn begin(writer: &Arc<Writer<V>>, keys: Vec<StorageKey>) -> Self {
        if let Some(member) = Member::of_current_scope() {
            writer.within(&member).fence(keys).await;
            return Self::Scoped(member);
        }
        let mut fence = OwnFence::new(writer, keys, writer.fence_token());
        let begun = writer.raise_fences(&fence.keys, fence.token).await;
        (fence.acknowledged, fence.stamp) =
            (begun.acknowledged, begun.stamp.filter(|_| fence.keys.len() == 1));
        Self::Own(fence)
    }

    /// Ends a write that has returned. One that returned an error may still commit.
    pub(crate) async fn end(self, succeeded: bool, saved: Option<Prepared<V>>) -> WriteOutcome {
        match self {
            Self::Own(fence) => fence.end(succeeded, saved).await,
            Self::Scoped(member) => member.leave(succeeded).await,
        }
    }
}

impl<V: Send + Sync + 'static> Writer<V> {
    /// `None` where there are no fences: both ends of a write are then plain evictions.
    pub(super) fn fence_token(&self) -> Option<Token> {
        let fences = self.shared.as_ref().is_some_and(|shared| shared.capabilities().fences());
        fences.then(|| self.entropy.token())
    }

    pub(super) async fn raise_fences(
        self: &Arc<Self>,
        keys: &[StorageKey],
        token: Option<Token>,
    ) -> Changed {
        let life = self.settings.fence_life();
        let write = token.map_or(StoreWrite::Evict, |token| StoreWrite::Fence(token, life));
        self.change(each(keys, write), Author::Caller).await
    }
}

fn each<V>(keys: &[StorageKey], write: StoreWrite<V>) -> Writes<V> {
    keys.iter().cloned().zip(std::iter::repeat_n(write, keys.len())).collect()
}

/// Fences that end with their write.
pub(crate) struct OwnFence<V: Send + Sync + 'static> {
    writer: Arc<Writer<V>>,
    keys: Vec<StorageKey>,
    token: Option<Token>,
    acknowledged: bool,
    /// With no shared tier, the stamp does the fence's job of noticing other writers.
    stamp: Option<Stamp>,
}

impl<V: Send + Sync + 'static> OwnFence<V> {
    pub(super) fn new(
        writer: &Arc<Writer<V>>,
        keys: Vec<StorageKey>,
        token: Option<Token>,
    ) -> Self {
        Self { writer: Arc::clone(writer), keys, token, acknowledged: false, stamp: None }
    }

    /// `saved` is cached if nothing else touched the key.
    pub(super) async fn end(mut self, succeeded: bool, saved: Option<Prepared<V>>) -> WriteOutcome {
        if !succeeded {
            self.evict_again_later();
        }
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
        let writes = each(&self.keys, write);
        self.keys.clear();
        let terms = saved.into_iter().map(|saved| saved.found.terms).collect();
        let local = LocalChange { expected: self.stamp, terms };
        self.writer.change_with(writes, Author::Caller, local).await.outcome
    }

    fn evict_again_later(&self) {
        self.writer
            .backlog
            .evict_after(self.keys.iter().cloned(), self.writer.settings.fence_life());
    }
}

impl<V: Send + Sync + 'static> Drop for OwnFence<V> {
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
