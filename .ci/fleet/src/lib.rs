//! What the instances of both releases have in common, and how the soak test talks to them.

pub mod database;
pub mod protocol;
pub mod serve;
pub mod sink;
