use std::{sync::Arc, time::Duration};

use crate::{Epoch, Error, Position};

/// An update as a stream holds it.
#[derive(Debug)]
#[non_exhaustive]
pub struct JournalEntry<V> {
    /// Where it is, or was before it became a dead letter.
    pub position: Position,
    /// The version of its type.
    pub version: u32,
    /// The update, or why it cannot be decoded.
    pub update: Result<Arc<V>, Error>,
    /// Whether the stored update has a field that `update` lacks, as one from a newer release may.
    pub has_unknown_fields: bool,
    /// The text of the counter's key, if it adds to one.
    pub counter: Option<Arc<str>>,
    /// For a dead letter, why it is one.
    pub reason: Option<String>,
    /// For a dead letter, whether the source may have it all the same. That is so if it was set aside
    /// [in doubt](Flushed::in_doubt), and if the server has changed since it was appended: the new
    /// server may have missed its replay.
    pub in_doubt: bool,
}

impl<V> JournalEntry<V> {
    /// One that adds to no counter, and is no dead letter.
    pub fn new(position: Position, version: u32, update: Result<Arc<V>, Error>) -> Self {
        Self {
            position,
            version,
            update,
            has_unknown_fields: false,
            counter: None,
            reason: None,
            in_doubt: false,
        }
    }
}

/// How much one [`read`](crate::JournalStream::read) may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadLimits {
    /// This many entries.
    pub count: usize,
    /// No further entry once those so far take this many bytes.
    pub bytes: u64,
}

impl ReadLimits {
    /// See the fields.
    pub fn new(count: usize, bytes: u64) -> Self {
        Self { count, bytes }
    }
}

/// An entry that a flusher is done with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flushed {
    /// The entry's.
    pub position: Position,
    /// The entry's.
    pub counter: Option<Arc<str>>,
    /// If the sink has not applied it, the reason. It then becomes a dead letter.
    pub reason: Option<String>,
    /// For such an entry, whether the sink may have applied it after all.
    pub in_doubt: bool,
}

impl Flushed {
    /// An entry that the sink has applied, unless there is a `reason` why not.
    pub fn new<V>(entry: &JournalEntry<V>, reason: Option<String>) -> Self {
        Self { position: entry.position, counter: entry.counter.clone(), reason, in_doubt: false }
    }
}

/// What came of a [`replay`](crate::JournalStream::replay).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayed {
    /// The letter is an entry again.
    Done,
    /// There is no such letter.
    Absent,
    /// It is [in doubt](JournalEntry::in_doubt), and was left where it is.
    InDoubt,
}

/// How a stream is now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamState {
    /// The entries that have not been acknowledged.
    pub length: u64,
    /// The bytes that they take.
    pub bytes: u64,
    /// The first of those, and its age by the store's clock.
    pub oldest: Option<(Position, Duration)>,
    /// The epoch of the first.
    pub oldest_epoch: Option<Epoch>,
    /// No entry has a later position.
    pub newest: Position,
    /// That of the last entry that was acknowledged.
    pub acknowledged: Position,
    /// The dead letters.
    pub dead_letters: u64,
    /// The bytes that they take.
    pub dead_bytes: u64,
}
