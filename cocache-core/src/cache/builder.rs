use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use cocache_api::{
    Backend, BoxError, CacheEvictedEventBus, CacheSource, ClientSideCache, DistributedCache, Error,
    ErrorKind, KeyFilter,
};

use super::{
    CoherentCache, Inner,
    source::{BatchFn, BatchSource, KeyFn, Source, Sources},
};
use crate::{
    CacheRegistry, Clock, LocalCache, NoOpBus, Tag, Tags,
    instance::{Config, Instance},
    key::KeyFormat,
    key::{KeySpace, MAX_KEY_BYTES},
    records::{Tagging, TagsOf},
    settings::{Settings, require},
};

/// Builds a [`CoherentCache`], or the wrapper `T` that `#[cocache]` puts around one. Each setting
/// names its default.
#[must_use = "call `build`"]
pub struct CacheBuilder<K, V: Send + Sync + 'static, T = CoherentCache<K, V>> {
    name: String,
    prefix: Option<String>,
    format: KeyFormat<K>,
    settings: Settings,
    local: Option<Box<dyn ClientSideCache<V>>>,
    local_max_size: usize,
    local_initial_capacity: usize,
    store: Option<Arc<dyn DistributedCache<V>>>,
    bus: Option<Arc<dyn CacheEvictedEventBus>>,
    source: Option<Source<K, V>>,
    batch_source: Option<Box<dyn BatchSource<K, V>>>,
    filter: Option<Box<dyn KeyFilter<K>>>,
    tags: Option<Tags>,
    key_tags: Option<TagsOf<K>>,
    value_tags: Option<TagsOf<V>>,
    /// Whether a `#[cocache]` method has tags.
    has_tagged_methods: bool,
    /// Whether every entry can be loaded again, though there is no source.
    reloadable: bool,
    clear_after_restore: Option<bool>,
    registry: Option<CacheRegistry>,
    clock: Clock,
    seed: Option<u64>,
    wrap: Box<dyn FnOnce(CoherentCache<K, V>) -> T + Send>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, T> CacheBuilder<K, V, T> {
    pub(crate) fn new(
        name: String,
        format: KeyFormat<K>,
        wrap: impl FnOnce(CoherentCache<K, V>) -> T + Send + 'static,
    ) -> Self {
        Self {
            name,
            prefix: None,
            format,
            settings: Settings::default(),
            local: None,
            local_max_size: 10_000,
            local_initial_capacity: 0,
            store: None,
            bus: None,
            source: None,
            batch_source: None,
            filter: None,
            tags: None,
            key_tags: None,
            value_tags: None,
            has_tagged_methods: false,
            reloadable: false,
            clear_after_restore: None,
            registry: None,
            clock: Clock::SYSTEM,
            seed: None,
            wrap: Box::new(wrap),
        }
    }

    #[cfg(feature = "macros")]
    pub(crate) fn for_repository(self, has_tagged_methods: bool) -> Self {
        Self { reloadable: true, has_tagged_methods, ..self }
    }

    /// Sets the shared tier and the bus. With neither, the cache is local to this instance.
    pub fn backend(self, backend: &(impl Backend<V> + ?Sized)) -> Self {
        self.store(backend.store()).bus(backend.bus())
    }

    /// Sets the shared tier alone. It needs a [`bus`](Self::bus), if only [`NoOpBus`].
    pub fn store(mut self, store: Arc<dyn DistributedCache<V>>) -> Self {
        self.store = Some(store);
        self
    }

    /// Sets the bus alone. With no shared tier, each instance loads for itself.
    pub fn bus(mut self, bus: Arc<dyn CacheEvictedEventBus>) -> Self {
        self.bus = Some(bus);
        self
    }

    /// Loads a key that no tier has. `None` is cached as missing, and an error is never cached.
    pub fn source<F, E>(mut self, load: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send,
        E: Into<BoxError>,
    {
        self.source = Some(Source::Closure(Box::new(KeyFn(load))));
        self
    }

    /// Loads all the keys of a batch that no tier has, in one call, and returns those that exist
    /// with their values. It also serves single reads if there is no [`source`](Self::source).
    /// Without it, a batch calls that source for 16 keys at a time.
    ///
    /// Return each row under the key that was asked for. A row under another key, as a column that
    /// ignores case can give, keeps the keys without a row from being cached as missing.
    pub fn batch_source<F, M, E>(
        mut self,
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        K: Eq + Hash,
        F: Future<Output = Result<M, E>> + Send,
        M: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        self.batch_source = Some(Box::new(BatchFn(load)));
        self
    }

    /// [`source`](Self::source) for a [`CacheSource`], which can give each value its own TTL.
    pub fn custom_source(mut self, source: impl CacheSource<K, V> + 'static) -> Self {
        self.source = Some(Source::Custom(Box::new(source)));
        self
    }

    /// Lets entries have [`Tag`]s, which these `tags` evict.
    pub fn tags(mut self, tags: &Tags) -> Self {
        self.tags = Some(tags.clone());
        self
    }

    /// Gives each entry the tags that follow from its key, "missing" too.
    pub fn key_tags<I: IntoIterator<Item = Tag>>(
        mut self,
        tags: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        self.key_tags = Some(Box::new(move |key| tags(key).into_iter().collect()));
        self
    }

    /// Gives each entry the tags that follow from its value, up to 1,000 with its other tags.
    ///
    /// A tag counts only if it was known before the source was read. So a value with a new tag is
    /// not cached until it has been loaded a second time.
    pub fn value_tags(mut self, tags: impl Fn(&V) -> Vec<Tag> + Send + Sync + 'static) -> Self {
        self.value_tags = Some(Box::new(tags));
        self
    }

    /// The version of the value's type: none. Raise it when the type changes, so that a rolling
    /// deploy never reads the other release's bytes as its own.
    ///
    /// An eviction from either release removes the entry for both. While both run, each takes the
    /// other's entries for misses and replaces them, so shared hits fall and local hits do not.
    pub fn schema_version(mut self, version: u32) -> Self {
        self.settings.schema_version = Some(version);
        self
    }

    /// Renames the cache, which also changes the default prefix.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// What every storage key starts with. The default is `cocache:{name}:`. It must not be the
    /// start of another cache's prefix, or that cache's keys count as this one's.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// How long a value lives: 1 hour. `Duration::MAX` is forever, and gives up the last bound on
    /// staleness.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// The jitter on `ttl`, either way: 60 s, or a tenth of `ttl` if that is less.
    pub fn ttl_amplitude(mut self, amplitude: Duration) -> Self {
        self.settings.ttl_amplitude = Some(amplitude);
        self
    }

    /// How long the absence of a value is cached: 60 s. Zero turns that off.
    pub fn missing_ttl(mut self, ttl: Duration) -> Self {
        self.settings.missing_ttl = ttl;
        self
    }

    /// The longest that a local copy lives: 5 minutes. Zero turns the local tier off.
    pub fn local_ttl(mut self, ttl: Duration) -> Self {
        self.settings.local_ttl = ttl;
        self
    }

    /// The longest that a local copy lives while the store or the bus is out of reach: 1 s. More
    /// spares the source, and allows that much staleness.
    pub fn degraded_ttl(mut self, ttl: Duration) -> Self {
        self.settings.degraded_ttl = ttl;
        self
    }

    /// How many copies the default local tier holds: 10,000.
    pub fn local_max_size(mut self, copies: usize) -> Self {
        self.local_max_size = copies;
        self
    }

    /// How many copies the default local tier has room for from the start: none.
    pub fn local_initial_capacity(mut self, copies: usize) -> Self {
        self.local_initial_capacity = copies;
        self
    }

    /// Replaces the default local tier, and with it `local_max_size` and `local_initial_capacity`.
    pub fn local_store(mut self, store: impl ClientSideCache<V> + 'static) -> Self {
        self.local = Some(Box::new(store));
        self
    }

    /// Reads keys that `filter` rules out as missing, without asking the shared tier or the source.
    pub fn key_filter(mut self, filter: impl KeyFilter<K> + 'static) -> Self {
        self.filter = Some(Box::new(filter));
        self
    }

    /// How long a reader waits for another instance's load before it loads too: 1 s.
    pub fn lease_wait(mut self, duration: Duration) -> Self {
        self.settings.lease_wait = duration;
        self
    }

    /// How long a lease lasts, and so the longest load that can still be cached: 60 s.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.settings.lease_ttl = ttl;
        self
    }

    /// How long one call of the cache's own source may take: 30 s.
    pub fn load_timeout(mut self, duration: Duration) -> Self {
        self.settings.load_timeout = duration;
        self
    }

    /// How long a fence outlasts a writer that died, and so the longest a write may take and still
    /// be safe against a crash: 10 s.
    pub fn fence_ttl(mut self, ttl: Duration) -> Self {
        self.settings.fence_ttl = ttl;
        self
    }

    /// How far behind a commit the source's reads may be: zero. A fence stays up this long after
    /// its write, and a plain eviction is repeated after it. No caller waits for either.
    pub fn replica_lag(mut self, duration: Duration) -> Self {
        self.settings.replica_lag = duration;
        self
    }

    /// How long a request waits for a store or a bus that is silent, connecting included: 500 ms.
    ///
    /// With Redis, the time that a request waits behind others does not count.
    pub fn store_timeout(mut self, duration: Duration) -> Self {
        self.settings.store_timeout = duration;
        self
    }

    /// How long [`close`](CoherentCache::close) waits for queued and delayed evictions: 5 s.
    pub fn close_timeout(mut self, duration: Duration) -> Self {
        self.settings.close_timeout = duration;
        self
    }

    /// How many keys can wait for the store or the bus: 100,000. Past that, this instance keeps off
    /// the shared tier until it has cleared the whole cache.
    pub fn max_queued_evictions(mut self, keys: usize) -> Self {
        self.settings.max_queued_evictions = keys;
        self
    }

    /// Makes a read return the store's error instead of going to the source: off.
    pub fn strict(mut self, strict: bool) -> Self {
        self.settings.strict = strict;
        self
    }

    /// Whether to clear the cache when the store's server turns out to have gone back in time, as
    /// after a restart from a snapshot. If not, it logs a warning.
    ///
    /// It is on for a cache that can load its entries again: one with a source, or one that
    /// `#[cocache]` makes. Any other may hold the only copy of what was `set`.
    pub fn clear_after_restore(mut self, clear: bool) -> Self {
        self.clear_after_restore = Some(clear);
        self
    }

    /// Lists the cache in `registry`.
    pub fn registry(mut self, registry: &CacheRegistry) -> Self {
        self.registry = Some(registry.clone());
        self
    }

    /// Sets where the date comes from, for tests.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// Fixes the jitter, the tokens and the client id, for simulations. **Two instances with one
    /// seed ignore each other's events.**
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Checks the settings, subscribes to the bus, and starts the cache on the current runtime.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config), naming the setting, or the bus's refusal to subscribe.
    pub async fn build(mut self) -> Result<T, Error> {
        let name: Arc<str> = self.name.as_str().into();
        let named = |error: Error| error.in_cache(Arc::clone(&name));
        self.validate().map_err(named)?;

        let reloadable = self.reloadable || self.source.is_some() || self.batch_source.is_some();
        self.settings.clear_after_restore =
            self.clear_after_restore.unwrap_or(reloadable) && self.prefix.as_deref() != Some("");
        let load_timeout = self.settings.load_timeout;
        let default_local = || {
            LocalCache::new(self.local_max_size).with_initial_capacity(self.local_initial_capacity)
        };
        let config = Config {
            name: Arc::clone(&name),
            channel: Arc::clone(&name),
            keys: KeySpace::new(&self.prefix.unwrap_or_else(|| format!("cocache:{name}:"))),
            settings: self.settings,
            clock: self.clock,
            seed: self.seed,
            local: self.local.unwrap_or_else(|| Box::new(default_local())),
            store: self.store,
            bus: self.bus.unwrap_or_else(|| Arc::new(NoOpBus)),
            tagging: self.tags.as_ref().map(|tags| Tagging {
                tokens: Arc::clone(tags.tokens()),
                of_value: self.value_tags,
            }),
        };
        let inner = Inner {
            instance: Instance::start(config).await.map_err(named)?,
            format: self.format,
            filter: self.filter,
            tags: self.tags,
            key_tags: self.key_tags,
            sources: Sources::new(Arc::clone(&name), load_timeout, self.source, self.batch_source),
        };
        if let Some(registry) = self.registry {
            registry.add(&inner.instance).map_err(named)?;
        }
        Ok((self.wrap)(CoherentCache { inner: Arc::new(inner) }))
    }

    fn validate(&self) -> Result<(), Error> {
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
        for (user, is_used) in [
            ("`key_tags`", self.key_tags.is_some()),
            ("`value_tags`", self.value_tags.is_some()),
            ("a method with a `tag`", self.has_tagged_methods),
        ] {
            require(
                !is_used || self.tags.is_some(),
                format_args!("{user} needs `tags`: pass the process's `Tags` to it"),
            )?;
        }
        let lacks_records = self
            .store
            .as_ref()
            .is_some_and(|store| store.records().is_none() || !store.capabilities().fences());
        let features = [
            ("tags", self.tags.is_some()),
            ("schema_version", self.settings.schema_version.is_some()),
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

impl<K, V: Send + Sync + 'static, T> fmt::Debug for CacheBuilder<K, V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.name)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
