//! The journal: updates that wait in the shared tier until they are in the source.

mod append;
mod counter;
mod entry;
mod position;
mod stream;

pub use append::{Append, AppendLimits, Appended, PutError};
pub use counter::{CounterStart, CounterState};
pub use entry::{JournalEntry, StreamState};
pub use position::Position;
pub use stream::{JournalStream, StreamId};
