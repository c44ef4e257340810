//! The one object that runs all caches of a process.

mod config;

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use cocache_api::{
    Backend, CacheEvictedEventBus, Codec, Deployment, DistributedCache, Error, ErrorKind,
};
use tokio::sync::OnceCell;

pub use self::config::{CachesConfig, TagsConfig};
use crate::{
    Audit, CacheBuilder, CacheRegistry, Clock, CloseError, EncodingBackend, Health, MemoryBackend,
    MemoryStore, RegisteredCache, Tags, cache::Surroundings, local::Budget, read::Database,
    settings::require, spelling::advice,
};

/// The URL of a backend in this process's memory.
const MEMORY: &str = "memory";

/// Runs all caches of a process on one backend `B`, such as `cocache_redis::Redis`. Clones are cheap handles.
///
/// It gives each cache its backend, tags and settings, bounds their memory and their loads together, and closes
/// everything in the right order. It is a [`Backend`] itself, so journals and counters start on it too.
///
/// ```
/// use cocache_core::{Caches, CachesConfig, CoherentCache, Deployment, Error};
///
/// async fn run<Redis: Deployment>(config: CachesConfig) -> Result<(), Box<dyn std::error::Error>> {
///     let (caches, names) = Caches::<Redis>::start(config, async |caches| {
///         let load = |id: u64| async move { std::io::Result::Ok(Some(format!("user {id}"))) };
///         CoherentCache::builder("name").source(load).build_in(caches).await
///     })
///     .await?;
///     println!("{:?}, {}", names.get(&7).await?, caches.health());
///     Ok(caches.close().await?)
/// }
/// ```
///
/// What it has built stays open until [`close`](Self::close), even if your own handles are dropped first.
pub struct Caches<B: Deployment>(Arc<Inner<B>>);

struct Inner<B: Deployment> {
    place: Place<B>,
    clock: Clock,
    config: CachesConfig,
    registry: CacheRegistry,
    budget: Arc<Budget>,
    /// `None` is the main one.
    databases: BTreeMap<Option<String>, Database>,
    /// They need more rights than a cache does, so they are made when they are first used.
    tags: OnceCell<Tags>,
}

impl<B: Deployment> Drop for Inner<B> {
    fn drop(&mut self) {
        self.registry.release();
    }
}

enum Place<B: Deployment> {
    Deployment(Arc<B>),
    Memory(EncodingBackend<B::Codec>),
}

impl<B: Deployment> Place<B> {
    fn memory(clock: Clock) -> EncodingBackend<B::Codec> {
        MemoryBackend::from(MemoryStore::new().with_clock(clock)).with_codec(B::Codec::default())
    }
}

impl<B: Deployment> Caches<B> {
    /// Connects to the `url` in `config`, and has `build` make the caches.
    ///
    /// If the server is away, they start degraded, and join it when it appears. `build` can fail
    /// only with this crate's error, so connect to your database before you call this.
    ///
    /// # Errors
    ///
    /// A bad URL, password or setting; the error of `build`; or a section of `config` for a cache that `build` has
    /// not made. All that was built is closed then.
    pub async fn start<T>(
        config: CachesConfig,
        build: impl AsyncFnOnce(&Self) -> Result<T, Error>,
    ) -> Result<(Self, T), Error> {
        config.validate()?;
        let place = Self::open(&config).await?;
        Self::at(place, Clock::SYSTEM, config).run(build).await
    }

