//! The bus behind its guards: chunks, a timeout for each, and no waiting once it has failed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{
    BoxFuture, CacheEvictedEvent, CacheEvictedEventBus, CatalogEntry, ClientId, Error, ErrorKind,
};

use crate::{
    key::StorageKey,
    observe::{Count, Monitor},
    timeout::RequestTimeout,
};

const EVENTS_PER_REQUEST: usize = 256;

pub(crate) struct Announcer {
    bus: Arc<dyn CacheEvictedEventBus>,
    client_id: ClientId,
    timeout: RequestTimeout,
    failing: AtomicBool,
    /// Learnt from the first attempt, so that retries do not clear the store in vain.
    cannot_clear: AtomicBool,
    monitor: Arc<Monitor>,
}

impl Announcer {
    pub(crate) fn new(
        bus: Arc<dyn CacheEvictedEventBus>,
        client_id: ClientId,
        limit: Duration,
        monitor: Arc<Monitor>,
    ) -> Self {
        let self_timed = bus.self_timed(limit);
        let timeout = RequestTimeout { limit, delegated: self_timed.is_some() };
        let bus = self_timed.unwrap_or(bus);
        let (failing, cannot_clear) = Default::default();
        Self { bus, client_id, timeout, failing, cannot_clear, monitor }
    }

    pub(crate) fn client_id(&self) -> &ClientId {
        &self.client_id
    }

    /// Whether the bus has turned out to be unable to announce a clear.
    pub(crate) fn cannot_clear(&self) -> bool {
        self.cannot_clear.load(Relaxed)
    }

    /// Whether the last request failed. Its keys are then queued, and their retry is the probe.
    pub(crate) fn is_failing(&self) -> bool {
        self.failing.load(Relaxed)
    }

    /// Returns how many of `keys`, from the first on, were published.
    pub(crate) async fn publish(&self, keys: &[StorageKey]) -> usize {
        let mut published = 0;
        for keys in keys.chunks(EVENTS_PER_REQUEST) {
            let events: Vec<_> = keys.iter().map(|key| self.event(Arc::clone(key))).collect();
            if self.send(self.bus.publish(&events)).await.is_err() {
                break;
            }
            published += keys.len();
        }
        self.monitor.add(Count::EventsPublished, published);
        published
    }

    /// Has the other instances read the catalog. If this fails, they do so at their next renewal.
    pub(crate) async fn publish_news(&self) {
        let _ = self.send(self.bus.publish(&[self.event(CatalogEntry::EVENT_KEY.into())])).await;
    }

    pub(crate) async fn publish_clear(&self) -> Result<(), Error> {
        let sent = self.send(self.bus.publish_clear(self.monitor.channel(), &self.client_id)).await;
        if sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
            self.cannot_clear.store(true, Relaxed);
        }
        sent
    }

    fn event(&self, key: StorageKey) -> CacheEvictedEvent {
        CacheEvictedEvent::new(Arc::clone(self.monitor.channel()), key, self.client_id.clone())
    }

    async fn send(&self, request: BoxFuture<'_, Result<(), Error>>) -> Result<(), Error> {
        let sent = self.timeout.apply("bus", request).await.and_then(|sent| sent);
        self.failing.store(
            sent.as_ref().is_err_and(|error| error.kind() != ErrorKind::Unsupported),
            Relaxed,
        );
        sent.map_err(|error| self.monitor.bus_failed(error))
    }
}
