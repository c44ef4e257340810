//! The settings of all of a process's caches.

use std::{collections::BTreeMap, fmt};

use cocache_api::{Error, ErrorKind};

use crate::{CacheConfig, settings::require, spelling::advice};

/// The settings of [`Caches`](super::Caches). With the feature `serde`, any configuration crate can fill it.
///
/// ```toml
/// url = "redis://redis.internal"
/// max_concurrent_loads = 20
///
/// [defaults]
/// ttl = "10m"
///
/// [caches.product]
/// grace = "1h"
/// ```
///
/// A cache's own section counts first, then what its code says, and then `defaults`. An unknown setting or
/// cache is an error that says what was probably meant. `Debug` leaves out the URL.
#[derive(Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize), serde(default))]
#[non_exhaustive]
pub struct CachesConfig {
    /// The backend's URL, or `memory` for a service that runs as one process. It has no default.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub url: Option<String>,
    /// Keeps this service's keys and events apart from those of other environments on the same server.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub namespace: Option<String>,
    /// How many bytes all local tiers hold together. Each also keeps to its own bounds.
    ///
    /// Default: 256 MiB.
    pub local_max_bytes: u64,
    /// How many loads the caches of the main database make at once. Each cache can have a lower
    /// limit of its own.
    ///
    /// Default: no limit.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub max_concurrent_loads: Option<usize>,
    /// The share of hits that [the audit](crate::Audit) compares with the source, in each cache that can be
    /// audited.
    ///
    /// Default: 0, so there is no audit.
    pub audit_share: f64,
    /// The names of further databases, each with its limit on loads. A cache names its own in `database`.
    pub databases: BTreeMap<String, usize>,
    /// The settings of every cache that does not set them itself. The tags take theirs from here too.
    pub defaults: CacheConfig,
    /// What differs for the tags.
    pub tags: TagsConfig,
    /// A section for each cache. It may have `_` for each `.` or `-` in the cache's name, and be in lower case,
    /// as the name of an environment variable gives it.
    pub caches: BTreeMap<String, CacheConfig>,
    #[cfg(feature = "serde")]
    #[serde(flatten, deserialize_with = "refuse_others", skip_serializing)]
    others: crate::spelling::NoOthers,
}

/// The part of a [`CachesConfig`] for the tags. A cache that requires its fences needs tags that do too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct TagsConfig {
    /// See [`TagsBuilder::require_fences`](crate::TagsBuilder::require_fences).
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub require_fences: Option<bool>,
    /// See [`TagsBuilder::wait_for_replicas`](crate::TagsBuilder::wait_for_replicas).
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub wait_for_replicas: Option<u32>,
}

impl CachesConfig {
    /// The defaults, with this `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        require(self.local_max_bytes > 0, "`local_max_bytes` must be at least 1")?;
        require(
            self.databases.values().chain(&self.max_concurrent_loads).all(|loads| *loads > 0),
            "`max_concurrent_loads` and each of `databases` must be at least 1",
        )?;
        require((0.0..=1.0).contains(&self.audit_share), "`audit_share` must be from 0 to 1")?;
        require(
            self.defaults.key_prefix.is_none(),
            "all caches would share a `key_prefix` in `defaults`; set a `namespace` instead",
        )
    }

    /// All settings for the cache `name`, whose code has given it `in_code`.
    pub(super) fn for_cache(&self, name: &str, in_code: &CacheConfig) -> CacheConfig {
        let sections =
            [plain(name), name.to_owned()].into_iter().filter_map(|it| self.caches.get(&it));
        sections.fold(in_code.over(&self.defaults), |base, section| section.over(&base))
    }

    pub(super) fn for_tags(&self) -> CacheConfig {
        let mut config = self.defaults.clone();
        config.require_fences = self.tags.require_fences.or(config.require_fences);
        config.wait_for_replicas = self.tags.wait_for_replicas.or(config.wait_for_replicas);
        config
    }

    /// Fails for a section that is not for exactly one of the caches with these `names`.
    pub(super) fn check_sections(&self, names: &[&str]) -> Result<(), Error> {
        self.caches.keys().try_for_each(|section| {
            let mut meant = names.iter().filter(|it| *it == section || plain(it) == *section);
            let (shown, advice) = (section.escape_debug(), advice(section, names));
            let cause = match (meant.next(), meant.next()) {
                (Some(_), None) => return Ok(()),
                (None, _) => format!("the settings are for a cache `{shown}` that was not built; {advice}"),
                (Some(one), Some(other)) => {
                    format!("the section `{shown}` fits both `{one}` and `{other}`; rename one of these caches")
                }
            };
            Err(Error::new(ErrorKind::Config, cause))
        })
    }
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['.', '-'], "_")
}

impl Default for CachesConfig {
    fn default() -> Self {
        Self {
            url: None,
            namespace: None,
            local_max_bytes: 256 << 20,
            max_concurrent_loads: None,
            audit_share: 0.0,
            databases: BTreeMap::new(),
            defaults: CacheConfig::default(),
            tags: TagsConfig::default(),
            caches: BTreeMap::new(),
            #[cfg(feature = "serde")]
            others: crate::spelling::NoOthers,
        }
    }
}

impl fmt::Debug for CachesConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachesConfig")
            .field("namespace", &self.namespace)
            .field("local_max_bytes", &self.local_max_bytes)
            .field("max_concurrent_loads", &self.max_concurrent_loads)
            .field("audit_share", &self.audit_share)
            .field("databases", &self.databases)
            .field("defaults", &self.defaults)
            .field("tags", &self.tags)
            .field("caches", &self.caches)
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "serde")]
fn refuse_others<'de, D: serde::Deserializer<'de>>(
    others: D,
) -> Result<crate::spelling::NoOthers, D::Error> {
    let known = "url namespace local_max_bytes max_concurrent_loads audit_share databases defaults tags caches";
    crate::spelling::refuse_settings(others, &known.split(' ').collect::<Vec<_>>())
}
