//! Where a read gets a value that no tier has.

use std::sync::Arc;

use cocache_api::{BoxFuture, Error, Loaded};
use parking_lot::Mutex;

/// Why a read has no answer.
#[derive(Debug)]
pub(crate) enum Failure {
    /// An error that every caller can have.
    Shared(Error),
    /// The caller's loader failed, and the caller has the error.
    Kept,
}

impl Failure {
    /// Puts a loader's error aside for its caller.
    pub(crate) fn keep<E>(error: E, slot: &Mutex<Option<E>>) -> Self {
        *slot.lock() = Some(error);
        Self::Kept
    }
}

/// One answer for each key of a load.
pub(crate) type Loads<V> = Result<Vec<Option<Loaded<V>>>, Failure>;

/// Loads the keys at the given positions of a read. It knows their type; the protocol does not.
pub(crate) type Load<'a, V> = dyn Fn(Vec<usize>) -> BoxFuture<'a, Loads<V>> + Send + Sync + 'a;

pub(crate) enum Origin<'a, V> {
    /// A miss stays a miss.
    Nowhere,
    /// The cache's own source, whose load goes on when its callers have left.
    Source(Arc<Load<'static, V>>),
    /// A loader that may borrow from its caller, and ends with it.
    Caller(&'a Load<'a, V>),
}

impl<V> Origin<'_, V> {
    pub(super) fn loads(&self) -> bool {
        !matches!(self, Self::Nowhere)
    }
}
