//! Loads that own their arguments, and so can go on without their caller.

use std::{fmt, io, sync::Arc};

use cocache_api::{Error, ErrorKind};
use parking_lot::Mutex;

use super::{Cache, Unanswered};
use crate::{
    audit::Sample,
    key::{PerKey, Target},
    local::ValueTags,
    read::{Entries, Failure, KeyLoad, Load, Loader, Wanted},
};

#[diagnostic::on_unimplemented(
    message = "a `detached` or `shared` read keeps its arguments, and cannot keep a `{Self}`",
    label = "this has to be `Clone + Send + Sync + 'static`, or a reference to something that is"
)]
pub trait Owned: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Owned for T {}

/// For an argument that is a reference.
pub fn own<T: ToOwned<Owned: Owned> + ?Sized>(argument: &T) -> T::Owned {
    argument.to_owned()
}

/// For any other argument.
pub fn keep<T: Owned>(argument: &T) -> T {
    argument.clone()
}

#[diagnostic::on_unimplemented(
    message = "a `shared` read gives one error to all its callers, and cannot do that with `{Self}`",
    label = "this error has to be `Clone + Sync + From<cocache_core::Error>`",
    note = "`From` makes the error for `load_timeout`",
    note = "write `detached` in place of `shared` to leave each caller its own error"
)]
pub trait SharedError: Clone + From<Error> + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<E: Clone + From<Error> + Send + Sync + 'static> SharedError for E {}

/// What becomes of a method's errors.
pub enum Errors<E> {
    /// Each stays with the caller whose load it ended.
    Kept,
    Shared {
        wrap: fn(E, io::ErrorKind) -> Error,
        unwrap: fn(Error) -> E,
    },
}

impl<E> Errors<E> {
    pub fn shared() -> Self
    where
        E: SharedError,
    {
        Self::Shared {
            // The `io::Error` around it tells the cache whether it means "not found".
            wrap: |error, kind| {
                Error::new(ErrorKind::Source, io::Error::new(kind, MethodError(error)))
            },
            unwrap: |error| {
                let inner = error.cause().downcast_ref().and_then(io::Error::get_ref);
                match inner.and_then(|inner| inner.downcast_ref::<MethodError<E>>()) {
                    Some(MethodError(own)) => own.clone(),
                    None => error.into(),
                }
            },
        }
    }
}

struct MethodError<E>(E);

impl<E> fmt::Debug for MethodError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cached method returned an error")
    }
}

impl<E> fmt::Display for MethodError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl<E> std::error::Error for MethodError<E> {}

/// Reads `misses` as a cache with a source does. The error is `None` if the method has none for it.
pub(super) async fn read<V, E, F>(
    cache: &Cache<V>,
    misses: &[Target],
    of_value: Option<ValueTags<V>>,
    errors: Errors<E>,
    not_found: fn(&E) -> bool,
    call: impl Fn(Wanted) -> F + Send + Sync + 'static,
) -> Result<Entries<V>, Unanswered<E>>
where
    V: Send + Sync + 'static,
    E: Send + 'static,
    F: Future<Output = Result<PerKey<KeyLoad<V>>, E>> + Send + 'static,
{
    let (wrap, unwrap) = match errors {
        Errors::Kept => (None, None),
        Errors::Shared { wrap, unwrap } => (Some(wrap), Some(unwrap)),
    };
    let kept = Arc::new(Mutex::new(None));
    let slot = Arc::clone(&kept);
    let fail = move |error| match wrap {
        Some(wrap) if not_found(&error) => Failure::ForAll(wrap(error, io::ErrorKind::NotFound)),
        Some(wrap) => Failure::ForAll(wrap(error, io::ErrorKind::Other)),
        None => Failure::keep(error, not_found, &slot),
    };
    let loader = Loader::Detached(loader(cache, call, fail));
    cache.instance().reader.read(misses, of_value, &loader).await.map_err(|failure| match failure {
        Failure::ForAll(error) if error.kind() == ErrorKind::Reentrant => Unanswered::Cache,
        Failure::ForAll(error) => unwrap.map(|unwrap| unwrap(error)).into(),
        Failure::CallerOnly { .. } => kept.lock().take().into(),
    })
}

/// Audits a sampled hit with `call`, which knows the key as its first.
pub(super) fn audit<V, E, F>(
    cache: &Cache<V>,
    sample: Sample<V>,
    call: impl Fn(Wanted) -> F + Send + Sync + 'static,
) where
    V: Send + Sync + 'static,
    F: Future<Output = Result<PerKey<KeyLoad<V>>, E>> + Send + 'static,
{
    sample.audit(loader(cache, call, |_| Failure::CallerOnly { not_found: false }), 0);
}

fn loader<V, E, F>(
    cache: &Cache<V>,
    call: impl Fn(Wanted) -> F + Send + Sync + 'static,
    fail: impl Fn(E) -> Failure + Clone + Send + Sync + 'static,
) -> Arc<Load<'static, V>>
where
    V: Send + Sync + 'static,
    F: Future<Output = Result<PerKey<KeyLoad<V>>, E>> + Send + 'static,
{
    let limits = Arc::clone(&cache.instance().limits);
    cache.carry(Arc::new(move |wanted| {
        let (call, limits, fail) = (call(wanted), Arc::clone(&limits), fail.clone());
        Box::pin(async move { limits.in_time(call).await.map_err(Failure::ForAll)?.map_err(fail) })
    }))
}
