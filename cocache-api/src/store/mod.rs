//! The shared tier.

mod built;
mod capabilities;
mod catalog;
mod digests;
mod distributed;
mod intents;
mod layout;
mod lease;
mod markers;
mod publishing;
mod records;
mod replicas;
mod tokens;
mod write;

pub use built::{BuiltCaches, CacheIdentity, SourceIdentity};
pub use capabilities::{Capabilities, ClearCursor, Partition};
pub use catalog::{CacheDescription, CacheUse, CatalogEntry, CatalogStore};
pub use digests::{Dependency, DigestStore, DigestedLookup};
pub use distributed::DistributedCache;
pub use intents::{Intent, IntentStore};
pub use layout::KeyLayout;
pub use lease::{Claim, Token};
pub use markers::{Marker, MarkerStore, ServerState, ServerStates};
pub use publishing::PublishingStore;
pub use records::{Metadata, Record, RecordStore, RecordWrite, Seen, Stored};
pub use replicas::ReplicatedStore;
pub use tokens::{TagToken, TokenStore};
pub use write::StoreWrite;

use crate::{BoxFuture, CacheValue, Error};

/// A store's answer for one key: an entry, a miss or an error.
pub type Lookup<V> = Result<Option<CacheValue<V>>, Error>;

/// A [`Lookup`] whose entry comes with its value's size in bytes, which is 0 if that is not known.
pub type SizedLookup<V> = Result<Option<(CacheValue<V>, usize)>, Error>;

/// Entries by storage key. Storage only: the cache decides what is kept and for how long.
///
/// An implementor guarantees that:
///
/// - each operation on a key is atomic, and is seen by every client once it has returned;
/// - keys are compared exactly, and may hold any text up to 8 KiB;
/// - a value and a [`Missing`](CacheValue::Missing) entry are never mistaken for each other.
///
/// It may lose any entry at any time. It needs no timeouts or retries: the cache drops a future
/// that takes too long, and allows for the request being applied later.
pub trait CacheStore<V>: Send + Sync {
    /// The entry under `key` with its expiry, or `None` if there is none or it has expired. A lease
    /// or a fence also reads as `None`.
    ///
    /// An entry that cannot be read is an error of kind
    /// [`Undecodable`](crate::ErrorKind::Undecodable), which the cache counts as a miss.
    fn get<'s, 'k, 'f>(&'s self, key: &'k str) -> BoxFuture<'f, Lookup<V>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;

    /// Replaces the entry or lease under `key`. An entry that has expired evicts instead, and so
    /// does any entry if a fence stands.
    ///
    /// A value that cannot be stored is an error of kind [`TooLarge`](crate::ErrorKind::TooLarge)
    /// or [`Unencodable`](crate::ErrorKind::Unencodable), and changes nothing.
    fn set<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        entry: CacheValue<V>,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;

    /// Removes the entry or lease under `key`, if there is one, even when the store is full. A
    /// fence stays, and becomes contended.
    fn evict<'s, 'k, 'f>(&'s self, key: &'k str) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;
}
