use std::{sync::Arc, time::Duration};

use crate::{BoxFuture, CacheValue, Claim, Dependency, Error, Token};

/// What a store keeps beside the value of an entry that has tags, grace, a schema version or dependencies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Tells this record from every other that its key has held.
    pub id: Token,
    /// The schema version of the value.
    pub version: Option<u32>,
    /// The text of each tag, in ascending order, with its token if the writer had one.
    pub tags: Vec<(Arc<str>, Option<Token>)>,
    /// How long the store keeps the record after its entry has expired.
    pub grace: Duration,
    /// The cached entries that it was made from, in ascending order. Only a store that has
    /// [`digests`](crate::DistributedCache::digests) gets any.
    pub dependencies: Arc<[Dependency]>,
}

impl Metadata {
    /// With no version, tags, grace or dependencies.
    pub fn new(id: Token) -> Self {
        Self {
            id,
            version: None,
            tags: Vec::new(),
            grace: Duration::ZERO,
            dependencies: Arc::default(),
        }
    }
}

/// An entry with its [`Metadata`].
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<V> {
    /// The entry, which may have expired and be under grace.
    pub entry: CacheValue<V>,
    /// What is kept beside it.
    pub metadata: Arc<Metadata>,
    /// How long ago it was stored, by the store's clock. A write ignores it.
    pub age: Duration,
    /// The [`value_size`](crate::DistributedCache::value_size) of its value, or 0 if the read has not
    /// shown it. A write ignores it.
    pub size: usize,
}

impl<V> Record<V> {
    /// A record that has just been made.
    pub fn new(entry: CacheValue<V>, metadata: impl Into<Arc<Metadata>>) -> Self {
        Self { entry, metadata: metadata.into(), age: Duration::ZERO, size: 0 }
    }
}

impl<V> Clone for Record<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), metadata: Arc::clone(&self.metadata), ..*self }
    }
}

/// What a key holds, for a reader that knows records.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stored<V> {
    /// Nothing, a lease, a fence, or something foreign.
    Nothing,
    /// An entry without metadata.
    Plain(CacheValue<V>),
    /// A record of the reader's version.
    Record(Record<V>),
    /// An entry or a record that is of another version, or cannot be decoded.
    Unreadable(Seen),
}

impl<V> Stored<V> {
    /// What a lease has to name to take its place.
    pub fn seen(&self) -> Seen {
        match self {
            Self::Nothing => Seen::Nothing,
            Self::Plain(_) => Seen::Plain,
            Self::Record(record) => Seen::Record(record.metadata.id),
            Self::Unreadable(seen) => *seen,
        }
    }
}

/// What a reader has found under a key, and cannot use. A store has to tell all of these apart, so
/// the list will not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// No entry and no record.
    Nothing,
    /// An entry without metadata.
    Plain,
    /// The record with this [`id`](Metadata::id).
    Record(Token),
}

/// The condition under which a record is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordWrite {
    /// That of [`set`](crate::CacheStore::set).
    Set,
    /// That of [`fill`](crate::DistributedCache::fill).
    Fill(Token),
    /// That of [`unfence`](crate::DistributedCache::unfence).
    Unfence(Token),
}

/// For a store with fences that can keep [`Record`]s, which tags, grace and schema versions need.
///
/// A record lives in its entry's own place. To the store's other methods it is a miss, which a
/// lease replaces and every other write removes. A record can also carry one lease, which `fill`
/// and `release` honour like any other, and which goes when the record does.
pub trait RecordStore<V>: Send + Sync {
    /// What each key holds, in the same order. With a `version`, a plain entry is unreadable.
    /// **It never decodes the value of another version.**
    fn get_records<'s, 'k, 'f>(
        &'s self,
        keys: &'k [Arc<str>],
        version: Option<u32>,
    ) -> BoxFuture<'f, Vec<Result<Stored<V>, Error>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;

    /// [`lease_many`](crate::DistributedCache::lease_many) for keys that may hold what was seen.
    ///
    /// A plain entry that was seen is replaced by the lease. A record that was seen stays, and
    /// carries it. Any other entry or record is [`Changed`](Claim::Changed).
    fn lease_records<'s, 'k, 'f>(
        &'s self,
        keys: &'k [(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> BoxFuture<'f, Vec<Result<Claim<V>, Error>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;

    /// Stores `record` until its grace has passed. It gives `false` for a fill that was refused. A
    /// record whose entry has expired already is treated as such an entry is.
    fn write_record<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        write: RecordWrite,
        record: Record<V>,
    ) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f;
}
