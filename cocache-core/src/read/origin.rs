//! Where a read gets a value that no tier has.

use std::{any::Any, io, sync::Arc};

use cocache_api::{BoxError, BoxFuture, Error, Loaded};
use parking_lot::Mutex;

use crate::key::StorageKey;

/// Why a read has no answer.
#[derive(Debug)]
pub(crate) enum Failure {
    /// An error that every caller can have.
    Shared(Error),
    /// The caller's loader failed, and the caller has the error.
    Kept {
        /// Whether that error says that there is no such value.
        not_found: bool,
    },
}

impl Failure {
    /// Puts a loader's error aside for its caller.
    pub(crate) fn keep<E>(error: E, not_found: fn(&E) -> bool, slot: &Mutex<Option<E>>) -> Self {
        let not_found = not_found(&error);
        *slot.lock() = Some(error);
        Self::Kept { not_found }
    }

    /// Whether the source has answered that there is no such value, rather than failed to answer.
    pub(super) fn is_not_found(&self) -> bool {
        match self {
            Self::Shared(error) => is_not_found(error),
            Self::Kept { not_found } => *not_found,
        }
    }
}

/// Whether `error` is an [`io::ErrorKind::NotFound`], as it is, in a box or from a cache's source.
pub(crate) fn is_not_found<E: 'static>(error: &E) -> bool {
    let error: &dyn Any = error;
    let io = error.downcast_ref::<io::Error>();
    let io = io.or_else(|| error.downcast_ref::<BoxError>()?.downcast_ref());
    let io = io.or_else(|| error.downcast_ref::<Error>()?.cause().downcast_ref());
    io.is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// What a load found for one of its keys.
pub(crate) enum KeyLoad<V> {
    /// The value, or `None` if the source has none.
    Done(Option<Loaded<V>>),
    /// Nothing that may be cached or given to another caller. The key reads as having no value.
    Unknown,
    /// A call for this key alone failed.
    Failed(Error),
}

/// One result for each key, or the failure of one call for all of them.
pub(crate) type Loads<V> = Result<Vec<KeyLoad<V>>, Failure>;

/// The keys to load, each with its position in the read.
pub(crate) type Wanted = Vec<(usize, StorageKey)>;

/// Loads some keys of a read. It knows their type; the protocol does not.
pub(crate) type Load<'a, V> = dyn Fn(Wanted) -> BoxFuture<'a, Loads<V>> + Send + Sync + 'a;

pub(crate) enum Origin<'a, V> {
    /// A miss stays a miss.
    Nowhere,
    /// The cache's own source, whose load goes on when its callers have left.
    Source(Arc<Load<'static, V>>),
    /// A loader that may borrow from its caller, and ends with it.
    Caller(&'a Load<'a, V>),
    /// The same for a batch loader that can be called only once, and so waits for no other load.
    #[cfg_attr(not(feature = "macros"), expect(dead_code, reason = "only the macro has these"))]
    CallerOnce(&'a Load<'a, V>),
}

impl<V> Origin<'_, V> {
    pub(super) fn loads(&self) -> bool {
        !matches!(self, Self::Nowhere)
    }

    pub(super) fn loads_once(&self) -> bool {
        matches!(self, Self::CallerOnce(_))
    }
}
