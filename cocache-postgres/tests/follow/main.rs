//! A follower between a real PostgreSQL and a real Redis.

mod changes;
mod faults;
mod fleet;
mod keys;
mod refusals;
mod released;
mod tables;
mod visibility;
