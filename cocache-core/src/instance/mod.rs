//! One instance of one cache: the place that wires the parts together, runs their background work
//! and closes them.

mod close;
mod listener;

use std::sync::Arc;

use cocache_api::{
    CacheEvictedEventBus, CacheValue, ClientSideCache, DistributedCache, Error, Stored,
    WeakSubscriber,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use self::close::CloseError;
use self::listener::{Listener, Subscription};
use crate::{
    backlog::Backlog,
    bus::Announcer,
    clock::Clock,
    entropy::Entropy,
    expiry::Expiry,
    key::{KeySpace, StorageKey},
    local::{Declared, LocalTier},
    observe::{Monitor, Stats, report_forever},
    read::{Fetcher, Filler, Reader},
    records::{Recorder, Tagging},
    settings::Settings,
    shared::SharedTier,
    tasks::Tasks,
    write::{RestoreGuard, Retrier, Writer},
};

/// What the builder has collected.
pub(crate) struct Config<V> {
    pub(crate) name: Arc<str>,
    /// The name on the bus.
    pub(crate) channel: Arc<str>,
    pub(crate) keys: KeySpace,
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) seed: Option<u64>,
    pub(crate) local: Box<dyn ClientSideCache<V>>,
    pub(crate) store: Option<Arc<dyn DistributedCache<V>>>,
    pub(crate) bus: Arc<dyn CacheEvictedEventBus>,
    pub(crate) tagging: Option<Tagging<V>>,
}

pub(crate) struct Instance<V> {
    pub(crate) keys: KeySpace,
    pub(crate) settings: Arc<Settings>,
    pub(crate) expiry: Expiry,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) reader: Reader<V>,
    pub(crate) writer: Arc<Writer<V>>,
    pub(crate) recorder: Option<Arc<Recorder<V>>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    restore_guard: Option<RestoreGuard<V>>,
    /// The bus holds it only weakly.
    listener: Arc<Listener<V>>,
    subscription: Mutex<Option<Subscription>>,
    closed: OnceCell<Result<(), CloseError>>,
}

