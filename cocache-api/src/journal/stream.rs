use std::{fmt, sync::Arc, time::Duration};

use super::{
    Append, AppendLimits, Appended, CounterState, CounterTicket, Epoch, Flushed, Increment,
    JournalEntry, Position, PutError, ReadLimits, Replayed, Risk, StreamState,
};
use crate::{BoxFuture, Error, Token};

/// Names one stream of a journal. It displays as `views:3`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamId {
    /// The journal's name. It has no braces.
    pub journal: String,
    /// The stream's number, from 0.
    pub index: u16,
    /// How many streams the journal has.
    pub count: u16,
    /// What the entries are for, such as `counters of "cocache:views:"`. It is empty for a tool that
    /// works on any journal.
    pub owner: String,
}

impl StreamId {
    /// One without an owner.
    pub fn new(journal: impl Into<String>, index: u16, count: u16) -> Self {
        Self { journal: journal.into(), index, count, owner: String::new() }
    }

    /// The same with an [`owner`](Self::owner).
    #[must_use]
    pub fn owned_by(self, owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), ..self }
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
/// - each method is one atomic step, except that `read`, `dead_letters` and `increments` may take
///   several;
/// - positions grow from entry to entry, and a server that may have lost entries begins an [`Epoch`];
/// - an entry stays until it is acknowledged. Only a counter may be dropped at any time;
/// - once the stream has been claimed or written with one [`count`](StreamId::count), every method
///   fails with [`Config`](crate::ErrorKind::Config) for another, since keys would change their
///   streams. The same holds for another [`owner`](StreamId::owner), while entries are waiting.
pub trait JournalStream<V>: Send + Sync {
    /// Fixes the journal's number of streams, if that is still open.
    fn claim<'s, 'f>(&'s self) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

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
    /// Like every step of a flusher, it has to work when the store is full.
    fn lease<'s, 'f>(&'s self, token: Token, ttl: Duration) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Ends the lease, if `token` has it.
    fn release<'s, 'f>(&'s self, token: Token) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

    /// The first entries of `epoch`. There are none if the stream's epoch of that number has another id.
    fn read<'s, 'f>(
        &'s self,
        epoch: Epoch,
        limits: ReadLimits,
    ) -> BoxFuture<'f, Result<Vec<JournalEntry<V>>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Agrees on the entries that a batch which ends at the odd position `to` leaves out, besides
    /// the last. The first proposal for a position holds, and is returned to all, until the entry
    /// there is acknowledged.
    fn agree_on_skips<'s, 'f>(
        &'s self,
        to: Position,
        proposal: Vec<Position>,
    ) -> BoxFuture<'f, Result<Vec<Position>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Removes `entries`, which are the first of `epoch`, as far as the stream has them.
    ///
    /// Each that has a reason becomes a dead letter, and its counter becomes cold. If some were not
    /// there, the counters of all of them become cold, since they may have been started without them.
    fn acknowledge<'s, 'f>(
        &'s self,
        epoch: Epoch,
        entries: Vec<Flushed>,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

    /// The first `count` dead letters after a position, or all if there are fewer.
    fn dead_letters<'s, 'f>(
        &'s self,
        after: Position,
        count: usize,
    ) -> BoxFuture<'f, Result<Vec<JournalEntry<V>>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Moves a dead letter to the end of the stream, however long that is, and makes its counter cold.
    /// One that is in doubt moves only with `force`.
    fn replay<'s, 'f>(
        &'s self,
        position: Position,
        force: bool,
    ) -> BoxFuture<'f, Result<Replayed, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Removes a dead letter. Returns whether there was one.
    fn discard<'s, 'f>(&'s self, position: Position) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        Self: 'f;

    /// The counter's total. If it is cold, all who ask get one ticket, which lasts for `ttl` from now,
    /// or until the counter is started or made cold again.
    fn counter<'s, 'f>(
        &'s self,
        key: Arc<str>,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<CounterState, Error>>
    where
        's: 'f,
        Self: 'f;

    /// The entries that add to a cold counter, in order. Their cost should not grow with the others.
    fn increments<'s, 'f>(&'s self, key: Arc<str>) -> BoxFuture<'f, Result<Vec<Increment>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Sets a cold counter to `total` for `ttl`, if its ticket is still this one. Returns its total,
    /// or `None` if it stays cold.
    fn start_counter<'s, 'f>(
        &'s self,
        key: Arc<str>,
        ticket: CounterTicket,
        total: i64,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<Option<i64>, Error>>
    where
        's: 'f,
        Self: 'f;

    /// Makes all of the stream's counters cold.
    fn reset_counters<'s, 'f>(&'s self) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

    /// The server's settings under which it can lose entries: none, unless this is implemented.
    fn risks<'s, 'f>(&'s self) -> BoxFuture<'f, Result<Vec<Risk>, Error>>
    where
        's: 'f,
        Self: 'f,
    {
        Box::pin(async { Ok(Vec::new()) })
    }
}
