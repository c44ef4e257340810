use std::time::Duration;

use cocache_api::{DistributedCache, Error, ErrorKind};

/// The settings that the protocol reads. [`CacheBuilder`](crate::CacheBuilder) documents each.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they do not depend on each other")]
pub(crate) struct Settings {
    pub(crate) ttl: Duration,
    pub(crate) ttl_amplitude: Option<Duration>,
    pub(crate) missing_ttl: Duration,
    pub(crate) local_ttl: Duration,
    pub(crate) degraded_ttl: Duration,
    pub(crate) lease_wait: Duration,
    pub(crate) lease_ttl: Duration,
    pub(crate) load_timeout: Duration,
    pub(crate) fence_ttl: Duration,
    pub(crate) replica_lag: Duration,
    pub(crate) store_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) max_queued_evictions: usize,
    pub(crate) strict: bool,
    pub(crate) fresh: bool,
    pub(crate) requires_fences: bool,
    /// How many replicas have to have a required fence.
    pub(crate) fence_replicas: u32,
    /// `None` clears if the entries can be loaded again.
    pub(crate) clear_after_restore: Option<bool>,
    /// Whether the cache was built with the means to load its entries again.
    pub(crate) has_source: bool,
    /// Whether a change can be made elsewhere, so that a local copy may be late.
    pub(crate) has_peers: bool,
    /// Whether the first part of each key is a tenant.
    pub(crate) has_tenants: bool,
    pub(crate) schema_version: Option<u32>,
    pub(crate) grace: Duration,
    pub(crate) soft_timeout: Option<Duration>,
    pub(crate) refresh_ahead: Duration,
    pub(crate) max_concurrent_loads: Option<usize>,
    pub(crate) audit_share: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(3600),
            ttl_amplitude: None,
            missing_ttl: Duration::from_secs(60),
            local_ttl: Duration::from_secs(300),
            degraded_ttl: Duration::from_secs(1),
            lease_wait: Duration::from_secs(1),
            lease_ttl: Duration::from_secs(60),
            load_timeout: Duration::from_secs(30),
            fence_ttl: Duration::from_secs(10),
            replica_lag: Duration::ZERO,
            store_timeout: Duration::from_millis(500),
            close_timeout: Duration::from_secs(5),
            max_queued_evictions: 100_000,
            strict: false,
            fresh: false,
            requires_fences: false,
            fence_replicas: 0,
            clear_after_restore: None,
            has_source: true,
            has_peers: true,
            has_tenants: false,
            schema_version: None,
            grace: Duration::ZERO,
            soft_timeout: None,
            refresh_ahead: Duration::ZERO,
            max_concurrent_loads: None,
            audit_share: 0.0,
        }
    }
}

impl Settings {
    /// Whether entries need more than a value and an expiry, even without tags.
    pub(crate) fn needs_records(&self) -> bool {
        self.schema_version.is_some() || self.keeps_old_entries()
    }

    /// Whether an entry can outlast the next load of its key: under grace, or during a refresh.
    pub(crate) fn keeps_old_entries(&self) -> bool {
        !self.grace.is_zero() || !self.refresh_ahead.is_zero()
    }

    /// The jitter for an entry that lives `ttl`.
    pub(crate) fn amplitude(&self) -> Duration {
        self.ttl_amplitude.unwrap_or_else(|| Duration::from_secs(60).min(self.ttl / 10))
    }

    /// How long an entry can live unless it was given its own TTL.
    pub(crate) fn longest_life(&self) -> Duration {
        self.ttl.saturating_add(self.amplitude()).max(self.missing_ttl).saturating_add(self.grace)
    }

    /// How long a fence lasts, and how long a commit of unknown fate may take to show.
    pub(crate) fn fence_life(&self) -> Duration {
        self.fence_ttl.saturating_add(self.replica_lag)
    }

    /// Longer than any load from the cache's own source can keep a flight going.
    pub(crate) fn longest_flight(&self) -> Duration {
        self.load_timeout
            .saturating_add(self.lease_wait)
            .saturating_add(self.store_timeout.saturating_mul(4))
    }

    pub(crate) fn check_replicas<V: Send + Sync>(
        &self,
        store: Option<&dyn DistributedCache<V>>,
    ) -> Result<(), Error> {
        if self.fence_replicas > 0 && store.and_then(DistributedCache::replicas).is_none() {
            let cause = "`wait_for_replicas` needs a store that can wait for them";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        for (name, value) in [
            ("ttl", self.ttl),
            ("lease_ttl", self.lease_ttl),
            ("load_timeout", self.load_timeout),
            ("fence_ttl", self.fence_ttl),
            ("store_timeout", self.store_timeout),
        ] {
            require(
                value >= Duration::from_millis(1),
                format_args!("`{name}` must be at least 1 ms"),
            )?;
        }
        require(self.amplitude() < self.ttl, "`ttl_amplitude` must be shorter than `ttl`")?;
        require(
            self.lease_wait <= self.lease_ttl,
            "`lease_wait` must not be longer than `lease_ttl`",
        )?;
        require(self.refresh_ahead < self.ttl, "`refresh_ahead` must be shorter than `ttl`")?;
        if let Some(soft_timeout) = self.soft_timeout {
            require(
                !self.grace.is_zero(),
                "`soft_timeout` needs `grace`, or no entry could stand in",
            )?;
            require(
                soft_timeout < self.load_timeout,
                "`soft_timeout` must be shorter than `load_timeout`",
            )?;
        }
        require(
            self.requires_fences || self.fence_replicas == 0,
            "`wait_for_replicas` needs `require_fences`",
        )?;
        require(self.max_concurrent_loads != Some(0), "`max_concurrent_loads` must be at least 1")?;
        require(self.max_queued_evictions > 0, "`max_queued_evictions` must be at least 1")
    }
}

/// A [`Config`](ErrorKind::Config) error that states `rule`, unless it holds.
pub(crate) fn require(holds: bool, rule: impl std::fmt::Display) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::Config, rule.to_string())) }
}
