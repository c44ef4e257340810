//! What the TCK does not reach: time, outages and the parts around the protocol. Time is virtual
//! here, so a sleep is exact and takes none.

mod audit;
mod batches;
mod closing;
#[cfg(feature = "serde")]
mod config;
mod contention;
mod derived;
mod eager_leases;
mod failover;
mod filter;
mod fresh;
mod grace;
mod joins;
mod keys;
mod late_commits;
mod link;
mod loads;
mod local;
mod nested;
mod observing;
mod outages;
mod queue;
mod refresh;
mod registry;
mod required_fences;
mod runtimes;
mod settings;
mod sharing;
mod sourceless;
mod tags;
mod transactions;
mod trust;
mod values;
mod watch;
mod world;
mod write_behind;
mod writes;
