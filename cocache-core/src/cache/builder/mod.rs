//! The builder: its parts and its sources here, and its other settings in files by topic.

mod features;
mod tuning;
mod validate;

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use cocache_api::{
    Backend, BoxError, CacheDescription, CacheEvictedEventBus, CacheIdentity, CacheSource,
    CatalogEntry, ClientSideCache, DistributedCache, Error, KeyFilter, KeyLayout, SourceIdentity,
};

use super::{
    CoherentCache, Inner,
    config::{CacheConfig, LOCAL_MAX_BYTES, LOCAL_MAX_SIZE},
    context::Carrier,
    source::{BatchFn, BatchSource, KeyFn, Source, Sources},
};
use crate::{
    Audit, CacheRegistry, Clock, LocalCache, Tags,
    audit::Auditor,
    expiry::ValueTtl,
    instance::{Config, Instance, Listing, Role},
    key::{KeyFormat, KeySpace},
    local::{Budget, Copies},
    read::Database,
    records::{Tagging, TagsOf},
    settings::Settings,
};

/// What the methods of a `#[cocache]` repository need.
#[expect(clippy::struct_excessive_bools, reason = "they do not depend on each other")]
#[cfg_attr(not(feature = "macros"), expect(dead_code, reason = "only the macro makes one"))]
#[derive(Clone, Copy, Debug, Default)]
pub struct Methods {
    /// Each kind of tag that a method names, with the number of parts that follow the kind.
    pub tags: &'static [(&'static str, usize)],
    /// Whether a read can load without its caller.
    pub detach: bool,
    /// Whether such a read uses this cache, and not another one of the repository.
    pub detach_here: bool,
    /// Whether a write clears the cache.
    pub clear: bool,
    /// Whether this cache has keys of several families.
    pub have_families: bool,
    /// A read that can say "no such value" only by an error, and does not say by which.
    pub unclear_read: Option<&'static str>,
    /// A read that is not `shared`, and so cannot return the cache's errors.
    pub unshared_read: Option<&'static str>,
    /// Whether the first part of each key is a tenant.
    pub has_tenants: bool,
    /// Whether a read of this cache is declared fresh.
    pub has_fresh_read: bool,
    /// A write whose return type has no room for the error of a required fence.
    pub unrefusing_write: Option<&'static str>,
    /// The repository, if it has reads.
    pub source: Option<SourceIdentity>,
}

/// What a cache shares with the others of its `Caches`.
pub(crate) struct Surroundings<V> {
    pub(crate) config: CacheConfig,
    pub(crate) tags: Option<Tags>,
    /// It is used if the cache can be audited, and has no audit of its own.
    pub(crate) audit: Audit<V>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) database: Option<Database>,
    pub(crate) registry: CacheRegistry,
    pub(crate) clock: Clock,
}