impl<V: Send + Sync + 'static> Instance<V> {
    /// Subscribes, and starts the one background task that a cache has.
    pub(crate) async fn start(config: Config<V>) -> Result<Arc<Self>, Error> {
        let bus = Arc::clone(&config.bus);
        let instance = Arc::new(Self::wire(config)?);
        let subscriber = WeakSubscriber::new(&instance.listener);
        let subscription = Subscription { bus: Arc::clone(&bus), subscriber: subscriber.clone() };
        *instance.subscription.lock() = Some(subscription);
        bus.register(subscriber).await?;
        if let Some(guard) = &instance.restore_guard {
            guard.check().await;
        }
        instance.tasks.worker.start(instance.tasks.runtime(), &instance, Self::work);
        Ok(instance)
    }

    /// Makes the parts from the bottom up, and hands each one the parts that it uses.
    fn wire(config: Config<V>) -> Result<Self, Error> {
        let Config { name, channel, keys, settings, clock, seed, local, store, bus, tagging } =
            config;
        let (monitor, entropy) =
            (Arc::new(Monitor::new(name, channel)), Arc::new(Entropy::new(seed)));
        let (settings, tasks) = (Arc::new(settings), Arc::new(Tasks::new(monitor.clone())?));
        let expiry = Expiry { settings: settings.clone(), clock, entropy: entropy.clone() };
        let (client_id, timeout) = (entropy.client_id()?, settings.store_timeout);

        let tags = tagging.as_ref().map(|tagging| tagging.tokens.view.clone());
        let local =
            Arc::new(LocalTier::new(local, keys.clone(), &settings, clock, entropy.random(), tags));
        let shared =
            store.map(|store| Arc::new(SharedTier::new(store, &settings, clock, monitor.clone())));
        let store_bus = shared.as_ref().and_then(|shared| shared.bus_address());
        let store_publishes = store_bus.is_some() && store_bus == bus.address();
        let announcer = Announcer::new(bus, client_id.clone(), timeout, monitor.clone());
        let backlog = Arc::new(Backlog::new(settings.max_queued_evictions, monitor.clone()));
        let recorder = (tagging.is_some() || settings.needs_records()).then(|| {
            let (settings, entropy, monitor) = (settings.clone(), entropy.clone(), monitor.clone());
            Arc::new(Recorder { tagging, is_shared: shared.is_some(), settings, entropy, monitor })
        });

        let writer = Arc::new(Writer {
            keys: keys.clone(),
            local: local.clone(),
            shared: shared.clone(),
            recorder: recorder.clone(),
            announcer,
            store_publishes,
            backlog: backlog.clone(),
            settings: settings.clone(),
            entropy: entropy.clone(),
            tasks: tasks.clone(),
            monitor: monitor.clone(),
        });
        let filler = Arc::new(Filler {
            local: local.clone(),
            shared: shared.clone(),
            writer: writer.clone(),
            clock,
            settings: settings.clone(),
            tasks: tasks.clone(),
            monitor: monitor.clone(),
        });
        let reader = Reader::new(Fetcher {
            local: local.clone(),
            shared: shared.clone(),
            backlog: backlog.clone(),
            recorder: recorder.clone(),
            filler,
            expiry: expiry.clone(),
            settings: settings.clone(),
            entropy,
            tasks: tasks.clone(),
            monitor: monitor.clone(),
        });
        let listener = Arc::new(Listener {
            keys: keys.clone(),
            client_id,
            local: local.clone(),
            shared: shared.clone(),
            backlog: backlog.clone(),
            monitor: monitor.clone(),
        });
        Ok(Self {
            keys,
            settings,
            expiry,
            monitor,
            tasks,
            local,
            backlog,
            reader,
            restore_guard: RestoreGuard::new(&writer),
            writer,
            recorder,
            shared,
            listener,
            subscription: Mutex::new(None),
            closed: OnceCell::new(),
        })
    }

    async fn work(self: Arc<Self>) {
        let probe = async {
            if let Some(shared) = &self.shared {
                shared.probe_forever().await;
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
            report
        );
    }

    /// The hit path, by a key without the prefix.
    #[inline]
    pub(crate) fn local_hit(
        &self,
        bare_key: &str,
        declared: &Declared<'_, V>,
    ) -> Option<CacheValue<V>> {
        let entry = self.local.get(bare_key, declared)?;
        self.monitor.local_hit(entry.value().is_none());
        Some(entry)
    }

    pub(crate) fn storage_key(&self, bare_key: &str) -> Result<StorageKey, Error> {
        self.keys.storage_key(bare_key).map_err(|error| self.monitor.named(error))
    }

    /// What each tier holds, with no load and no effect on the statistics of hits.
    pub(crate) async fn peek(&self, key: StorageKey) -> Result<[Option<CacheValue<V>>; 2], Error> {
        let local = self.local.get(self.keys.bare(&key), &Declared::NOTHING);
        let shared = match (&self.shared, &self.recorder) {
            (Some(shared), Some(recorder)) => {
                let stored = shared.get_records(&[key], self.settings.schema_version).await.pop();
                recorder.entry_of(&stored.transpose()?.unwrap_or(Stored::Nothing)).await
            }
            (Some(shared), None) => shared.get(&[key]).await.pop().transpose()?.flatten(),
            (None, _) => None,
        };
        Ok([local, shared])
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.monitor.snapshot();
        stats.local_size = self.local.size();
        stats.queued_evictions = self.backlog.queue.len();
        stats.delayed_evictions = self.backlog.timer.len();
        stats.degraded = !self.local.is_trusted()
            || !self.backlog.queue.is_empty()
            || self.shared.as_ref().is_some_and(|shared| shared.is_degraded())
            || self.recorder.as_ref().is_some_and(|recorder| recorder.is_degraded());
        stats
    }
}
