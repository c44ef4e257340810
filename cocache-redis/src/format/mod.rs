//! What is written to Redis. Fleets of mixed versions depend on every byte.
//!
//! The layout of leases and fences is in `store/key.lua`.

pub(crate) mod catalog;
pub(crate) mod event;
pub(crate) mod intent;
pub(crate) mod journal;
pub(crate) mod marker;
pub(crate) mod namespace;
pub(crate) mod record;
pub(crate) mod slots;
pub(crate) mod value;
