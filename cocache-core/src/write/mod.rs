//! The write path. Every change takes the same four steps: invalidate locally, change the shared
//! tier, invalidate locally again, publish. Once begun, they finish.

mod clear;
mod fence;
mod retry;

use std::sync::Arc;

use cocache_api::{CacheValue, Error, StoreWrite, WriteOutcome};
use tokio::time::Instant;
use tracing::Instrument;

pub(crate) use self::{fence::Fence, retry::Retrier};
use crate::{
    backlog::Backlog,
    bus::Announcer,
    entropy::Entropy,
    key::{KeySpace, StorageKey},
    local::{LocalTier, ReadContext, Stamp},
    observe::{Count, Monitor},
    settings::Settings,
    shared::{SharedTier, is_uncacheable},
    tasks::{Tasks, Unstoppable},
};

/// Writes to distinct keys.
type Writes<V> = Vec<(StorageKey, StoreWrite<V>)>;

/// Who makes a change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    /// A caller, who should not wait for a bus that is known to fail.
    Caller,
    /// The timer, whose evictions are themselves the repeats.
    Timer,
    /// The retry queue, which has to find out whether the bus is back.
    Retry,
}

struct Changed {
    outcome: WriteOutcome,
    /// Whether the shared tier acknowledged every write.
    acknowledged: bool,
    /// Why a value could not be stored. Its key was evicted instead.
    rejected: Option<Error>,
    /// The last key's stamp after the second invalidation.
    stamp: Option<Stamp>,
}

pub(crate) struct Writer<V> {
    pub(crate) keys: KeySpace,
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) announcer: Announcer,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> Writer<V> {
    pub(crate) async fn evict(self: &Arc<Self>, keys: Vec<StorageKey>) -> WriteOutcome {
        self.change(evictions(keys), Author::Caller).await.outcome
    }

    pub(crate) async fn set(
        self: &Arc<Self>,
        entries: Vec<(StorageKey, CacheValue<V>)>,
    ) -> Result<WriteOutcome, Error> {
        let writes =
            entries.into_iter().map(|(key, entry)| (key, StoreWrite::Set(entry))).collect();
        let changed = self.change(writes, Author::Caller).await;
        changed.rejected.map_or(Ok(changed.outcome), Err)
    }

    fn change(self: &Arc<Self>, writes: Writes<V>, author: Author) -> Unstoppable<'_, Changed> {
        self.change_since(writes, author, None)
    }

    /// With no shared tier, a value is kept only if its key's stamp is still `expected`.
    fn change_since(
        self: &Arc<Self>,
        writes: Writes<V>,
        author: Author,
        expected: Option<Stamp>,
    ) -> Unstoppable<'_, Changed> {
        let (writer, cache) = (Arc::clone(self), &**self.monitor.name());
        let span = tracing::debug_span!("cocache.change", cache, keys = writes.len());
        let steps = async move { writer.four_steps(writes, author, expected).await };
        self.tasks.tracked(steps.instrument(span))
    }

    async fn four_steps(
        &self,
        writes: Writes<V>,
        author: Author,
        expected: Option<Stamp>,
    ) -> Changed {
        let mut changed = Changed {
            outcome: WriteOutcome::Applied,
            acknowledged: true,
            rejected: None,
            stamp: None,
        };
        let stored = if self.shared.is_some() {
            self.change_both_tiers(&writes, author, &mut changed).await
        } else {
            self.change_local_tier(&writes, expected, &mut changed)
        };

        // Announcing a change that the store lacks would only make peers copy the old value again.
        let keys: Vec<_> = writes
            .iter()
            .zip(&stored)
            .filter(|(_, stored)| **stored)
            .map(|((key, _), _)| Arc::clone(key))
            .collect();
        let bus_is_down = author != Author::Retry
            && self.announcer.is_failing()
            && !self.backlog.queue.is_empty()
            && !self.local.is_closed();
        let published = if bus_is_down { 0 } else { self.announcer.publish(&keys).await };
        self.backlog.evict_soon(&keys[published..]);

        if author == Author::Caller {
            self.repeat_after_replica_lag(&writes, &stored);
        }
        if published < writes.len() {
            changed.outcome = self.backlog.queued_outcome();
            self.monitor.add(Count::QueuedWrites, usize::from(author == Author::Caller));
        }
        changed
    }

    /// Returns, for each write, whether the shared tier took it.
    async fn change_both_tiers(
        &self,
        writes: &Writes<V>,
        author: Author,
        changed: &mut Changed,
    ) -> Vec<bool> {
        let Some(shared) = &self.shared else { return Vec::new() };
        for (key, _) in writes {
            self.local.invalidate(key);
        }
        if author != Author::Retry {
            // Noted before it is sent, so that a failover in between cannot miss it.
            self.backlog.recent.note(writes.iter().map(|(key, _)| key));
        }
        let mut results = shared.write(writes).await;

        // A value that cannot be stored must not leave the old one in its place.
        let unstorable: Vec<_> = (0..writes.len())
            .filter(|&at| results[at].as_ref().is_err_and(is_uncacheable))
            .collect();
        let instead: Writes<V> = unstorable
            .iter()
            .map(|&at| (Arc::clone(&writes[at].0), without_value(&writes[at].1)))
            .collect();
        for (at, result) in unstorable.into_iter().zip(shared.write(&instead).await) {
            changed.rejected = std::mem::replace(&mut results[at], result).err();
        }

        // Queued first: from the second invalidation on, readers have to keep off the shared tier.
        let failed: Vec<_> = writes
            .iter()
            .zip(&results)
            .filter(|(_, result)| result.is_err())
            .map(|((key, _), _)| Arc::clone(key))
            .collect();
        self.backlog.evict_soon(&failed);
        changed.acknowledged = failed.is_empty();

        // A reader may have copied the old shared value meanwhile, and this instance ignores its
        // own event.
        for (key, _) in writes {
            self.local.invalidate(key);
        }
        results.iter().map(Result::is_ok).collect()
    }

    fn change_local_tier(
        &self,
        writes: &Writes<V>,
        expected: Option<Stamp>,
        changed: &mut Changed,
    ) -> Vec<bool> {
        for (key, write) in writes {
            match write {
                StoreWrite::Set(entry) => {
                    let read = ReadContext { began: Instant::now(), degraded: false };
                    self.local.replace(key, expected, entry, read);
                }
                _ => changed.stamp = Some(self.local.invalidate(key)),
            }
        }
        vec![true; writes.len()]
    }

    /// A key that is left empty and unfenced could be filled from a replica that lags.
    fn repeat_after_replica_lag(&self, writes: &Writes<V>, stored: &[bool]) {
        let lag = self.settings.replica_lag;
        if !lag.is_zero() {
            let exposed = writes
                .iter()
                .zip(stored)
                .filter(|((_, write), stored)| matches!(write, StoreWrite::Evict) || !**stored);
            self.backlog.evict_after(exposed.map(|((key, _), _)| Arc::clone(key)), lag);
        }
    }
}

fn evictions<V>(keys: impl IntoIterator<Item = StorageKey>) -> Writes<V> {
    keys.into_iter().map(|key| (key, StoreWrite::Evict)).collect()
}

fn without_value<V>(write: &StoreWrite<V>) -> StoreWrite<V> {
    match write {
        StoreWrite::Unfence(token, _) => StoreWrite::Unfence(*token, None),
        _ => StoreWrite::Evict,
    }
}
