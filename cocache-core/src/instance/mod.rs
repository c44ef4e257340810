//! One instance of one cache: the place that wires the parts together, runs their background work
//! and closes them.

mod close;
mod close_error;
mod config;
mod listener;
mod listing;
mod switches;
mod wiring;

use std::sync::{Arc, Once};

use cocache_api::{
    BuiltCaches, CacheIdentity, CacheUse, CacheValue, Error, ErrorKind, Stored, WeakSubscriber,
};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use self::close_error::CloseError;
pub(crate) use self::{
    close_error::close_all,
    config::{Config, Role},
    listing::Listing,
};
use self::{
    listener::{Listener, Subscription},
    listing::Lister,
};
use crate::{
    backlog::Backlog,
    bus::{Inbox, NoOpBus},
    derived::{EntryInput, Listed},
    expiry::Expiry,
    key::{KeySpace, StorageKey},
    local::{Declared, LocalTier, Spender},
    observe::{Monitor, Stats, report_forever},
    read::{LoadLimits, Reader},
    records::Recorder,
    settings::Settings,
    shared::{Announcements, InFleet, SharedTier},
    tasks::Tasks,
    write::{RestoreGuard, Retrier, Writer},
};

pub(crate) struct Instance<V> {
    pub(crate) keys: KeySpace,
    pub(crate) settings: Arc<Settings>,
    pub(crate) expiry: Arc<Expiry<V>>,
    pub(crate) limits: Arc<LoadLimits>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) backlog: Arc<Backlog>,
    /// `None` without a bus.
    pub(crate) inbox: Option<Arc<Inbox>>,
    pub(crate) reader: Reader<V>,
    pub(crate) input: Arc<EntryInput<V>>,
    _listed_input: Option<Listed>,
    pub(crate) writer: Arc<Writer<V>>,
    /// `None` in a cache without tags, grace, refresh or a schema version.
    pub(crate) recorder: Option<Arc<Recorder<V>>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    /// The names of the journals that are running on this cache.
    pub(crate) journals: Arc<Mutex<Vec<String>>>,
    pub(crate) announcements: Arc<Announcements>,
    restore_guard: Option<RestoreGuard<V>>,
    listing: Option<Listing>,
    first_loader: Once,
    first_loader_anywhere: Once,
    switches: Mutex<config::Switches>,
    /// The backend's list of caches, for as long as this one is in it.
    listed_in: Mutex<Option<Arc<BuiltCaches>>>,
    /// The bus holds it only weakly.
    listener: Arc<Listener<V>>,
    subscription: Mutex<Option<Subscription>>,
    closed: OnceCell<Result<(), CloseError>>,
}

