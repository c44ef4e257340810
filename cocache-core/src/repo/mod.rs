//! What the code that `#[cocache]` generates calls. None of it is public API, except [`RepoKey`].
#![allow(
    missing_debug_implementations,
    missing_docs,
    clippy::missing_errors_doc,
    clippy::missing_panics_doc
)]

mod batch;
mod join;
mod key;
mod read;
mod shape;
mod write;

pub use self::{
    batch::{Batch, Held, ReadMany},
    join::Joined,
    key::RepoKey,
    read::{Miss, Read},
    shape::{NotText, Peel, SameKey, Shape, imagine, imagine_item, never, not_text, part, same},
    write::{AlwaysSucceeds, Keys, Returned, Write},
};
use crate::{CacheBuilder, CoherentCache, key::KeyFormat};
pub use crate::{key::Tag, local::Declared};

type Cache<V> = CoherentCache<RepoKey, V>;

pub fn builder<V: Send + Sync + 'static, T>(
    name: &str,
    has_tags: bool,
    wrap: impl FnOnce(Cache<V>) -> T + Send + 'static,
) -> CacheBuilder<RepoKey, V, T> {
    CacheBuilder::new(name.to_owned(), KeyFormat::Natural(RepoKey::write_text), wrap)
        .for_repository(has_tags)
}
