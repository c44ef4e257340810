//! A cache's settings as data. The builder collects them in this form too, so that those from code and from a
//! file can be laid over each other.

use std::time::Duration;

use crate::settings::Settings;

pub(super) const LOCAL_MAX_SIZE: usize = 10_000;
pub(super) const LOCAL_MAX_BYTES: u64 = 128 << 20;

macro_rules! config {
    (values { $($value:ident: $Type:ty,)+ } durations { $($duration:ident,)+ }) => {
        /// The settings of one cache, for [`CacheBuilder::config`](crate::CacheBuilder::config) or as a part
        /// of a [`CachesConfig`](crate::CachesConfig).
        ///
        /// Each is optional, and has the name of the builder's method. With the feature `serde`, they can come
        /// from a file in any format. Durations are then text, such as `"500ms"` or `"1h 30m"`, and an unknown
        /// name is an error that says what was probably meant.
        ///
        /// ```
        /// # #[cfg(feature = "serde")] {
        /// # use cocache_core::{CacheConfig, CoherentCache};
        /// let config: CacheConfig = serde_json::from_str(r#"{ "ttl": "10m", "local_max_size": 500 }"#).unwrap();
        /// let builder = CoherentCache::<u64, String>::builder("name").config(&config);
        /// # }
        /// ```
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize), serde(default))]
        #[non_exhaustive]
        pub struct CacheConfig {
            $(
                #[doc = concat!("See [`", stringify!($value), "`](crate::CacheBuilder::", stringify!($value), ").")]
                #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
                pub $value: Option<$Type>,
            )+
            $(
                #[doc = concat!("See [`", stringify!($duration), "`](crate::CacheBuilder::", stringify!($duration), ").")]
                #[cfg_attr(feature = "serde", serde(with = "humantime_serde", skip_serializing_if = "Option::is_none"))]
                pub $duration: Option<Duration>,
            )+
            #[cfg(feature = "serde")]
            #[serde(flatten, deserialize_with = "refuse_others", skip_serializing)]
            others: crate::spelling::NoOthers,
        }

        impl CacheConfig {
            /// These settings, and those of `base` where it has none.
            pub(crate) fn over(&self, base: &Self) -> Self {
                let mut all = self.clone();
                $(all.$value = all.$value.or_else(|| base.$value.clone());)+
                $(all.$duration = all.$duration.or(base.$duration);)+
                all
            }
        }

        #[cfg(feature = "serde")]
        fn refuse_others<'de, D: serde::Deserializer<'de>>(others: D) -> Result<crate::spelling::NoOthers, D::Error> {
            crate::spelling::refuse_settings(others, &[$(stringify!($value),)+ $(stringify!($duration),)+])
        }
    };
}

config! {
    values {
        key_prefix: String,
        database: String,
        schema_version: u32,
        local_max_size: usize,
        local_max_bytes: u64,
        local_initial_capacity: usize,
        max_concurrent_loads: usize,
        max_queued_evictions: usize,
        strict: bool,
        fresh: bool,
        require_fences: bool,
        wait_for_replicas: u32,
        clear_after_restore: bool,
    }
    durations {
        ttl,
        ttl_amplitude,
        missing_ttl,
        local_ttl,
        degraded_ttl,
        grace,
        soft_timeout,
        refresh_ahead,
        lease_wait,
        lease_ttl,
        load_timeout,
        fence_ttl,
        replica_lag,
        store_timeout,
        close_timeout,
    }
}

/// Copies the settings that have one name in both types.
macro_rules! conversions {
    (with_default { $($plain:ident),+ } optional { $($optional:ident),+ }) => {
        impl CacheConfig {
            /// Has the defaults in place of all that is not set. It leaves those that follow from a cache's parts.
            pub(crate) fn to_settings(&self) -> Settings {
                let default = Settings::default();
                let fence_replicas = self.wait_for_replicas.unwrap_or(0);
                let is_implied = self.fresh == Some(true) || fence_replicas > 0;
                Settings {
                    $($plain: self.$plain.unwrap_or(default.$plain),)+
                    $($optional: self.$optional,)+
                    requires_fences: self.require_fences.unwrap_or(is_implied),
                    fence_replicas,
                    ..default
                }
            }

            /// Sets all that `settings` has a value for.
            pub(super) fn fill_from(&mut self, settings: &Settings) {
                $(self.$plain = Some(settings.$plain);)+
                self.ttl_amplitude = Some(settings.amplitude());
                self.require_fences = Some(settings.requires_fences);
                self.wait_for_replicas = Some(settings.fence_replicas);
            }
        }
    };
}

conversions! {
    with_default {
        ttl, missing_ttl, local_ttl, degraded_ttl, grace, refresh_ahead, lease_wait, lease_ttl, load_timeout,
        fence_ttl, replica_lag, store_timeout, close_timeout, max_queued_evictions, strict, fresh
    }
    optional { ttl_amplitude, soft_timeout, schema_version, max_concurrent_loads, clear_after_restore }
}
