//! The buses that need no server.

mod local;
mod no_op;

pub use self::{local::LocalBus, no_op::NoOpBus};
