//! Refuses settings that make no sense, alone or together.

use cocache_api::{Error, ErrorKind};

use super::CacheBuilder;
use crate::{Audit, LocalCache, key::MAX_KEY_BYTES, settings::require};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, T> CacheBuilder<K, V, T> {
    pub(super) fn validate(&self) -> Result<(), Error> {
        require(!self.name.is_empty(), "the `name` must not be empty")?;
        require(
            self.prefix.is_some() || !self.name.contains(':'),
            "a `name` with `:` needs its own `key_prefix`, or its keys would lie inside another cache's",
        )?;
        require(
            self.prefix.as_ref().unwrap_or(&self.name).len() < MAX_KEY_BYTES / 2,
            "the `key_prefix` must be shorter than 4 KiB",
        )?;
        require(
            self.store.is_none() || self.bus.is_some(),
            "a `store` needs a `bus`, or instances would not hear of changes; name `NoOpBus` to do without",
        )?;
        require(
            self.clear_after_restore != Some(true) || self.prefix.as_deref() != Some(""),
            "`clear_after_restore` needs a `key_prefix`: an empty one matches every key in the store",
        )?;
        if self.local.is_none() {
            require(self.local_max_size > 0, "`local_max_size` must be at least 1")?;
            require(
                self.local_initial_capacity <= self.local_max_size,
                "`local_initial_capacity` must not exceed `local_max_size`",
            )?;
            require(
                LocalCache::<V>::has_room_for(self.local_initial_capacity),
                "`local_initial_capacity` needs more memory than this machine has",
            )?;
        }
        self.validate_features()?;
        self.settings.validate()
    }

    fn validate_features(&self) -> Result<(), Error> {
        let (methods, settings) = (self.methods.unwrap_or_default(), &self.settings);
        let has_source = self.source.is_some() || self.batch_source.is_some();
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
            ("a method with a `tag`", methods.have_tags),
        ] {
            require(
                !is_used || self.tags.is_some(),
                format_args!("{user} needs `tags`: give the builder the process's `Tags`"),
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
                format!("`{feature}` needs a store with fences and records"),
            )),
            None => Ok(()),
        }
    }
}