    /// [`start`](Self::start) with the default settings, and no cache yet.
    ///
    /// # Errors
    ///
    /// A bad URL or password.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let config = CachesConfig::new(url);
        Ok(Self::at(Self::open(&config).await?, Clock::SYSTEM, config))
    }

    /// Runs caches on a backend that you have connected yourself, as to Sentinel or with a client
    /// certificate. Call [`start_with`](Self::start_with) on it to give it settings.
    pub fn new(backend: B) -> Self {
        Self::at(Place::Deployment(Arc::new(backend)), Clock::SYSTEM, CachesConfig::default())
    }

    /// For a test: `N` imitated processes that share one backend in memory, with the codec of `B`.
    ///
    /// Their clock is tokio's. So in a test whose time is paused, `tokio::time::sleep` moves it at
    /// once.
    ///
    /// ```
    /// # fn test<Redis: cocache_core::Deployment>() {
    /// let [one, other] = cocache_core::Caches::<Redis>::fleet();
    /// # }
    /// ```
    pub fn fleet<const N: usize>() -> [Self; N] {
        let clock = Clock::starting_at(SystemTime::now());
        let memory = Place::<B>::memory(clock);
        std::array::from_fn(|_| {
            Self::at(Place::Memory(memory.clone()), clock, CachesConfig::new(MEMORY))
        })
    }

    /// [`start`](Self::start) on the backend of one from [`new`](Self::new) or [`fleet`](Self::fleet). A fleet
    /// ignores the `url` and the `namespace`, so that a test can use the service's own settings.
    ///
    /// # Errors
    ///
    /// As for `start`, or if this one has caches already.
    pub async fn start_with<T>(
        self,
        config: CachesConfig,
        build: impl AsyncFnOnce(&Self) -> Result<T, Error>,
    ) -> Result<(Self, T), Error> {
        let Inner { place, clock, registry, tags, .. } = &*self.0;
        config.validate()?;
        require(
            registry.caches().is_empty() && !tags.initialized(),
            "the settings would not reach the caches and tags that were built before `start_with`",
        )?;
        let place = match place {
            Place::Memory(memory) => Place::Memory(memory.clone()),
            Place::Deployment(backend) => {
                require(
                    config.url.is_none() && config.namespace.is_none(),
                    "the backend is connected already, so a `url` or a `namespace` would have no effect",
                )?;
                Place::Deployment(Arc::clone(backend))
            }
        };
        Self::at(place, *clock, config).run(build).await
    }

    async fn open(config: &CachesConfig) -> Result<Place<B>, Error> {
        match config.url.as_deref() {
            Some(MEMORY) => Ok(Place::Memory(Place::<B>::memory(Clock::SYSTEM))),
            Some(url) => {
                Ok(Place::Deployment(B::open(url, config.namespace.as_deref()).await?.into()))
            }
            // Several processes that each kept to their own memory would serve stale values.
            None => {
                let cause =
                    "the caches need a `url`; write `memory` if the service is only one process";
                Err(Error::new(ErrorKind::Config, cause))
            }
        }
    }

    fn at(place: Place<B>, clock: Clock, config: CachesConfig) -> Self {
        let named = config.databases.iter().map(|(name, loads)| (Some(name.clone()), *loads));
        let limits =
            config.max_concurrent_loads.map(|loads| (None, loads)).into_iter().chain(named);
        let (names, limits): (Vec<_>, Vec<_>) = limits.unzip();
        Self(Arc::new(Inner {
            databases: names.into_iter().zip(Database::all(limits.into_iter())).collect(),
            budget: Arc::new(Budget::new(config.local_max_bytes)),
            place,
            clock,
            config,
            registry: CacheRegistry::keeping(),
            tags: OnceCell::new(),
        }))
    }

    async fn run<T>(
        self,
        build: impl AsyncFnOnce(&Self) -> Result<T, Error>,
    ) -> Result<(Self, T), Error> {
        let error = match build(&self).await {
            Ok(built) => match self.check_sections() {
                Ok(()) => return Ok((self, built)),
                Err(error) => error,
            },
            Err(error) => error,
        };
        // Each cache logs what it could not deliver.
        let _ = self.close().await;
        Err(error)
    }

    fn check_sections(&self) -> Result<(), Error> {
        let caches = self.0.registry.caches();
        self.0.config.check_sections(&caches.iter().map(RegisteredCache::name).collect::<Vec<_>>())
    }

    /// The caches by name, for admin routes and for switching them off.
    pub fn registry(&self) -> &CacheRegistry {
        &self.0.registry
    }

    /// The process's tags. A cache that names any gets them by itself.
    ///
    /// # Errors
    ///
    /// As for [`TagsBuilder::build`](crate::TagsBuilder::build).
    pub async fn tags(&self) -> Result<&Tags, Error> {
        let Inner { clock, config, registry, tags, .. } = &*self.0;
        let start = || async move {
            let builder = Tags::builder(self).like(&config.for_tags().to_settings());
            Box::pin(builder.clock(*clock).build()).await.inspect(|tags| registry.add_tags(tags))
        };
        tags.get_or_try_init(start).await
    }

    /// See [`CacheRegistry::health`].
    pub fn health(&self) -> Health {
        self.0.registry.health()
    }

    /// The settings in force, with a whole section for each cache. In place of the URL, which may hold a
    /// password, it has the server's address.
    pub fn settings(&self) -> CachesConfig {
        let mut config = self.0.config.clone();
        config.url = match &self.0.place {
            Place::Deployment(backend) => backend.bus().address().map(str::to_owned),
            Place::Memory(_) => Some(MEMORY.to_owned()),
        };
        config.caches = self.0.registry.settings();
        config
    }

    /// See [`CacheRegistry::close`].
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.0.registry.close().await
    }

    fn database(&self, name: Option<String>) -> Result<Option<Database>, Error> {
        match (self.0.databases.get(&name), name) {
            (None, Some(name)) => {
                let known: Vec<_> = self.0.config.databases.keys().map(String::as_str).collect();
                let (shown, advice) = (name.escape_debug(), advice(&name, &known));
                let cause = format!("`{shown}` is not among the `databases`; {advice}");
                Err(Error::new(ErrorKind::Config, cause))
            }
            (database, _) => Ok(database.cloned()),
        }
    }
}

