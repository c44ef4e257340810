//! What the code that `#[cocache]` generates calls. None of it is public API, except [`RepoKey`].
#![allow(
    missing_debug_implementations,
    missing_docs,
    clippy::missing_errors_doc,
    clippy::missing_panics_doc
)]

mod batch;
mod detached;
mod join;
mod key;
mod read;
mod shape;
mod write;

use std::{sync::Arc, time::Duration};

use cocache_api::Loaded;

pub use self::{
    batch::{Batch, Held, ReadMany},
    detached::{Errors, Owned, SharedError, keep, own},
    join::Joined,
    key::RepoKey,
    read::{Miss, Read},
    shape::{NotText, Peel, SameKey, Shape, imagine, imagine_item, never, not_text, part, same},
    write::{AlwaysSucceeds, Keys, Returned, Write},
};
use crate::{CacheBuilder, CoherentCache, cache::Methods, key::KeyFormat};
pub use crate::{key::Tag, local::Declared};

/// A method's own TTL for a value, if it has one.
pub type Ttl<V> = fn(&V) -> Option<Duration>;

fn loaded<V>(value: Arc<V>, ttl: Ttl<V>) -> Loaded<V> {
    match ttl(&value) {
        Some(ttl) => Loaded::new(value).with_ttl(ttl),
        None => Loaded::new(value),
    }
}

type Cache<V> = CoherentCache<RepoKey, V>;

pub fn builder<V: Send + Sync + 'static, T>(
    name: &str,
    have_tags: bool,
    detach: bool,
    wrap: impl FnOnce(Cache<V>) -> T + Send + 'static,
) -> CacheBuilder<RepoKey, V, T> {
    CacheBuilder::new(name.to_owned(), KeyFormat::Natural(RepoKey::write_text), wrap)
        .for_repository(Methods { have_tags, detach })
}
