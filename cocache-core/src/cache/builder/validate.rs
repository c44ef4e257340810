//! Refuses settings that make no sense, alone or together.

use cocache_api::{Error, ErrorKind};

use super::{super::config::LOCAL_MAX_SIZE, CacheBuilder};
use crate::{
    Audit, LocalCache,
    key::MAX_KEY_BYTES,
    settings::{Settings, require},
};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, T> CacheBuilder<K, V, T> {
    pub(super) fn validate(&self, settings: &Settings) -> Result<(), Error> {
        let config = &self.config;
        require(!self.name.is_empty(), "the `name` must not be empty")?;
        require(
            config.key_prefix.is_some() || !self.name.contains(':'),
            "a `name` with `:` needs its own `key_prefix`, or its keys would lie inside another cache's",
        )?;
        require(
            config.key_prefix.as_ref().unwrap_or(&self.name).len() < MAX_KEY_BYTES / 2,
            "the `key_prefix` must be shorter than 4 KiB",
        )?;
        require(
            self.store.is_none() || self.bus.is_some(),
            "a `store` needs a `bus`, or instances would not hear of changes; name `NoOpBus` to do without",
        )?;
        require(
            settings.clear_after_restore != Some(true) || config.key_prefix.as_deref() != Some(""),
            "`clear_after_restore` needs a `key_prefix`: an empty one matches every key in the store",
        )?;
        require(
            config.database.is_none() || self.database.is_some(),
            "`database` needs `build_in(&caches)`; with `build`, set `max_concurrent_loads`",
        )?;
        if self.local.is_none() {
            let max_size = config.local_max_size.unwrap_or(LOCAL_MAX_SIZE);
            let initial_capacity = config.local_initial_capacity.unwrap_or(0);
            require(max_size > 0, "`local_max_size` must be at least 1")?;
            require(config.local_max_bytes != Some(0), "`local_max_bytes` must be at least 1")?;
            require(
                initial_capacity <= max_size,
                "`local_initial_capacity` must not exceed `local_max_size`",
            )?;
            require(
                LocalCache::<V>::has_room_for(initial_capacity),
                "`local_initial_capacity` needs more memory than this machine has",
            )?;
        }
        self.validate_features(settings)?;
        self.validate_filter()?;
        self.validate_required_fences(settings)?;
        settings.validate()
    }

    fn validate_required_fences(&self, own: &Settings) -> Result<(), Error> {
        let methods = self.methods.unwrap_or_default();
        let of_tags = self.tags.as_ref().map(|tags| &tags.instance().settings);
        require(
            of_tags.is_none_or(|tags| {
                (tags.requires_fences, tags.fence_replicas)
                    >= (own.requires_fences, own.fence_replicas)
            }),
            "this cache requires its fences, so its `tags` have to as well: give `Tags::builder`, or the `tags` section of `Caches`, the same `require_fences` and `wait_for_replicas`",
        )?;
        require(
            !own.requires_fences
                || self.bus.is_none()
                || self.store.as_ref().is_some_and(|store| store.capabilities().fences()),
            "fences are required here, as they are by default where reads are `fresh`, and that needs a store with fences; with `require_fences(false)`, fresh reads see the writes that have returned",
        )?;
        let tags_require = !methods.tags.is_empty() && of_tags.is_some_and(|it| it.requires_fences);
        if let Some(write) = methods.unrefusing_write {
            require(
                !own.requires_fences && !tags_require,
                format_args!(
                    "fences are required here, as they are by default where reads are `fresh`, so `{write}` has to be able to fail: return a `Result` that is not generic and whose error is `From<cocache_core::Error>`, or give `#[cocache]` a `fence_error = |error| ...`"
                ),
            )?;
        }
        own.check_replicas(self.store.as_deref())
    }

    /// The filter learns a new key only from a write that names it.
    fn validate_filter(&self) -> Result<(), Error> {
        if self.filter.is_none() {
            return require(self.listing.is_none(), "a `key_listing` needs a `key_filter`");
        }
        require(
            self.listing.is_some(),
            "a `key_filter` needs a `key_listing`, which gives every key that the source has",
        )?;
        require(
            self.key_tags.is_none(),
            "a `key_filter` would not learn a key whose writer evicts only its tag: remove it, or `key_tags`",
        )?;
        require(
            self.methods.is_none_or(|methods| !methods.have_families),
            "a `key_filter` is for one kind of key: give each read with a family a `value`, and so a cache of its own",
        )
    }

    fn validate_features(&self, settings: &Settings) -> Result<(), Error> {
        let (methods, has_source) = (self.methods.unwrap_or_default(), self.has_source());
        let needed = if self.methods.is_some() {
            "a read that is `detached` or `shared`"
        } else {
            "a `source`"
        };
        self.audit.iter().try_for_each(Audit::validate)?;
        for (setting, is_set, detaches) in [
            ("refresh_ahead", !settings.refresh_ahead.is_zero(), methods.detach),
            ("soft_timeout", settings.soft_timeout.is_some(), methods.detach),
            ("audit", self.audit.is_some(), methods.detach_here),
        ] {
            require(
                !is_set || has_source || detaches,
                format_args!("`{setting}` needs {needed}, whose load can go on in the background"),
            )?;
        }
        for (user, is_used) in [
            ("`key_tags`", self.key_tags.is_some()),
            ("`value_tags`", self.value_tags.is_some()),
            ("a method with a `tag`", !methods.tags.is_empty()),
        ] {
            require(
                !is_used || self.tags.is_some(),
                format_args!("{user} needs `tags`: give the builder the process's `Tags`"),
            )?;
        }
        require(
            self.tags
                .as_ref()
                .zip(self.bus.as_deref())
                .is_none_or(|(tags, bus)| tags.reach_all_of(bus)),
            "the `tags` are on another backend or namespace than this cache, so its other instances would not hear their evictions: make them with `Tags::new` on the cache's backend",
        )?;
        self.tags.iter().try_for_each(|tags| tags.declare(methods.tags))?;
        if let Some(read) = methods.unclear_read {
            require(
                settings.grace.is_zero(),
                format_args!(
                    "under `grace`, `{read}` would answer with a deleted row, since it can say \"no such row\" only by an error: return an `Option`, or name those errors with `not_found = matches!(error, ...)` in its `#[cache]`"
                ),
            )?;
        }
        if let Some(read) = methods.unshared_read {
            require(
                !settings.strict,
                format_args!(
                    "under `strict`, `{read}` has to be able to return the store's error: mark it `shared`"
                ),
            )?;
        }
        let lacks_records = self
            .store
            .as_ref()
            .is_some_and(|store| store.records().is_none() || !store.capabilities().fences());
        let features = [
            ("tags", self.tags.is_some()),
            ("schema_version", settings.schema_version.is_some()),
            ("grace", !settings.grace.is_zero()),
            ("refresh_ahead", !settings.refresh_ahead.is_zero()),
        ];
        match features.into_iter().find(|(_, is_used)| *is_used && lacks_records) {
            Some((feature, _)) => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "`{feature}` needs a store with fences and records: on Redis, remove `without_leases`; for a store of your own, see \"Writing a store\" in the manual"
                ),
            )),
            None => Ok(()),
        }
    }
}
