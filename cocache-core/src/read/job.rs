//! One key on its way from a miss to an answer.

use std::sync::Arc;

use cocache_api::{Error, Seen, Token};
use smallvec::smallvec;

use super::{
    flights::{FailedLoad, Leader, Outcome},
    loader::Failure,
};
use crate::{
    key::{PerKey, StorageKey, Target},
    local::{Found, Keep, Stamp},
};

/// Entries, each with the position of its key in the read.
pub(super) type Answers<V> = PerKey<(usize, Option<Found<V>>)>;

pub(super) struct Job<V> {
    /// The key's position in the read.
    pub(super) position: usize,
    pub(super) target: Target,
    /// Taken before the shared tier or the source is read.
    pub(super) stamp: Stamp,
    /// `None` if the caller fetches for itself alone.
    pub(super) leader: Option<Leader<V>>,
    /// What the shared tier held at the last look, in a cache that has records.
    pub(super) seen: Seen,
    /// The lease that it has been waiting for.
    pub(super) awaited: Option<Token>,
    /// The lease under which its result goes into the shared tier.
    pub(super) lease: Option<Token>,
    /// Where its result may be kept, as far as is known so far.
    pub(super) keep: Keep,
}

impl<V> AsRef<Target> for Job<V> {
    fn as_ref(&self) -> &Target {
        &self.target
    }
}

impl<V> Job<V> {
    pub(super) fn new(
        position: usize,
        target: &Target,
        stamp: Stamp,
        leader: Option<Leader<V>>,
    ) -> Self {
        let (seen, awaited, lease, keep) = (Seen::Nothing, None, None, Keep::Everywhere);
        Self { position, target: target.clone(), stamp, leader, seen, awaited, lease, keep }
    }

    pub(super) fn key(&self) -> &StorageKey {
        &self.target.key
    }

    /// Hands `found` to the waiters, and returns it for the caller.
    pub(super) fn answer(self, found: Option<Found<V>>) -> (usize, Option<Found<V>>) {
        if let Some(leader) = self.leader {
            leader.finish(Outcome::Answered(found.clone()));
        }
        (self.position, found)
    }

    /// Tells the waiters that the store has failed, where there is nothing to load from.
    pub(super) fn guess(self) {
        if let Some(leader) = self.leader {
            leader.finish(Outcome::Guessed);
        }
    }

    /// Tells the waiters that the load failed, with the error if it can be shared.
    pub(super) fn fail(self, load: Option<Arc<FailedLoad>>) {
        if let Some(leader) = self.leader {
            leader.finish(Outcome::Failed(load));
        }
    }

    /// [`fail`](Self::fail) for an error that concerns this key alone.
    pub(super) fn fail_alone(self, error: Error, is_derived: bool) -> Failure {
        let keys = smallvec![Arc::clone(self.key())];
        self.fail(Some(Arc::new(FailedLoad { error: error.clone(), keys, is_derived })));
        Failure::ForAll(error)
    }
}