impl<V: Send + Sync + 'static> Instance<V> {
    /// Subscribes, and starts the one background task that a cache has.
    pub(crate) async fn start(config: Config<V>) -> Result<Arc<Self>, Error> {
        let bus = config.bus.clone().unwrap_or_else(|| Arc::new(NoOpBus));
        let instance = Arc::new(Self::wire(config, Arc::clone(&bus))?);
        let subscriber = WeakSubscriber::new(&instance.listener);
        let subscription = Subscription { bus: Arc::clone(&bus), subscriber: subscriber.clone() };
        *instance.subscription.lock() = Some(subscription);
        bus.register(subscriber).await?;
        let check = instance.restore_guard.as_ref().map(RestoreGuard::check);
        let announce = instance.shared.as_ref().map(|shared| instance.announcements.send(shared));
        let (_, announced) =
            tokio::join!(biased; OptionFuture::from(check), OptionFuture::from(announce));
        if let Some(in_fleet) = announced.transpose()?.flatten() {
            instance.follow(in_fleet).await;
        }
        OptionFuture::from(instance.lister().map(Lister::list_first)).await;
        instance.tasks.worker.start(instance.tasks.runtime(), &instance, Self::work);
        Ok(instance)
    }

    async fn work(self: Arc<Self>) {
        let probe = async {
            if let Some(shared) = &self.shared {
                let renew = self.announcements.renew_forever(shared, |it| self.follow(it));
                tokio::join!(biased; shared.probe_forever(), renew);
            }
        };
        let check = async {
            if let Some(guard) = &self.restore_guard {
                guard.check_forever().await;
            }
        };
        let report = report_forever(self.monitor.name(), || self.stats());
        let retrier = Retrier(&self.writer);
        tokio::join!(
            probe,
            check,
            retrier.retry_forever(),
            retrier.evict_when_due_forever(),
            retrier.evict_doubts_forever(),
            self.writer.honour_intents_forever(),
            OptionFuture::from(self.lister().map(Lister::list_forever)),
            self.local.evict_expired_forever(),
            self.monitor.outage.watch_forever(|| self.is_degraded()),
            report
        );
    }

    async fn follow(&self, InFleet { is_off, is_listed, uses, news }: InFleet) {
        self.throw(|switches| switches.fleet = is_off);
        for what in &uses {
            match what {
                CacheUse::Loads => self.note_loaded_anywhere(),
                CacheUse::Derives => self.writer.note_derived_loads(),
                CacheUse::Sets => self.writer.usage.note_set(),
                // The instance that did so may have ended since.
                CacheUse::WritesThrough if news.contains(&CacheUse::Derives) => {
                    self.writer.clear_write_throughs();
                }
                _ => {}
            }
        }
        // Another instance can give wrong values until it knows of these.
        if is_listed && news.iter().any(|it| matches!(it, CacheUse::Loads | CacheUse::Derives)) {
            let writer = Arc::clone(&self.writer);
            self.tasks.tracked(async move { writer.announcer.publish_news().await }).await;
        }
    }

    /// Ends what rested on the cache having no loader: copies that may lack a field, and values that were made
    /// from its misses. A second caller waits until that is done.
    fn note_loaded_anywhere(&self) {
        self.first_loader_anywhere.call_once(|| {
            let usage = &self.writer.usage;
            if usage.is_loaded_anywhere() {
                return;
            }
            usage.note_loaded_anywhere();
            if usage.has_read_leniently() {
                self.local.reset();
            } else {
                self.local.flags.invalidate_all();
            }
        });
    }

    /// `None` for a cache without a key filter.
    fn lister(&self) -> Option<Lister<'_, V>> {
        let Self { local, settings, monitor, .. } = self;
        let (filter, listing) = local.filter.as_ref().zip(self.listing.as_ref())?;
        Some(Lister { filter, listing, local, settings, monitor })
    }

    /// Refuses a cache whose entries would mix with those of another in `built`.
    pub(crate) fn list_in(
        &self,
        built: Arc<BuiltCaches>,
        cache: CacheIdentity,
    ) -> Result<(), Error> {
        built.add(self.keys.prefix(), cache)?;
        *self.listed_in.lock() = Some(built);
        Ok(())
    }

    /// Lets another cache take this one's prefix. A cache that is merely dropped keeps it, or
    /// wrappers that each live for one tenant's request would follow each other unnoticed.
    pub(crate) fn unlist(&self) {
        if let Some(built) = self.listed_in.lock().take() {
            built.remove(self.keys.prefix());
        }
    }

    /// Call it before a read with a loader. A cache without a source then knows that its entries can
    /// be loaded again, and checks the store for a restore as one with a source does.
    #[inline]
    pub(crate) fn note_loader(&self) {
        self.first_loader.call_once(|| {
            let usage = &self.writer.usage;
            self.note_loaded_anywhere();
            if !usage.reloads() {
                usage.note_loader();
                self.throw(|_| {});
                self.shared.iter().for_each(|shared| shared.admission.server_changed());
            }
            self.announcements.add(CacheUse::Loads);
        });
    }

    pub(crate) fn storage_key(&self, bare_key: &str) -> Result<StorageKey, Error> {
        self.keys.storage_key(bare_key).map_err(|error| self.monitor.named(error))
    }

    /// What each tier holds, with no load and no effect on the statistics of hits.
    pub(crate) async fn peek(&self, key: StorageKey) -> Result<[Option<CacheValue<V>>; 2], Error> {
        let local =
            self.local.get(self.keys.bare(&key), &Declared::NOTHING).map(|found| found.entry);
        let Some(shared) = &self.shared else { return Ok([local, None]) };
        let stored = shared.read(&[Arc::clone(&key)]).await.pop().transpose()?;
        let shared = match stored.map(|(stored, _)| stored) {
            Some(Stored::Unreadable(_)) if self.recorder.is_none() => {
                return Err(self
                    .monitor
                    .error(ErrorKind::Undecodable, "the shared entry cannot be read"));
            }
            Some(stored @ (Stored::Plain(_) | Stored::Record(_))) => {
                self.reader.entry_of(key, stored).await
            }
            _ => None,
        };
        Ok([local, shared])
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.monitor.snapshot();
        stats.local_size = self.local.size();
        stats.local_bytes = self.local.bytes();
        stats.queued_evictions = self.backlog.queue.len();
        stats.delayed_evictions = self.backlog.timer.len() + self.backlog.doubts.len();
        (stats.degraded, stats.off) = (self.is_degraded(), self.local.is_off());
        stats
    }

    pub(crate) fn is_degraded(&self) -> bool {
        !self.local.is_trusted()
            || !self.backlog.queue.is_empty()
            || self.shared.as_ref().is_some_and(|shared| shared.is_degraded())
            || self.recorder.as_ref().is_some_and(|recorder| recorder.is_degraded())
    }
}
