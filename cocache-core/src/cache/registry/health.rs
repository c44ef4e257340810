//! How a process's caches are, as one value.

use std::{fmt, time::SystemTime};

/// Whether a process's caches are healthy or degraded, and if so why and since when.
///
/// Degraded caches still answer, from their sources. So a readiness route should ask [`is_ready`](Self::is_ready),
/// and show the rest. If Redis took instances out of rotation, it would take all of them at once.
///
/// With the feature `serde`, it is serialized as `status`, `ready`, `since` and `troubles`, with times as in RFC 3339.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Health {
    status: Status,
    ready: bool,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    since: Option<SystemTime>,
    troubles: Vec<Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
enum Status {
    Healthy,
    Degraded,
}

impl Health {
    pub(super) fn new(troubles: Vec<Trouble>, ready: bool) -> Self {
        let since = troubles.iter().map(|trouble| trouble.since).min();
        let status = if troubles.is_empty() { Status::Healthy } else { Status::Degraded };
        Self { status, ready, since, troubles }
    }

    /// Whether nothing is in trouble.
    pub fn is_healthy(&self) -> bool {
        self.status == Status::Healthy
    }

    /// Whether the process should get requests. That holds until its caches begin to close.
    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// When the oldest of the troubles began.
    pub fn since(&self) -> Option<SystemTime> {
        self.since
    }

    /// Why it is degraded.
    pub fn troubles(&self) -> &[Trouble] {
        &self.troubles
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_healthy() { "healthy" } else { "degraded" })?;
        self.troubles.iter().try_for_each(|Trouble { part, cause, since }| {
            write!(f, "; {part}, for {} s: {cause}", since.elapsed().unwrap_or_default().as_secs())
        })
    }
}

/// One reason for which a process is degraded. It names no key, value or password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Trouble {
    /// Such as `cache product` or `journal views`.
    pub part: String,
    /// What is wrong with it.
    pub cause: String,
    /// When that began.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub since: SystemTime,
}

impl Trouble {
    #[doc(hidden)]
    pub fn new(part: impl Into<String>, cause: impl Into<String>, since: SystemTime) -> Self {
        Self { part: part.into(), cause: cause.into(), since }
    }
}
