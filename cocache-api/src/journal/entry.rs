use std::{sync::Arc, time::Duration};

use crate::{Error, Position};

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
    /// For a dead letter, why it is one.
    pub reason: Option<String>,
}

impl<V> JournalEntry<V> {
    /// One without a reason.
    pub fn new(position: Position, version: u32, update: Result<Arc<V>, Error>) -> Self {
        Self { position, version, update, has_unknown_fields: false, reason: None }
    }
}

/// How a stream is now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamState {
    /// The entries that have not been acknowledged.
    pub length: u64,
    /// The first of those, and its age by the store's clock.
    pub oldest: Option<(Position, Duration)>,
    /// No entry has a later position.
    pub newest: Position,
    /// The dead letters.
    pub dead_letters: u64,
}
