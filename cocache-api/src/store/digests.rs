use std::sync::Arc;

use crate::{BoxFuture, Error, RecordStore, Stored, Token};

/// A cached entry that a record was made from, as it was then.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Dependency {
    /// The [`address`](DigestStore::address) of the store that holds it.
    pub store: Arc<str>,
    /// What the storage keys of its cache start with.
    pub prefix: Arc<str>,
    /// The rest of its storage key.
    pub key: Arc<str>,
    /// Its digest, or the token if it is a tag. `None` if the key held no entry.
    pub digest: Option<Token>,
}

impl Dependency {
    /// See the fields.
    pub fn new(store: Arc<str>, prefix: Arc<str>, key: Arc<str>, digest: Option<Token>) -> Self {
        Self { store, prefix, key, digest }
    }

    /// Whether both are entries of one cache.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.store == other.store && self.prefix == other.prefix
    }
}

/// What a key holds, with the digest if that is a plain entry.
pub type DigestedLookup<V> = Result<(Stored<V>, Option<Token>), Error>;

/// For a store with records that can tell whether an entry is still the same. A value that is made from other
/// cached values then ends with them.
///
/// A record's *digest* is its [`id`](crate::Metadata::id). A plain entry's is any token that **is never equal
/// for two different values**, "missing" included. It need not be equal for equal ones, though that saves loads.
///
/// Such a store keeps a record's [`dependencies`](crate::Metadata::dependencies). Its plain
/// [`lease`](crate::DistributedCache::lease) leaves a record that has any in place, and answers
/// [`Changed`](crate::Claim::Changed). That is how an instance learns that its cache holds them.
pub trait DigestStore<V>: RecordStore<V> {
    /// Text without secrets that is equal only for stores with the same entries. It must not block.
    ///
    /// Where processes can have different texts for one store, as with two names of a host, leave this store's
    /// own out of a stored dependency, and put it back in when the record is read.
    fn address(&self) -> Arc<str>;

    /// The digest that a plain entry has once this very `value` is stored in it. `None` if it cannot be stored.
    fn digest(&self, value: Option<&Arc<V>>) -> Option<Token>;

    /// [`get_records`](RecordStore::get_records) with the digest of each plain entry, from the same read. Encoding
    /// the value again might give other bytes, as it does for a `HashMap`.
    fn get_digested<'s, 'k, 'f>(
        &'s self,
        keys: &'k [Arc<str>],
        version: Option<u32>,
    ) -> BoxFuture<'f, Vec<DigestedLookup<V>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;
}
