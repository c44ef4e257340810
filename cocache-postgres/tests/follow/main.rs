//! A follower between a real PostgreSQL and a real Redis.

mod changes;
mod failovers;
mod faults;
mod fleet;
mod keys;
mod migrations;
mod nested;
mod refusals;
mod released;
mod service;
mod slots;
mod tables;
mod visibility;
