use std::{collections::HashMap, fmt, sync::Arc};

use cocache_api::{
    Backend, BuiltCaches, CacheEvictedEventBus, Deployment, DistributedCache, Error, ErrorKind,
};
use parking_lot::Mutex;

use crate::{
    Codec, Json, RedisConfig,
    bus::RedisBus,
    connection::Timeout,
    format::{namespace::Namespace, value::ValueFormat},
    store::{RedisStore, SharedClears, ValueReader},
};

/// A Redis deployment as the [`Backend`] of any number of caches, with the codec `C`.
///
/// Make one for the process. It, its clones and what its `with_` methods return all share the
/// same few connections to each master, and one background thread. These end when the last handle
/// and the last cache on them are gone.
pub struct Redis<C = Json> {
    bus: Arc<RedisBus>,
    reader: Arc<ValueReader>,
    clears: Arc<SharedClears>,
    format: ValueFormat<C>,
    leases: bool,
    markers: bool,
    /// By namespace.
    built: Arc<Mutex<HashMap<Namespace, Arc<BuiltCaches>>>>,
}

impl Redis {
    /// Connects, and checks that commands and subscriptions work.
    ///
    /// # Errors
    ///
    /// [`Config`](cocache_api::ErrorKind::Config) for a bad URL or setting,
    /// [`Unavailable`](cocache_api::ErrorKind::Unavailable) or
    /// [`Timeout`](cocache_api::ErrorKind::Timeout) if Redis does not answer, and
    /// [`Denied`](cocache_api::ErrorKind::Denied) for a wrong password or a missing right. A cache
    /// whose own channel is denied fails to build.
    pub async fn connect(config: impl Into<RedisConfig>) -> Result<Self, Error> {
        let redis = Self::start(&config.into(), false)?;
        redis.bus.check().await?;
        Ok(redis)
    }

    /// Connects in the background. Until that succeeds, caches serve from their sources, and show
    /// the cause in their logs and statistics.
    ///
    /// # Errors
    ///
    /// [`Config`](cocache_api::ErrorKind::Config) for a bad URL or setting.
    pub fn connect_lazy(config: impl Into<RedisConfig>) -> Result<Self, Error> {
        Self::start(&config.into(), true)
    }

    fn start(config: &RedisConfig, lazy: bool) -> Result<Self, Error> {
        let bus = Arc::new(RedisBus::start(config, lazy)?);
        let reader = Arc::new(ValueReader::new(Arc::clone(&bus.router)));
        let format = ValueFormat {
            codec: Arc::new(Json),
            sentinel: b"_nil_".as_slice().into(),
            max_size: 16 << 20,
            is_lenient: false,
        };
        let clears = Arc::new(SharedClears::new(bus.router.background.handle().clone()));
        Ok(Self { bus, reader, clears, format, leases: true, markers: true, built: Arc::default() })
    }
}

impl<C> Redis<C> {
    /// The same connections with another codec.
    #[must_use]
    pub fn with_codec<D>(&self, codec: D) -> Redis<D> {
        let Self {
            bus,
            reader,
            clears,
            format: ValueFormat { sentinel, max_size, is_lenient, .. },
            leases,
            markers,
            built,
        } = self.clone();
        Redis {
            bus,
            reader,
            clears,
            format: ValueFormat { codec: Arc::new(codec), sentinel, max_size, is_lenient },
            leases,
            markers,
            built,
        }
    }

    /// The same connections in a namespace, for an environment or a tenant that shares a Redis with
    /// others. `{name}:` then stands before every key, every tag and every cache's channel.
    ///
    /// # Errors
    ///
    /// [`Config`](cocache_api::ErrorKind::Config) unless the name has 1 to 64 ASCII letters, digits,
    /// `-`, `_` or `.`, and is not `cocache`.
    pub fn with_namespace(&self, name: &str) -> Result<Self, Error> {
        Ok(Self { bus: Arc::new(self.bus.in_namespace(Namespace::new(name)?)), ..self.clone() })
    }

    /// The same connections with other bytes than `_nil_` for a missing entry. Every instance of a
    /// cache must agree on them.
    #[must_use]
    pub fn with_missing_sentinel(&self, sentinel: impl AsRef<[u8]>) -> Self {
        let mut redis = self.clone();
        redis.format.sentinel = sentinel.as_ref().into();
        redis
    }

    /// The same connections with another limit than 16 MiB for an encoded value. A larger load is
    /// returned uncached, and a larger `set` is an error.
    #[must_use]
    pub fn with_max_value_size(&self, bytes: usize) -> Self {
        let mut redis = self.clone();
        redis.format.max_size = bytes;
        redis
    }

    /// The same connections without leases and fences, so that keys only ever hold strings and no
    /// script runs. It is for fleets with other clients that fail on a key of another type, and
    /// gives up the promises that rest on leases and fences.
    #[must_use]
    pub fn without_leases(&self) -> Self {
        Self { leases: false, ..self.clone() }
    }

    /// The same connections for caches that leave no marker in Redis, and so do not notice a
    /// restart from a snapshot. Nor do they announce themselves. It is for a cache that ends with its
    /// process, as in a test or a one-off command.
    #[must_use]
    pub fn without_markers(&self) -> Self {
        Self { markers: false, ..self.clone() }
    }

    pub(crate) fn store_with(&self, timeout: Timeout) -> RedisStore<C> {
        RedisStore {
            router: Arc::clone(&self.bus.router),
            reader: Arc::clone(&self.reader),
            clears: Arc::clone(&self.clears),
            script_reads: Arc::default(),
            quick_batches: Arc::default(),
            format: self.format.clone(),
            leases: self.leases,
            markers: self.markers,
            timeout,
            namespace: self.bus.namespace.clone(),
            bus_address: Arc::clone(self.bus.deployment()),
            address: format!("{} {}", self.bus.deployment(), self.bus.router.database).into(),
            built: Arc::clone(self.built.lock().entry(self.bus.namespace.clone()).or_default()),
        }
    }
}

impl<V: Send + Sync + 'static, C: Codec<V>> Backend<V> for Redis<C> {
    fn store(&self) -> Arc<dyn DistributedCache<V>> {
        Arc::new(self.store_with(Timeout::NONE))
    }

    fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        self.bus.clone()
    }
}

impl<C: Codec<String> + Default> Deployment for Redis<C> {
    type Codec = C;

    async fn open(url: &str, namespace: Option<&str>) -> Result<Self, Error> {
        let redis = match Redis::connect(url).await {
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout) => {
                Redis::connect_lazy(url)?
            }
            connected => connected?,
        };
        let redis = redis.with_codec(C::default());
        match namespace {
            Some(name) => redis.with_namespace(name),
            None => Ok(redis),
        }
    }
}

impl<C> Clone for Redis<C> {
    fn clone(&self) -> Self {
        Self {
            reader: Arc::clone(&self.reader),
            clears: Arc::clone(&self.clears),
            bus: Arc::clone(&self.bus),
            format: self.format.clone(),
            leases: self.leases,
            markers: self.markers,
            built: Arc::clone(&self.built),
        }
    }
}

impl<C> fmt::Debug for Redis<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis").field("leases", &self.leases).finish_non_exhaustive()
    }
}
