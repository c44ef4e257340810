//! Announcing changes to the other instances, and the buses that need no server.

mod announcer;
mod local;
mod no_op;

pub(crate) use self::announcer::Announcer;
pub use self::{local::LocalBus, no_op::NoOpBus};
