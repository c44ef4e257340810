use std::{fmt, sync::Arc, time::Duration};

use super::{
    Append, AppendLimits, Appended, CounterStart, CounterState, JournalEntry, Position, PutError,
    StreamState,
};
use crate::{BoxFuture, Error, Token};

/// Names one stream of a journal. It displays as `views:3`, which is how a sink knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamId {
    /// The journal's name. It has no braces.
    pub journal: String,
    /// The stream's number, from 0.
    pub index: u16,
    /// How many streams the journal has.
    pub count: u16,
}

impl StreamId {
    /// See the fields.
    pub fn new(journal: impl Into<String>, index: u16, count: u16) -> Self {
        Self { journal: journal.into(), index, count }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.journal, self.index)
    }
}

/// One stream of a journal, with its lease, its dead letters and its counters.
///
/// An implementor guarantees that:
///
/// - each method is one atomic step, except that `read` and `dead_letters` may take several;
/// - positions only grow, even after the store has lost data: see [`Position`];
/// - an entry stays until it is acknowledged. Only a counter may be dropped at any time;
/// - once the stream has been written with one [`count`](StreamId::count), `state` and `append` with
///   another fail with [`Config`](crate::ErrorKind::Config), since keys would change their streams.
pub trait JournalStream<V>: Send + Sync {
    /// Adds `entries` in their order, and answers for each. **Never send one request twice.**
    fn append<'s, 'f>(
        &'s self,
        entries: Vec<Append<V>>,
        limits: AppendLimits,
    ) -> BoxFuture<'f, Result<Vec<Appended>, PutError>>
    where
        's: 'f,
        Self: 'f;

    /// How the stream is now.
    fn state<'s, 'f>(&'s self) -> BoxFuture<'f, Result<StreamState, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Grants or renews the lease for `ttl`, unless another token has it. Returns whether it did.
    /// Like `acknowledge`, it has to work when the store is full.
    fn lease<'s, 'f>(&'s self, token: Token, ttl: Duration) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Ends the lease, if `token` has it.
    fn release<'s, 'f>(&'s self, token: Token) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

    /// The first `count` entries after a position, or all if there are fewer.
    fn read<'s, 'f>(
        &'s self,
        after: Position,
        count: usize,
    ) -> BoxFuture<'f, Result<Vec<JournalEntry<V>>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Removes the entries up to `position`, at which the sink is. If that [skips](Position::skipped)
    /// an entry, the entry becomes a dead letter with this `reason`, and the generation changes.
    fn acknowledge<'s, 'f>(
        &'s self,
        position: Position,
        reason: String,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

    /// As `read`, for the dead letters.
    fn dead_letters<'s, 'f>(
        &'s self,
        after: Position,
        count: usize,
    ) -> BoxFuture<'f, Result<Vec<JournalEntry<V>>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Moves a dead letter to the end of the stream, however long that is, and changes the generation.
    /// Returns whether there was one.
    fn replay<'s, 'f>(&'s self, position: Position) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Removes a dead letter. Returns whether there was one.
    fn discard<'s, 'f>(&'s self, position: Position) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        Self: 'f;

    /// The counter's total, or [`Cold`](CounterState::Cold) if it was not started in this generation.
    fn counter<'s, 'f>(&'s self, key: Arc<str>) -> BoxFuture<'f, Result<CounterState, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Sets a cold counter to the start's total plus its increments after the start's position.
    ///
    /// It answers as `counter` does if the counter is not cold, or if the generation is another. It
    /// answers [`Trimmed`](CounterState::Trimmed) if a later position has been acknowledged. On a long
    /// stream it may stop early, change nothing, and answer [`Partial`](CounterState::Partial).
    fn start_counter<'s, 'f>(
        &'s self,
        key: Arc<str>,
        start: CounterStart,
    ) -> BoxFuture<'f, Result<CounterState, Error>>
    where
        's: 'f,
        Self: 'f;

    /// The server's settings under which it can lose entries, each as a sentence with its remedy.
    fn risks<'s, 'f>(&'s self) -> BoxFuture<'f, Vec<String>>
    where
        's: 'f,
        Self: 'f,
    {
        Box::pin(async { Vec::new() })
    }
}
