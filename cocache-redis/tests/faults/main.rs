//! Faults on real servers, with traffic running and default settings. Each test ends with no read
//! failed, nothing stale, and no task or connection left.

mod cluster;
mod fleet;
mod handover;
mod network;
mod sentinel;
mod server;
