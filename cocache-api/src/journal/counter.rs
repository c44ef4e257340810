use crate::{Epoch, Position};

/// What a store knows of a shared counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CounterState {
    /// Its total, with every increment so far.
    Total(i64),
    /// It has to be started, and takes no increment until then.
    Cold {
        /// For [`start_counter`](crate::JournalStream::start_counter).
        ticket: CounterTicket,
        /// `false` if it is certain that none of the stream's entries adds to it.
        may_have_increments: bool,
    },
}

/// Proves that a counter has been cold, and that no increment of it was added, ever since the ticket
/// was given out. So a total that was worked out in that time is still right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterTicket(pub u64);

/// An entry that adds to a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Increment {
    /// The entry's epoch.
    pub epoch: Epoch,
    /// The entry's position.
    pub position: Position,
    /// What it adds.
    pub amount: i64,
}

impl Increment {
    /// See the fields.
    pub fn new(epoch: Epoch, position: Position, amount: i64) -> Self {
        Self { epoch, position, amount }
    }
}
