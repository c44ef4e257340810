//! Faults on real servers. The tests on a `Fleet` have traffic running and default settings, and end
//! with no read failed, nothing stale, and no task or connection left. The faults that make no
//! noise are tested with no traffic, which would give them away.

mod clearing;
mod cluster;
mod fleet;
mod fresh;
mod frozen;
mod handover;
mod idle;
mod journal;
mod managed;
mod moved;
mod network;
mod pair;
mod replica_reads;
mod restore;
mod sentinel;
mod server;
mod sourceless;
