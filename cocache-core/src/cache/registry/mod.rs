//! The list of a process's caches, and of all that runs on them.

mod health;
mod managed;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use cocache_api::{BoxFuture, Error};
use futures_util::future::join_all;
use parking_lot::Mutex;

use self::managed::Managed;
pub use self::{
    health::{Health, Trouble},
    managed::{EntryInfo, Inspection, RegisteredCache},
};
use super::config::CacheConfig;
use crate::{
    CloseError,
    instance::{Instance, close_all},
    settings::require,
    tags::Tags,
};

/// Work that goes on in the background and needs its caches: a journal, a write-behind queue or a follower.
#[doc(hidden)]
pub trait Service: Send + Sync {
    fn close(self: Arc<Self>) -> BoxFuture<'static, Result<(), Error>>;

    fn trouble(&self) -> Option<Trouble>;
}

/// A process's caches by name, for admin routes, health and shutdown.
///
/// [`Caches`](crate::Caches) has one. A cache that is built by hand joins through
/// [`CacheBuilder::registry`](crate::CacheBuilder::registry). It leaves when it is closed or dropped, and
/// brings its tags, journals and write-behind queues along. Clones share one list.
#[derive(Clone, Default)]
pub struct CacheRegistry(Arc<Mutex<Lists>>);

/// Holds a handle, and says whether that has been closed.
type Kept = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
struct Lists {
    /// Each with the settings in force.
    caches: BTreeMap<Arc<str>, (Weak<dyn Managed>, CacheConfig)>,
    tags: Vec<Weak<dyn Managed>>,
    services: Vec<Weak<dyn Service>>,
    /// The handles that keep all of those open, if it belongs to a `Caches`.
    kept: Option<Vec<Kept>>,
    is_off: bool,
    is_closing: bool,
}

impl CacheRegistry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that holds on to what joins it, until [`release`](Self::release).
    pub(crate) fn keeping() -> Self {
        Self(Arc::new(Mutex::new(Lists { kept: Some(Vec::new()), ..Lists::default() })))
    }

    /// Holds on to whatever `is_closed` owns, for as long as that is open.
    #[doc(hidden)]
    pub fn keep(&self, is_closed: impl Fn() -> bool + Send + Sync + 'static) {
        // The user's destructors run after the lock.
        let _closed: Option<Vec<_>> = self.0.lock().kept.as_mut().map(|kept| {
            kept.push(Box::new(is_closed));
            kept.extract_if(.., |is_closed| is_closed()).collect()
        });
    }

    /// Each of those handles holds the registry too, so they would never be dropped otherwise.
    pub(crate) fn release(&self) {
        let kept = self.0.lock().kept.take();
        drop(kept);
    }

    /// The open caches, in the order of their names.
    pub fn caches(&self) -> Vec<RegisteredCache> {
        self.0.lock().caches.values().filter_map(|(it, _)| RegisteredCache::open(it)).collect()
    }

    /// The open cache of that name.
    pub fn get(&self, name: &str) -> Option<RegisteredCache> {
        RegisteredCache::open(&self.0.lock().caches.get(name)?.0)
    }

    /// The settings in force for each open cache, defaults included.
    pub fn settings(&self) -> BTreeMap<String, CacheConfig> {
        let lists = self.0.lock();
        let open = lists.caches.iter().filter(|(_, (it, _))| RegisteredCache::open(it).is_some());
        open.map(|(name, (_, config))| (name.to_string(), config.clone())).collect()
    }

    /// How the caches, tags, journals and followers are now. It sends no request.
    pub fn health(&self) -> Health {
        let (instances, services) = (self.instances(), self.services());
        let open = instances.iter().filter(|instance| !instance.closed());
        let troubles = open.flat_map(|instance| instance.troubles());
        let troubles = troubles.chain(services.iter().filter_map(|service| service.trouble()));
        Health::new(troubles.collect(), !self.0.lock().is_closing)
    }

    /// [Switches off](RegisteredCache::switch_off) every cache of this process that has a source, and each
    /// that is built later.
    pub fn switch_off(&self) {
        self.set_off(true);
    }

    /// [Switches on](RegisteredCache::switch_on) every cache of this process.
    pub fn switch_on(&self) {
        self.set_off(false);
    }

    /// Closes everything in the right order: first the followers, journals and write-behind queues, whose last
    /// batches need their caches, and then the caches and their [`Tags`].
    ///
    /// Each of those two steps runs side by side, and so takes as long as its slowest part. To get back what
    /// a write-behind queue could not write, close that queue first.
    ///
    /// # Errors
    ///
    /// Lists the evictions that could not be delivered, and the other failures.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.0.lock().is_closing = true;
        let closed = join_all(self.services().into_iter().map(Service::close)).await;
        let failures = closed.into_iter().filter_map(Result::err).collect();
        let closed = close_all(self.instances().into_iter().map(Managed::shut)).await;
        self.release();
        CloseError::after(failures, closed)
    }

    #[doc(hidden)]
    pub fn add_service(&self, service: Weak<dyn Service>) {
        let services = &mut self.0.lock().services;
        services.retain(|other| other.strong_count() > 0);
        services.push(service);
    }

    pub(crate) fn add<V: Send + Sync + 'static>(
        &self,
        instance: &Arc<Instance<V>>,
        config: CacheConfig,
    ) -> Result<(), Error> {
        let (mut lists, name) = (self.0.lock(), instance.monitor.name());
        lists.caches.retain(|_, (cache, _)| RegisteredCache::open(cache).is_some());
        require(
            !lists.caches.contains_key(name),
            "this `Caches` or `registry` already has a cache of this name: clone the first, or give this one another `name`",
        )?;
        Managed::set_off(&**instance, lists.is_off);
        lists.caches.insert(Arc::clone(name), (Arc::<Instance<V>>::downgrade(instance), config));
        Ok(())
    }

    pub(crate) fn add_tags(&self, tags: &Tags) {
        let tags: Weak<dyn Managed> = Arc::<Instance<String>>::downgrade(tags.instance());
        let known = &mut self.0.lock().tags;
        known.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&tags));
        known.push(tags);
    }

    /// Under the lock, so that a cache which is built meanwhile gets the last word too.
    fn set_off(&self, is_off: bool) {
        let mut lists = self.0.lock();
        lists.is_off = is_off;
        for cache in lists.caches.values().filter_map(|(cache, _)| cache.upgrade()) {
            cache.set_off(is_off);
        }
    }

    fn instances(&self) -> Vec<Arc<dyn Managed>> {
        let lists = self.0.lock();
        let caches = lists.caches.values().map(|(cache, _)| cache);
        caches.chain(&lists.tags).filter_map(Weak::upgrade).collect()
    }

    fn services(&self) -> Vec<Arc<dyn Service>> {
        self.0.lock().services.iter().filter_map(Weak::upgrade).collect()
    }
}

impl fmt::Debug for CacheRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheRegistry").field(&self.caches()).finish()
    }
}
