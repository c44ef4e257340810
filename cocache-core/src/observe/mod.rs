//! Seeing what a cache does: counters, logs, metrics and the registry.

#[cfg(feature = "metrics")]
mod metrics;
mod monitor;
mod registry;
mod stats;
mod striped;

#[cfg(feature = "metrics")]
pub(crate) use self::metrics::report_forever;
pub(crate) use self::{monitor::Monitor, stats::Count};
pub use self::{
    registry::{CacheRegistry, EntryInfo, Inspection, RegisteredCache},
    stats::Stats,
};

#[cfg(not(feature = "metrics"))]
pub(crate) fn report_forever(_: &str, _: impl Fn() -> Stats) -> std::future::Ready<()> {
    std::future::ready(())
}
