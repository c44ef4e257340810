//! Seeing what a cache does: counters, logs and metrics.

#[cfg(feature = "metrics")]
mod metrics;
mod monitor;
mod stats;
mod striped;

#[cfg(feature = "metrics")]
pub(crate) use self::metrics::report_forever;
pub use self::stats::Stats;
pub(crate) use self::{
    monitor::{Monitor, Throttle},
    stats::Count,
};

#[cfg(not(feature = "metrics"))]
pub(crate) fn report_forever(_: &str, _: impl Fn() -> Stats) -> std::future::Ready<()> {
    std::future::ready(())
}