/// Builds a [`CoherentCache`], or the wrapper `T` that `#[cocache]` puts around one. Each setting
/// names its default.
#[must_use = "call `build`"]
pub struct CacheBuilder<K, V: Send + Sync + 'static, T = CoherentCache<K, V>> {
    name: String,
    format: KeyFormat<K>,
    key_layout: KeyLayout,
    is_announced: bool,
    has_tenants: bool,
    config: CacheConfig,
    budget: Option<Arc<Budget>>,
    database: Option<Database>,
    local: Option<Box<dyn ClientSideCache<V>>>,
    store: Option<Arc<dyn DistributedCache<V>>>,
    bus: Option<Arc<dyn CacheEvictedEventBus>>,
    source: Option<Source<K, V>>,
    batch_source: Option<Box<dyn BatchSource<K, V>>>,
    /// Those of both sources.
    identities: Vec<SourceIdentity>,
    is_another_instance: bool,
    filter: Option<Arc<dyn KeyFilter>>,
    listing: Option<Listing>,
    tags: Option<Tags>,
    key_tags: Option<TagsOf<K>>,
    value_tags: Option<TagsOf<V>>,
    value_ttl: Option<ValueTtl<V>>,
    carriers: Vec<Carrier<V>>,
    audit: Option<Audit<V>>,
    /// `None` unless it is for `#[cocache]`.
    methods: Option<Methods>,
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
            format,
            key_layout: KeyLayout::default(),
            is_announced: true,
            has_tenants: false,
            config: CacheConfig::default(),
            budget: None,
            database: None,
            local: None,
            store: None,
            bus: None,
            source: None,
            batch_source: None,
            identities: Vec::new(),
            is_another_instance: false,
            filter: None,
            listing: None,
            tags: None,
            key_tags: None,
            value_tags: None,
            value_ttl: None,
            carriers: Vec::new(),
            audit: None,
            methods: None,
            registry: None,
            clock: Clock::SYSTEM,
            seed: None,
            wrap: Box::new(wrap),
        }
    }

    #[cfg(feature = "macros")]
    pub(crate) fn for_repository(self, methods: Methods) -> Self {
        Self { methods: Some(methods), identities: methods.source.into_iter().collect(), ..self }
    }

    pub(crate) fn with_key_layout(self, key_layout: KeyLayout) -> Self {
        Self { key_layout, ..self }
    }

    /// Its name, and the settings that it has been given.
    pub(crate) fn given(&self) -> (&str, &CacheConfig) {
        (&self.name, &self.config)
    }

    pub(crate) fn lacks_backend(&self) -> bool {
        self.store.is_none() && self.bus.is_none()
    }

    /// Only a cache that names tags gets them, since they make its entries larger.
    pub(crate) fn lacks_tags(&self) -> bool {
        let names_tags = self.methods.is_some_and(|methods| !methods.tags.is_empty());
        self.tags.is_none() && (names_tags || self.key_tags.is_some() || self.value_tags.is_some())
    }

    pub(crate) fn within(self, around: Surroundings<V>) -> Self {
        let Surroundings { config, tags, audit, budget, database, registry, clock } = around;
        let can_audit = self.has_source() || self.methods.is_some_and(|it| it.detach_here);
        Self {
            config,
            tags: self.tags.or(tags),
            audit: self.audit.or(can_audit.then_some(audit)),
            budget: Some(budget),
            database,
            registry: Some(registry),
            clock: if self.clock.is_system() { clock } else { self.clock },
            ..self
        }
    }

    fn has_source(&self) -> bool {
        self.source.is_some() || self.batch_source.is_some()
    }

    /// Applies the settings that `config` has, and leaves the others as they are.
    pub fn config(mut self, config: &CacheConfig) -> Self {
        self.config = config.over(&self.config);
        self
    }

    /// For the `cocache` program, whose instances only stand in for a service's.
    #[doc(hidden)]
    pub fn unannounced(self) -> Self {
        Self { is_announced: false, ..self }
    }

    /// Sets the shared tier and the bus. With neither, the cache is local to this instance.
    pub fn backend(self, backend: &(impl Backend<V> + ?Sized)) -> Self {
        self.store(backend.store()).bus(backend.bus())
    }

    /// Sets the shared tier alone. It needs a [`bus`](Self::bus), if only [`NoOpBus`](crate::NoOpBus).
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
        self.identities.push(SourceIdentity::of(&load));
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
        self.identities.push(SourceIdentity::of(&load));
        self.batch_source = Some(Box::new(BatchFn(load)));
        self
    }

    /// [`source`](Self::source) for a [`CacheSource`], which can give each value its own TTL.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use cocache_core::{BoxError, CacheSource, CoherentCache, Loaded};
    ///
    /// struct Tokens;
    ///
    /// #[async_trait::async_trait]
    /// impl CacheSource<u64, String> for Tokens {
    ///     async fn load(&self, user: &u64) -> Result<Option<Loaded<String>>, BoxError> {
    ///         Ok(Some(Loaded::new(format!("token {user}")).with_ttl(Duration::from_secs(300))))
    ///     }
    /// }
    ///
    /// let builder = CoherentCache::builder("token").custom_source(Tokens);
    /// ```
    pub fn custom_source(mut self, source: impl CacheSource<K, V> + 'static) -> Self {
        self.identities.push(SourceIdentity::of(&source));
        self.source = Some(Source::Custom(Box::new(source)));
        self
    }

    /// Renames the cache, which also changes the default prefix.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// What every storage key starts with. The default is `cocache:{name}:`. It must not be the
    /// start of another cache's prefix, which `build` refuses among the caches of one `Redis`.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.config.key_prefix = Some(prefix.into());
        self
    }

    /// Says that this cache is meant to share its entries with another of its name on the same
    /// backend, as in a test of two instances.
    ///
    /// Without it, `build` refuses a second cache of one name on one `Redis`, unless both hold one
    /// type and load it with one function. Otherwise one could serve another tenant's values.
    pub fn another_instance(mut self) -> Self {
        self.is_another_instance = true;
        self
    }

    /// Says that the first part of each key is a tenant, as `tenant = ...` does in `#[cocache]`.
    ///
    /// The response layer of cocache-tower then stores a response that was made from this cache's entries only
    /// under a key that names their tenant.
    pub fn keyed_by_tenant(mut self) -> Self {
        self.has_tenants = true;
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
    /// [`Config`](crate::ErrorKind::Config), naming the setting;
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the store lacks what a setting needs; or the
    /// bus's refusal to subscribe.
    pub async fn build(mut self) -> Result<T, Error> {
        let name: Arc<str> = self.name.as_str().into();
        let named = |error: Error| error.in_cache(Arc::clone(&name));
        let settings = self.settings();
        self.validate(&settings).map_err(named)?;

        let audit = self.audit.filter(|audit| audit.share > 0.0);
        let mut in_force = self.config;
        in_force.fill_from(&settings);
        let local = self.local.map_or_else(
            || {
                let store = self.store.clone();
                let size_of = move |value: &V| crate::local::size_of(value, store.as_deref());
                let max_size = *in_force.local_max_size.get_or_insert(LOCAL_MAX_SIZE);
                let max_bytes = *in_force.local_max_bytes.get_or_insert(LOCAL_MAX_BYTES);
                let initial_capacity = *in_force.local_initial_capacity.get_or_insert(0);
                let copies = LocalCache::bounded(max_size, max_bytes, size_of);
                Copies::Default(copies.with_initial_capacity(initial_capacity))
            },
            Copies::Custom,
        );
        let built = self.store.as_ref().and_then(|store| store.built_caches());
        let prefix = in_force.key_prefix.get_or_insert_with(|| format!("cocache:{name}:")).clone();
        let keys = KeySpace::new(&prefix).with_layout(&self.key_layout);
        let description = CacheDescription::new(&*name, &prefix, self.key_layout);
        let role = if !self.is_announced {
            Role::Internal
        } else if self.methods.is_some() && self.identities.is_empty() {
            Role::OnlyWrites
        } else {
            Role::Reads
        };
        let config = Config {
            name: Arc::clone(&name),
            channel: Arc::clone(&name),
            keys,
            description: self.is_announced.then_some(CatalogEntry::Cache(description)),
            role,
            settings,
            clock: self.clock,
            seed: self.seed,
            local,
            budget: self.budget,
            database: self.database,
            store: self.store,
            bus: self.bus,
            tagging: self.tags.as_ref().map(|tags| Tagging {
                tokens: Arc::clone(tags.tokens()),
                of_value: self.value_tags,
            }),
            tag_input: self.tags.as_ref().map(Tags::input),
            value_ttl: self.value_ttl,
            filter: self.filter.zip(self.listing),
        };
        let instance = Box::pin(Instance::start(config)).await.map_err(named)?;
        let limits = Arc::clone(&instance.limits);
        let inner = Inner {
            auditor: audit.map(|audit| Auditor::new(audit, Arc::clone(&instance))),
            is_fresh: instance.settings.fresh,
            instance,
            carriers: self.carriers,
            format: self.format,
            tags: self.tags,
            key_tags: self.key_tags,
            registry: self.registry,
            sources: Sources::new(Arc::clone(&name), limits, self.source, self.batch_source),
        };
        if self.methods.is_some_and(|methods| methods.clear) {
            inner.instance.writer.check_clear()?;
        }
        if let Some(built) = built.filter(|_| !self.is_another_instance) {
            // Without a source, its values come from wherever its callers take them.
            if self.identities.is_empty() && self.methods.is_none() {
                self.identities.push(SourceIdentity::unknown());
            }
            let identity = CacheIdentity::new::<V>(Arc::clone(&name), self.identities);
            inner.instance.list_in(built, identity).map_err(named)?;
        }
        let inner = Arc::new(inner);
        if let Some(registry) = &inner.registry {
            let added = registry.add(&inner.instance, in_force);
            added.inspect_err(|_| inner.instance.unlist()).map_err(named)?;
            inner.tags.iter().for_each(|tags| registry.add_tags(tags));
            let kept = Arc::clone(&inner);
            registry.keep(move || kept.instance.local.is_closed());
        }
        Ok((self.wrap)(CoherentCache { inner }))
    }

    /// What has been given, with the defaults that follow from the cache's parts.
    fn settings(&self) -> Settings {
        let mut settings = self.config.to_settings();
        let has_fresh_read = self.methods.is_some_and(|methods| methods.has_fresh_read);
        settings.requires_fences |= has_fresh_read && self.config.require_fences.is_none();
        settings.has_source = self.methods.is_some() || self.has_source();
        settings.has_tenants = self.has_tenants || self.methods.is_some_and(|it| it.has_tenants);
        settings.has_peers = self.bus.is_some() || self.tags.is_some();
        if !settings.has_peers && self.config.local_ttl.is_none() {
            settings.local_ttl = Duration::MAX;
        }
        settings.audit_share = self.audit.as_ref().map_or(0.0, |audit| audit.share);
        settings
    }
}

impl<K, V: Send + Sync + 'static, T> fmt::Debug for CacheBuilder<K, V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.name)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
