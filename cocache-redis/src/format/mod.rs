//! Format version 1: what is written to Redis. Fleets of mixed versions depend on every byte.
//!
//! The layout of leases and fences is in `store/entry.lua`.

pub(crate) mod event;
pub(crate) mod marker;
pub(crate) mod value;
