//! The handle that users hold. It turns their keys into storage keys and calls its instance.

mod answer;
mod batch;
mod builder;
mod config;
mod context;
mod hit;
mod read;
mod registry;
mod rows;
mod sampling;
mod source;
mod tagged;
mod traits;
mod watch;
mod write;

use std::{
    fmt,
    sync::{Arc, Weak},
};

use cocache_api::{Error, KeyConverter};

#[cfg(feature = "macros")]
pub use self::builder::Methods;
pub(crate) use self::builder::Surroundings;
pub use self::{
    answer::Answer,
    builder::CacheBuilder,
    config::CacheConfig,
    read::LoadError,
    registry::{CacheRegistry, EntryInfo, Health, Inspection, RegisteredCache, Service, Trouble},
};
#[cfg(feature = "macros")]
pub(crate) use self::{
    batch::Probed, hit::value_of, read::Probe, rows::match_rows, tagged::WriteThrough,
};
use self::{context::Carrier, source::Sources};
use crate::{
    AsKey, CacheKey, CloseError, Stats,
    audit::Auditor,
    instance::Instance,
    key::{KeyFormat, StorageKey, with_buffer},
    records::TagsOf,
    tags::Tags,
};

/// One instance of a cache. Clones are cheap handles to the same instance.
///
/// A read tries the local tier, the key filter, the shared tier and the source, in that order. A
/// change reaches this instance before it returns, and the others when its event arrives. When the
/// store or the bus fails, reads go to the source and changes are queued.
///
/// # Cancellation
///
/// Every future may be dropped at any point. A change that has begun finishes in the background,
/// and so does a load from the cache's own source. A read of the shared tier does not.
///
/// Dropping the last handle [closes](Self::close) the cache in the background.
pub struct CoherentCache<K, V: Send + Sync + 'static> {
    inner: Arc<Inner<K, V>>,
}

struct Inner<K, V: Send + Sync + 'static> {
    instance: Arc<Instance<V>>,
    /// A copy of the setting, where a hit finds it at once.
    is_fresh: bool,
    format: KeyFormat<K>,
    sources: Option<Arc<Sources<K, V>>>,
    carriers: Vec<Carrier<V>>,
    auditor: Option<Arc<Auditor<V>>>,
    tags: Option<Tags>,
    key_tags: Option<TagsOf<K>>,
    registry: Option<CacheRegistry>,
}

impl<K, V: Send + Sync + 'static> Drop for Inner<K, V> {
    fn drop(&mut self) {
        self.instance.close().detach();
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// Starts to build a cache. Caches of one `name` on one backend are instances of each other.
    pub fn builder(name: impl Into<String>) -> CacheBuilder<K, V>
    where
        K: CacheKey,
    {
        let format =
            KeyFormat::Natural { write: K::write_key, as_number: |key| key.as_key_ref()?.number() };
        CacheBuilder::new(name.into(), format, |cache| cache).with_key_layout(K::layout())
    }

    /// [`builder`](Self::builder) for keys that are not [`CacheKey`]s, or that need another text.
    ///
    /// ```
    /// # use cocache_core::{CoherentCache, DisplayKeys};
    /// # use std::net::IpAddr;
    /// CoherentCache::<IpAddr, String>::builder_with_keys("country", DisplayKeys);
    /// CoherentCache::<[u8; 2], String>::builder_with_keys("code", |key: &[u8; 2], out: &mut String| {
    ///     out.push_str(&format!("{:02x}{:02x}", key[0], key[1]));
    /// });
    /// ```
    pub fn builder_with_keys(
        name: impl Into<String>,
        converter: impl KeyConverter<K> + 'static,
    ) -> CacheBuilder<K, V> {
        CacheBuilder::new(name.into(), KeyFormat::Custom(Arc::new(converter)), |cache| cache)
    }

    /// What this instance has done, and how it is now.
    pub fn stats(&self) -> Stats {
        self.instance().stats()
    }

    /// Closes this instance for all its handles. Later calls give the same result.
    ///
    /// It waits up to `close_timeout` for queued and delayed evictions, tries the rest at once,
    /// leaves the bus and closes its store. Other caches on the same connection go on. From the
    /// start, reads go straight to the source; later changes are tried once and not retried.
    ///
    /// # Errors
    ///
    /// Lists the evictions that could not be delivered.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.instance().unlist();
        self.instance().close().await
    }

    /// Has the cache's registry, if there is one, close `service` before the cache. `is_closed` owns its handle.
    pub(crate) fn register(
        &self,
        service: Weak<dyn Service>,
        is_closed: impl Fn() -> bool + Send + Sync + 'static,
    ) {
        if let Some(registry) = &self.inner.registry {
            registry.add_service(service);
            registry.keep(is_closed);
        }
    }

    #[inline]
    pub(crate) fn instance(&self) -> &Arc<Instance<V>> {
        &self.inner.instance
    }

    #[inline]
    pub(crate) fn with_bare_key<Q: AsKey<K> + ?Sized, R>(
        &self,
        key: &Q,
        work: impl FnOnce(&str) -> R,
    ) -> R {
        with_buffer(|text| {
            key.write(&self.inner.format, text);
            work(text)
        })
    }

    pub(crate) fn storage_key<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<StorageKey, Error> {
        let Instance { keys, monitor, .. } = &**self.instance();
        keys.storage_key_of(|text| key.write(&self.inner.format, text))
            .map_err(|it| monitor.named(it))
    }
}

impl<K, V: Send + Sync + 'static> Clone for CoherentCache<K, V> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner) }
    }
}

impl<K, V: Send + Sync + 'static> fmt::Debug for CoherentCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CoherentCache")
            .field("name", self.inner.instance.monitor.name())
            .finish_non_exhaustive()
    }
}
