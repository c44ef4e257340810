//! What the code that `#[cocache]` generates calls. None of it is public API, except [`RepoKey`].
#![allow(
    missing_debug_implementations,
    missing_docs,
    clippy::missing_errors_doc,
    clippy::missing_panics_doc
)]

mod batch;
mod detached;
mod handle;
mod join;
mod key;
mod kinds;
mod many;
mod not_found;
mod read;
mod refusal;
mod shape;
mod write;

use std::{sync::Arc, time::Duration};

use cocache_api::{BoxFuture, Error, Loaded};
pub use cocache_api::{KeyLayout, SourceIdentity};
pub use tokio::join;

pub use self::{
    batch::BatchRead,
    detached::{Errors, Owned, SharedError, keep, own},
    handle::Handle,
    join::Joined,
    key::RepoKey,
    kinds::{FirstPart, Kind, NoTenant, Suits, parts_of, suits},
    many::{Held, ReadMany, ReadRows},
    not_found::{Fault, OtherFault},
    read::{Read, SlowRead},
    refusal::{CannotRefuse, Refuse, Returns, fence_error},
    shape::{
        AsDeclared, NotText, Peel, SameKey, Shape, as_declared, imagine, imagine_item, is_newtype,
        never, not_text, part, same,
    },
    write::{AlwaysSucceeds, Keys, OnSuccess, Outcome, Returned, Write},
};
use crate::{CacheBuilder, CloseError, CoherentCache, instance, key::KeyFormat};
pub use crate::{
    cache::Methods,
    fresh::declared_fresh,
    key::{KeyRef, Tag, write_part},
    local::Declared,
};

/// A method's own TTL for a value, if it has one.
pub type Ttl<V> = fn(&V) -> Option<Duration>;

fn loaded<V>(value: Arc<V>, ttl: Ttl<V>) -> Loaded<V> {
    match ttl(&value) {
        Some(ttl) => Loaded::new(value).with_ttl(ttl),
        None => Loaded::new(value),
    }
}

/// Why a read has no value for its method to return.
enum Unanswered<E> {
    /// The method has been called, and has failed.
    Method(E),
    /// The cache has failed, or the method has asked for its own key. It is then called through.
    Cache,
}

impl<E> From<Option<E>> for Unanswered<E> {
    fn from(error: Option<E>) -> Self {
        error.map_or(Self::Cache, Self::Method)
    }
}

/// Calls a method that the cache cannot answer for. It still takes its turn under `max_concurrent_loads`.
async fn call_through<V: Send + Sync + 'static, F: Future>(
    cache: &Cache<V>,
    call: impl FnOnce() -> F,
) -> F::Output {
    cache.instance().input.note_bypass(None);
    Box::pin(cache.instance().limits.whenever_in_turn(async { call().await })).await
}

type Cache<V> = CoherentCache<RepoKey, V>;

pub fn builder<V: Send + Sync + 'static, T>(
    name: String,
    methods: Methods,
    keys: KeyLayout,
    wrap: impl FnOnce(Cache<V>) -> T + Send + 'static,
) -> CacheBuilder<RepoKey, V, T> {
    let format = KeyFormat::Natural { write: RepoKey::write_text, as_number: |_| None };
    CacheBuilder::new(name, format, wrap).for_repository(methods).with_key_layout(keys)
}

/// The name of the cache that a family of keys has to itself.
pub fn name_of(repository: &str, family: &str) -> String {
    format!("{repository}.{family}")
}

/// For a cache of a repository that could not be built as a whole. It gives up its prefix, so that
/// the build can be tried again.
pub fn abandon<V: Send + Sync + 'static>(built: Result<Cache<V>, Error>) -> Option<Error> {
    built.map(|cache| cache.instance().unlist()).err()
}

pub fn first_error<const N: usize>(errors: [Option<Error>; N]) -> Error {
    errors.into_iter().flatten().next().expect("a build that has failed has an error")
}

pub async fn close_all(
    closes: Vec<BoxFuture<'_, Result<(), CloseError>>>,
) -> Result<(), CloseError> {
    instance::close_all(closes).await
}

/// Hides a call's type, for the reason given at [`BatchRead::read`].
pub fn boxed<'a, T>(call: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    Box::pin(call)
}
