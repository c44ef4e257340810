//! What an instance does with what it hears on the bus.

use std::{sync::Arc, time::Instant};

use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, CacheEvictedSubscriber, CatalogEntry, ClientId, Error,
    NamedCache, WeakSubscriber,
};

use crate::{
    backlog::Backlog,
    key::KeySpace,
    local::LocalTier,
    observe::{Count, Monitor},
    shared::Announcements,
    write::Writer,
};

pub(super) struct Listener<V> {
    pub(super) keys: KeySpace,
    /// This instance's own id, whose events it ignores.
    pub(super) client_id: ClientId,
    pub(super) local: Arc<LocalTier<V>>,
    pub(super) writer: Arc<Writer<V>>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) announcements: Arc<Announcements>,
    pub(super) monitor: Arc<Monitor>,
}

impl<V> NamedCache for Listener<V> {
    fn cache_name(&self) -> &str {
        self.monitor.channel()
    }
}

#[warn(clippy::missing_trait_methods)]
impl<V: Send + Sync + 'static> CacheEvictedSubscriber for Listener<V> {
    fn on_evicted(&self, event: &CacheEvictedEvent) {
        if event.cache_name() != self.cache_name() || *event.publisher_id() == self.client_id {
            return;
        }
        if event.key() == CatalogEntry::EVENT_KEY {
            self.announcements.may_have_changed.notify_one();
        }
        if event.key().starts_with(self.keys.prefix()) {
            self.local.invalidate(event.key());
            self.monitor.add(Count::EventsReceived, 1);
        }
    }

    fn on_reset(&self) {
        self.announcements.may_have_changed.notify_one();
        self.backlog.recent.outage_ended();
        if self.local.reconnect() {
            self.monitor.recovered("the bus");
        }
        self.monitor.add(Count::Resets, 1);
    }

    fn on_disconnected(&self, cause: &Error) {
        self.backlog.recent.outage_began();
        self.monitor.bus_failed(cause.clone());
        if self.local.disconnect() {
            self.monitor.add(Count::Resets, 1);
        }
    }

    fn on_cleared(&self, publisher_id: &ClientId) {
        if *publisher_id != self.client_id {
            // Whoever throws a switch announces a clear.
            self.announcements.may_have_changed.notify_one();
            self.local.reset();
            self.monitor.add(Count::Resets, 1);
        }
    }

    fn on_failover(&self) {
        self.writer.fail_over();
    }

    fn on_heartbeat(&self, until: Instant) {
        self.local.extend_trust(until.into());
    }
}

/// Leaves the bus when it is dropped, so that a build which is cancelled leaves nothing behind.
pub(super) struct Subscription {
    pub(super) bus: Arc<dyn CacheEvictedEventBus>,
    pub(super) subscriber: WeakSubscriber,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.bus.unregister(&self.subscriber);
    }
}
