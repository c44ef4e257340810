//! The journal: updates that wait in the shared tier until they are in the source.

mod append;
mod counter;
mod entry;
mod position;
mod risk;
mod stream;

pub use append::{Append, AppendLimits, Appended, PutError};
pub use counter::{CounterState, CounterTicket, Increment};
pub use entry::{Flushed, JournalEntry, ReadLimits, Replayed, StreamState};
pub use position::{Epoch, Position};
pub use risk::{Loss, Risk};
pub use stream::{JournalStream, StreamId};
