use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use cocache_api::{AppendLimits, Backend, Error, ErrorKind, Loss, StreamId};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{
    Inner, Journal, Name, Sink,
    flusher::Flusher,
    settings::{Merge, Settings},
    sink::DynSink,
    stream::Stream,
};
use crate::{CoherentCache, settings::require, tasks::Worker, timeout::RequestTimeout};

/// Builds a [`Journal`], or the [`SharedCounter`](super::SharedCounter) `T`. Each setting names its
/// default.
#[must_use = "call `start`"]
pub struct JournalBuilder<K, V: Send + Sync + 'static, U, T = Journal<K, V, U>> {
    cache: CoherentCache<K, V>,
    /// `None` keeps the latest.
    merge: Option<Merge<U>>,
    settings: Settings,
    built: PhantomData<fn() -> T>,
}

impl<K, V, U, T> JournalBuilder<K, V, U, T>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    pub(super) fn new(cache: &CoherentCache<K, V>, merge: Option<Merge<U>>) -> Self {
        let settings = Settings {
            name: cache.instance().monitor.name().to_string(),
            streams: 8,
            batch_size: 5000,
            batch_bytes: 1 << 20,
            flush_interval: Duration::from_secs(1),
            lease_ttl: Duration::from_secs(15),
            sink_timeout: Duration::from_secs(30),
            limits: AppendLimits::new(500_000, 64 << 20, 0),
            put_timeout: Duration::from_secs(5),
            version: 0,
            accepted_losses: Vec::new(),
            has_counters: false,
        };
        Self { cache: cache.clone(), merge, settings, built: PhantomData }
    }

    pub(super) fn with_counters(mut self) -> Self {
        self.settings.has_counters = true;
        self
    }

    /// Names the journal. Journals of one name on one backend are the same journal, so a second one
    /// on the same cache needs a name of its own.
    ///
    /// Default: the cache's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Sets how many streams the keys are spread over, and so how many batches can be under way at
    /// once. It cannot be changed once the journal has been written.
    ///
    /// Default: 8.
    pub fn streams(mut self, streams: u16) -> Self {
        self.settings.streams = streams;
        self
    }

    /// Limits how many updates are merged into one batch.
    ///
    /// Default: 5,000.
    pub fn batch_size(mut self, updates: usize) -> Self {
        self.settings.batch_size = updates;
        self
    }

    /// Ends a batch once it has this many encoded bytes, which bounds the memory for each stream.
    ///
    /// Default: 1 MiB.
    pub fn batch_bytes(mut self, bytes: u64) -> Self {
        self.settings.batch_bytes = bytes;
        self
    }

    /// Sends a batch that is not full once its oldest update has this age.
    ///
    /// Default: 1 s.
    pub fn flush_interval(mut self, duration: Duration) -> Self {
        self.settings.flush_interval = duration;
        self
    }

    /// Sets how long an instance that has died or frozen keeps its streams before another flushes
    /// them.
    ///
    /// Default: 15 s.
    pub fn lease_ttl(mut self, ttl: Duration) -> Self {
        self.settings.lease_ttl = ttl;
        self
    }

    /// Limits one call of the sink. After that it is tried again with half the batch.
    ///
    /// Default: 30 s.
    pub fn sink_timeout(mut self, duration: Duration) -> Self {
        self.settings.sink_timeout = duration;
        self
    }

    /// Limits how many updates may wait in each stream.
    ///
    /// Default: 500,000.
    pub fn max_backlog(mut self, updates: u64) -> Self {
        self.settings.limits.length = updates;
        self
    }

    /// Limits how many bytes the waiting updates and the dead letters may take in each stream.
    ///
    /// Default: 64 MiB.
    pub fn max_backlog_bytes(mut self, bytes: u64) -> Self {
        self.settings.limits.bytes = bytes;
        self
    }

    /// Sets how long a `put` waits for room in a stream that is full, before it fails.
    ///
    /// Default: 5 s.
    pub fn put_timeout(mut self, duration: Duration) -> Self {
        self.settings.put_timeout = duration;
        self
    }

    /// Makes `put` wait until this many of the store's replicas have the update. If they do not
    /// within the cache's `store_timeout`, it fails with an update that may have been applied.
    ///
    /// Default: 0.
    pub fn wait_for_replicas(mut self, replicas: u32) -> Self {
        self.settings.limits.replicas = replicas;
        self
    }

    /// Lets the journal start on a store that can lose accepted updates in this way. By default it
    /// refuses to.
    pub fn accept_loss(mut self, loss: Loss) -> Self {
        self.settings.accepted_losses.push(loss);
        self
    }

    /// Gives the update's type a version. Raise it when the type changes. An instance then leaves a
    /// stream with newer updates to a newer instance, which has to be able to read the older ones.
    ///
    /// Default: 0.
    pub fn schema_version(mut self, version: u32) -> Self {
        self.settings.version = version;
        self
    }

    fn validate(&self) -> Result<(), Error> {
        let Settings { name, streams, batch_size, limits, .. } = &self.settings;
        require(
            !name.is_empty() && !name.contains(['{', '}']),
            "a journal's `name` must not be empty or have braces",
        )?;
        require((1..=1024).contains(streams), "`streams` must be from 1 to 1,024")?;
        require(*batch_size > 0, "`batch_size` must be at least 1")?;
        require(self.settings.batch_bytes > 0, "`batch_bytes` must be at least 1")?;
        require(limits.length > 0, "`max_backlog` must be at least 1")?;
        require(limits.bytes > 0, "`max_backlog_bytes` must be at least 1")?;
        let Settings { flush_interval, lease_ttl, sink_timeout, .. } = self.settings;
        for (name, value) in [
            ("flush_interval", flush_interval),
            ("lease_ttl", lease_ttl),
            ("sink_timeout", sink_timeout),
        ] {
            require(
                value >= Duration::from_millis(1),
                format_args!("`{name}` must be at least 1 ms"),
            )?;
        }
        Ok(())
    }

    pub(super) async fn start_journal(
        self,
        backend: &(impl Backend<(K, U)> + ?Sized),
        sink: Arc<dyn DynSink<K, U>>,
    ) -> Result<Journal<K, V, U>, Error> {
        let instance = Arc::clone(self.cache.instance());
        self.validate().map_err(|error| instance.monitor.named(error))?;
        let Self { cache, merge, settings, .. } = self;
        let name = Name::take(&instance.journals, &settings.name).ok_or_else(|| {
            let cause = "this cache has a journal of that name already, which would take this \
                one's updates for its own; give each a `name`";
            instance.monitor.error(ErrorKind::Config, cause)
        })?;
        let kind = if settings.has_counters { "counters" } else { "updates" };
        let owner = format!("the {kind} of the keys {:?}", instance.keys.prefix());

        let (store, limit) = (backend.store(), instance.settings.store_timeout);
        let timed = store.self_timed(limit);
        let (timeout, store) =
            (RequestTimeout { limit, delegated: timed.is_some() }, timed.unwrap_or(store));
        let open = |index| {
            let id = StreamId::new(&settings.name, index, settings.streams).owned_by(&owner);
            Some(Stream::new(
                id.to_string(),
                store.journal(id)?,
                timeout,
                &settings,
                &instance.tasks,
            ))
        };
        let unsupported = || {
            instance
                .monitor
                .error(ErrorKind::Unsupported, "a `Journal` needs a store with journals: on Redis, remove `without_leases`; for a store of your own, see \"Writing a store\" in the manual")
        };
        let streams =
            (0..settings.streams).map(open).collect::<Option<_>>().ok_or_else(unsupported)?;

        let flusher = Arc::new(Flusher::new(cache, streams, sink, merge, settings));
        // Any other failure is an outage, which the flusher waits out.
        if let Err(error) = flusher.admit().await
            && matches!(error.kind(), ErrorKind::Config | ErrorKind::Denied)
        {
            return Err(error);
        }
        let worker = Worker::new(Arc::clone(&instance.monitor));
        worker.start(instance.tasks.runtime(), &flusher, Flusher::work);
        let (name, closed) = (Mutex::new(Some(name)), OnceCell::new());
        let inner = Arc::new(Inner { flusher, worker, name, closed });
        let (service, kept) = (Arc::<Inner<K, V, U>>::downgrade(&inner), Arc::clone(&inner));
        inner.flusher.cache.register(service, move || kept.closed.initialized());
        Ok(Journal(inner))
    }
}

impl<K, V, U> JournalBuilder<K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    /// Starts to flush to `sink`. The streams are in `backend`, which stores each key with its update.
    ///
    /// If the store is down, the journal starts all the same, and the first `put` makes these checks.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) naming the setting, or each way in which the store could lose
    /// accepted updates. [`Denied`](ErrorKind::Denied) for a missing right,
    /// and [`Unsupported`](ErrorKind::Unsupported) if the store has no journals.
    pub async fn start(
        self,
        backend: &(impl Backend<(K, U)> + ?Sized),
        sink: impl Sink<K, U>,
    ) -> Result<Journal<K, V, U>, Error> {
        self.start_journal(backend, Arc::new(sink)).await
    }
}

impl<K, V: Send + Sync + 'static, U, T> fmt::Debug for JournalBuilder<K, V, U, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JournalBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
