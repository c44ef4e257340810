//! What the audit reports.

use std::{fmt, time::Duration};

/// An entry that the [`Audit`](crate::Audit) found stale, without its value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StaleEntry {
    /// The cache's name.
    pub cache: String,
    /// The key as text, without the cache's prefix.
    pub key: String,
    /// The furthest tier that held it.
    pub tier: Tier,
    /// How long ago it was loaded. Only a cache with `grace`, `refresh_ahead` or a `schema_version`
    /// stores that. Any other works it out from the TTL that is left, which is wrong for an entry that
    /// was `set` with a TTL of its own.
    pub age: Duration,
    /// How far off `age` can be, because of the TTL's jitter. Zero if it was stored.
    pub age_margin: Duration,
}

/// Where a stale entry was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Only in this instance's local tier. If there is a shared tier, an event has not arrived.
    Local,
    /// In the shared tier, where every instance finds it: a write has not evicted it.
    Shared,
}

/// The key is quoted, with its control characters escaped.
impl fmt::Display for StaleEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cache, key, tier, age, age_margin } = self;
        let tier = match tier {
            Tier::Local => "local",
            Tier::Shared => "shared",
        };
        write!(
            f,
            "the cache {cache:?} had a stale entry for {key:?} in its {tier} tier, loaded {age:.0?} ago"
        )?;
        if age_margin.is_zero() { Ok(()) } else { write!(f, ", give or take {age_margin:.0?}") }
    }
}
