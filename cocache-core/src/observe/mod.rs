//! Seeing what a cache does: counters, logs and metrics.

#[cfg(feature = "metrics")]
mod metrics;
mod monitor;
mod outage;
mod sampler;
mod stats;
mod striped;

#[cfg(feature = "metrics")]
pub(crate) use self::metrics::{Reporter, report_forever};
pub use self::stats::Stats;
#[cfg(feature = "serde")]
pub(crate) use self::stats::{message, seconds};
pub(crate) use self::{
    monitor::{Monitor, Throttle},
    sampler::{GOLDEN_RATIO, Sampler},
    stats::Count,
};

#[cfg(not(feature = "metrics"))]
pub(crate) fn report_forever(_: &str, _: impl Fn() -> Stats) -> std::future::Ready<()> {
    std::future::ready(())
}
