//! The user's code that gives a value which no tier has, and how it is called.

use std::{any::Any, io, pin::pin, sync::Arc};

use cocache_api::{BoxError, BoxFuture, Error, Loaded};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::{limits::LoadLimits, reentry::Enclosing};
use crate::{
    derived::Inputs,
    key::{PerKey, StorageKey},
};

/// Why a read has no answer.
#[derive(Debug)]
pub(crate) enum Failure {
    /// An error that every caller can have.
    ForAll(Error),
    /// The caller's loader failed, and the caller has the error.
    CallerOnly {
        /// Whether that error says that there is no such value.
        not_found: bool,
    },
}

impl Failure {
    /// Puts a loader's error aside for its caller.
    pub(crate) fn keep<E>(error: E, not_found: fn(&E) -> bool, slot: &Mutex<Option<E>>) -> Self {
        let not_found = not_found(&error);
        *slot.lock() = Some(error);
        Self::CallerOnly { not_found }
    }

    /// Whether the source has answered that there is no such value, rather than failed to answer.
    pub(super) fn is_not_found(&self) -> bool {
        match self {
            Self::ForAll(error) => is_not_found(error),
            Self::CallerOnly { not_found } => *not_found,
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
pub(crate) type Loads<V> = Result<PerKey<KeyLoad<V>>, Failure>;

/// The keys to load, each with its position in the read.
pub(crate) type Wanted = PerKey<(usize, StorageKey)>;

/// Loads some keys of a read. It knows their type; the protocol does not.
pub(crate) type Load<'a, V> = dyn Fn(Wanted) -> BoxFuture<'a, Loads<V>> + Send + Sync + 'a;

pub(crate) enum Loader<'a, V> {
    /// A miss stays a miss.
    None,
    /// It owns what it needs, as the cache's own source does, and goes on when its callers have left.
    Detached(Arc<Load<'static, V>>),
    /// It may borrow from its caller, and ends with it.
    Borrowed(&'a Load<'a, V>),
    /// The same for a batch loader that can be called only once.
    #[cfg_attr(not(feature = "macros"), expect(dead_code, reason = "only the macro has these"))]
    BorrowedOnce(&'a Load<'a, V>),
}

impl<V> Loader<'_, V> {
    pub(super) fn loads(&self) -> bool {
        !matches!(self, Self::None)
    }

    /// Loads the `wanted` keys for the read `caller`, within the cache's limits, and counts that. What
    /// the user's code reads from any cache meanwhile is noted in `inputs`.
    pub(super) async fn call(
        &self,
        limits: &LoadLimits,
        caller: u64,
        inputs: Option<Arc<Inputs>>,
        wanted: Wanted,
    ) -> Loads<V> {
        let (keys, began, cache) = (wanted.len(), Instant::now(), &**limits.monitor.name());
        let sole_key = if let [(_, key)] = &wanted[..] { Some(Arc::clone(key)) } else { None };
        let load = async {
            match self {
                Self::None => Ok(wanted.iter().map(|_| KeyLoad::Unknown).collect()),
                // It may make several calls, and applies the limits to each.
                Self::Detached(load) => load(wanted).await,
                Self::Borrowed(load) | Self::BorrowedOnce(load) => {
                    let loads = limits.in_turn(async { load(wanted).await }).await;
                    loads.unwrap_or_else(|error| Err(Failure::ForAll(error)))
                }
            }
        };
        let load = pin!(load);
        let loads =
            Inputs::collect(inputs, Enclosing::enter(limits.address(), caller, sole_key, load))
                .instrument(tracing::debug_span!("cocache.load", cache, keys))
                .await;
        let has_failed = |load: &&KeyLoad<V>| matches!(load, KeyLoad::Failed(_));
        let failed = loads.as_ref().map_or(keys, |loads| loads.iter().filter(has_failed).count());
        limits.monitor.loaded(keys, failed, began.elapsed());
        loads
    }
}
