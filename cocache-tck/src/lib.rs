//! Checks a store, a bus, a local tier or a journal's sink against CoCache's contracts.
//!
//! Write a fixture that makes your part, and one macro line gives a named `#[test]` for each case.
//!
//! ```
//! use cocache_api::DistributedCache;
//! use cocache_core::MemoryStore;
//! use cocache_tck::StoreFixture;
//!
//! struct Memory(MemoryStore<String>);
//!
//! impl StoreFixture for Memory {
//!     async fn start() -> Self {
//!         Self(MemoryStore::new())
//!     }
//!
//!     async fn store(&self) -> std::sync::Arc<dyn DistributedCache<String>> {
//!         std::sync::Arc::new(self.0.clone())
//!     }
//! }
//!
//! cocache_tck::distributed_cache_spec!(store, Memory, [Leases, Fences, Clear]);
//! cocache_tck::coherent_cache_spec!(cache, Memory, [Leases, Fences, Clear]);
//! cocache_tck::multiple_instance_sync_spec!(fleet, Memory, [Leases, Fences, Clear, CatchUp]);
//! # fn main() {}
//! ```
//!
//! The arguments are a name for the module of tests, the fixture, and the [`Capability`]s that it
//! claims, if any. Cases that need another capability show as ignored.
//!
//! | macro | fixture | checks |
//! | --- | --- | --- |
//! | [`distributed_cache_spec!`] | [`StoreFixture`] | a store, method by method and against a model |
//! | [`coherent_cache_spec!`] | [`StoreFixture`] | one cache on that store |
//! | [`multiple_instance_sync_spec!`] | [`StoreFixture`] | several instances on it, with races forced |
//! | [`record_spec!`] | [`StoreFixture`] | records and tokens, and tags, grace, refresh and schema versions on them |
//! | [`derived_spec!`] | [`StoreFixture`] | digests, and values that are made from other cached values |
//! | [`journal_spec!`] | [`StoreFixture`] | a journal's streams, leases, dead letters and counters |
//! | [`sink_spec!`] | [`SinkFixture`] | a journal's sink |
//! | [`event_bus_spec!`] | [`BusFixture`] | a bus |
//! | [`client_side_cache_spec!`] | [`LocalFixture`] | a local tier |
//!
//! Each case uses keys and names of its own, so fixtures may share a server. A later release may
//! add cases, but only for what the contracts already ask.

#[macro_use]
mod spec;

mod bus;
mod coherent;
mod derived;
mod fixture;
mod harness;
mod journal;
mod local;
mod records;
mod sink;
mod store;
mod sync;

pub use crate::{
    bus::EventBusSpec,
    coherent::CoherentCacheSpec,
    derived::DerivedSpec,
    fixture::{BusFixture, Capability, LocalFixture, SinkFixture, StoreFixture},
    journal::JournalSpec,
    local::ClientSideCacheSpec,
    records::RecordSpec,
    sink::SinkSpec,
    store::DistributedCacheSpec,
    sync::MultipleInstanceSyncSpec,
};
