//! What an instance does with what it hears on the bus.

use cocache_api::{CacheEvictedEvent, CacheEvictedSubscriber, ClientId, Error, NamedCache};

use super::Engine;
use crate::observe::Count;

impl<V> NamedCache for Engine<V> {
    fn cache_name(&self) -> &str {
        &self.name
    }
}

#[warn(clippy::missing_trait_methods)]
impl<V: Send + Sync + 'static> CacheEvictedSubscriber for Engine<V> {
    fn on_evicted(&self, event: &CacheEvictedEvent) {
        let is_ours = event.cache_name() == &*self.name && event.key().starts_with(&self.prefix);
        if is_ours && event.publisher_id() != self.announcer.client_id() {
            self.local.invalidate(event.key());
            self.monitor.add(Count::EventsReceived, 1);
        }
    }

    fn on_reset(&self) {
        self.recent.outage_ended();
        if self.local.reconnect() {
            self.monitor.recovered("the bus");
        }
        self.monitor.add(Count::Resets, 1);
    }

    fn on_disconnected(&self, cause: &Error) {
        self.recent.outage_began();
        self.monitor.bus_failed(cause.clone());
        if self.local.disconnect() {
            self.monitor.add(Count::Resets, 1);
        }
    }

    fn on_cleared(&self, publisher_id: &ClientId) {
        if publisher_id != self.announcer.client_id() {
            self.local.reset();
            self.monitor.add(Count::Resets, 1);
        }
    }

    fn on_failover(&self) {
        // What does not fit is left out. Clearing instead would turn every failover of a busy cache
        // into a stampede on the source.
        let (keys, cleared) = self.recent.changes();
        self.retries.offer(&keys);
        if cleared {
            self.retries.push_everything();
        }
        self.recent.note_failover();
        self.local.reset();
    }
}
