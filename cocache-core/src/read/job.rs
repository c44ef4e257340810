//! One key on its way from a miss to an answer.

use std::sync::Arc;

use cocache_api::{CacheValue, Error, Seen};

use super::{
    flights::{FailedLoad, Leader, Outcome},
    origin::Failure,
};
use crate::{
    key::{StorageKey, Tag},
    local::{Found, Stamp},
};

/// Entries, each with the position of its key in the read.
pub(super) type Answers<V> = Vec<(usize, Option<CacheValue<V>>)>;

pub(super) struct Job<V> {
    /// The key's position in the read.
    pub(super) position: usize,
    pub(super) key: StorageKey,
    pub(super) tags: Vec<Tag>,
    /// What the shared tier held at the last look, in a cache that has records.
    pub(super) seen: Seen,
    /// Taken before the shared tier or the source is read.
    pub(super) stamp: Stamp,
    /// `None` if the caller fetches for itself alone.
    pub(super) leader: Option<Leader<V>>,
}

impl<V> Job<V> {
    /// Hands `entry` to the waiters, and returns it for the caller.
    pub(super) fn answer(self, found: Option<Found<V>>) -> (usize, Option<CacheValue<V>>) {
        if let Some(leader) = self.leader {
            leader.finish(Outcome::Answered(found.clone()));
        }
        (self.position, found.map(|found| found.entry))
    }

    /// Tells the waiters that the load failed, with the error if it can be shared.
    pub(super) fn fail(self, load: Option<Arc<FailedLoad>>) {
        if let Some(leader) = self.leader {
            leader.finish(Outcome::Failed(load));
        }
    }

    /// [`fail`](Self::fail) for an error that concerns this key alone.
    pub(super) fn fail_alone(self, error: Error) -> Failure {
        let keys = vec![Arc::clone(&self.key)];
        self.fail(Some(Arc::new(FailedLoad { error: error.clone(), keys })));
        Failure::Shared(error)
    }
}