impl<K, V, T> CacheBuilder<K, V, T>
where
    K: Clone + Send + Sync + 'static,
    V: PartialEq + Send + Sync + 'static,
{
    /// [`build`](Self::build) as one of `caches`, with their backend, tags, settings and limits.
    ///
    /// A backend, tags or an audit that this builder has been given stay. A cache that is read with
    /// [`get_with_tags`](crate::CoherentCache::get_with_tags) needs to be given [`Caches::tags`].
    ///
    /// # Errors
    ///
    /// As for `build`.
    pub fn build_in<B: Deployment>(
        self,
        caches: &Caches<B>,
    ) -> impl Future<Output = Result<T, Error>>
    where
        Caches<B>: Backend<V>,
    {
        // A service builds many caches in one future, which would otherwise be as large as all of these.
        Box::pin(self.build_among(caches))
    }

    async fn build_among<B: Deployment>(self, caches: &Caches<B>) -> Result<T, Error>
    where
        Caches<B>: Backend<V>,
    {
        let Inner { clock, config, registry, budget, .. } = &*caches.0;
        let (name, in_code) = self.given();
        let (name, own) = (name.to_owned(), config.for_cache(name, in_code));
        let around = Surroundings {
            database: caches.database(own.database.clone()).map_err(|it| it.in_cache(name))?,
            config: own,
            tags: if self.lacks_tags() { Some(caches.tags().await?.clone()) } else { None },
            audit: Audit::new(config.audit_share),
            budget: Arc::clone(budget),
            registry: registry.clone(),
            clock: *clock,
        };
        let builder = if self.lacks_backend() { self.backend(caches) } else { self };
        builder.within(around).build().await
    }
}

impl<V: Send + Sync + 'static, B> Backend<V> for Caches<B>
where
    B: Deployment + Backend<V>,
    B::Codec: Codec<V>,
{
    fn store(&self) -> Arc<dyn DistributedCache<V>> {
        match &self.0.place {
            Place::Deployment(backend) => Backend::<V>::store(&**backend),
            Place::Memory(memory) => Backend::<V>::store(memory),
        }
    }

    fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        match &self.0.place {
            Place::Deployment(backend) => Backend::<V>::bus(&**backend),
            Place::Memory(memory) => Backend::<V>::bus(memory),
        }
    }
}

impl<B: Deployment> Clone for Caches<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<B: Deployment> fmt::Debug for Caches<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Caches").field(&self.0.registry.caches()).finish()
    }
}
