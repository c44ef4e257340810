use std::time::Duration;

use crate::Position;

/// What a store knows of a shared counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CounterState {
    /// Its total, with every increment so far.
    Total(i64),
    /// It has to be started. The number is the stream's *generation*, which changes whenever the
    /// stream's counters can no longer be trusted: with the epoch, a dead letter or a replay.
    Cold(u64),
    /// From a start: entries after the given position are gone, up to this one.
    Trimmed(Position),
    /// From a start that has not reached the end of the stream: the total up to this position.
    Partial(i64, Position),
}

/// What a cold counter is started from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CounterStart {
    /// That of the stream before the source was read.
    pub generation: u64,
    /// The total of all increments up to `position`.
    pub total: i64,
    /// The sink's position at that total.
    pub position: Position,
    /// How long the counter lasts.
    pub ttl: Duration,
}

impl CounterStart {
    /// See the fields.
    pub fn new(generation: u64, total: i64, position: Position, ttl: Duration) -> Self {
        Self { generation, total, position, ttl }
    }
}
