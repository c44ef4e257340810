//! The audit's settings.

use std::{fmt, time::Duration};

use cocache_api::Error;

use super::StaleEntry;
use crate::settings::require;

type Comparison<V> = Box<dyn Fn(&V, &V) -> bool + Send + Sync>;
type Report = Box<dyn Fn(&StaleEntry) + Send + Sync>;

/// Compares a share of a cache's hits with its source, for [`CacheBuilder::audit`](crate::CacheBuilder::audit).
///
/// A difference may be a write whose eviction is on its way. So an entry counts as stale only if it
/// is still cached and still differs after the [settling time](Self::settling_time), and nothing
/// has evicted or fenced its key in between. It is then evicted, counted in
/// [`stale_found`](crate::Stats::stale_found) and reported.
///
/// ```
/// use cocache_core::{Audit, CoherentCache};
///
/// # async fn load(_: u64) -> std::io::Result<Option<String>> { Ok(None) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), cocache_core::Error> {
/// let audit = Audit::new(0.01).on_stale(|stale| eprintln!("{stale}"));
/// let names = CoherentCache::builder("name").source(load).audit(audit).build().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "pass it to `CacheBuilder::audit`"]
pub struct Audit<V> {
    pub(crate) share: f64,
    pub(super) is_same: Comparison<V>,
    pub(super) settling_time: Duration,
    pub(super) max_loads_per_second: u32,
    pub(super) on_stale: Option<Report>,
}

impl<V> Audit<V> {
    /// Samples this `share` of hits, from 0 for none to 1 for all, and compares values with `==`.
    pub fn new(share: f64) -> Self
    where
        V: PartialEq,
    {
        Self::with_comparison(share, |cached, current| cached == current)
    }

    /// [`new`](Self::new) for a value without `==`, or with a field that may differ, such as the
    /// time of the query. `is_same` gets the cached value first.
    pub fn with_comparison(
        share: f64,
        is_same: impl Fn(&V, &V) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            share,
            is_same: Box::new(is_same),
            settling_time: Duration::from_secs(5),
            max_loads_per_second: 10,
            on_stale: None,
        }
    }

    /// Sets how long a difference has to last before it counts, since an eviction may be on its
    /// way. The cache's `replica_lag` is added.
    ///
    /// Default: 5 s.
    pub fn settling_time(mut self, duration: Duration) -> Self {
        self.settling_time = duration;
        self
    }

    /// Limits how often this instance's audit reads the source. It makes one load at a time. If
    /// more hits are sampled than that allows, it picks among them at random.
    ///
    /// Default: 10.
    pub fn max_loads_per_second(mut self, loads: u32) -> Self {
        self.max_loads_per_second = loads;
        self
    }

    /// Gets each finding, after its eviction. Without this, a finding is logged as a warning that
    /// names the key.
    pub fn on_stale(mut self, report: impl Fn(&StaleEntry) + Send + Sync + 'static) -> Self {
        self.on_stale = Some(Box::new(report));
        self
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        require(
            (0.0..=1.0).contains(&self.share),
            format_args!("the audit's share must be from 0 to 1, and is {}", self.share),
        )?;
        require(!self.settling_time.is_zero(), "the audit's `settling_time` must not be zero")?;
        require(
            self.max_loads_per_second > 0,
            "the audit's `max_loads_per_second` must be at least 1",
        )
    }
}

impl<V> fmt::Debug for Audit<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audit")
            .field("share", &self.share)
            .field("settling_time", &self.settling_time)
            .field("max_loads_per_second", &self.max_loads_per_second)
            .finish_non_exhaustive()
    }
}
