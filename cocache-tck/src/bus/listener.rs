use cocache_api::{CacheEvictedEvent, CacheEvictedSubscriber, ClientId, Error, NamedCache};
use parking_lot::Mutex;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Heard {
    Evicted(CacheEvictedEvent),
    Reset,
    Disconnected,
    Cleared(ClientId),
}

/// A subscriber that takes notes.
pub(super) struct Listener {
    pub(super) name: String,
    heard: Mutex<Vec<Heard>>,
}

impl Listener {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), heard: Mutex::default() }
    }

    pub(super) fn heard(&self) -> Vec<Heard> {
        self.heard.lock().clone()
    }
}

impl NamedCache for Listener {
    fn cache_name(&self) -> &str {
        &self.name
    }
}

impl CacheEvictedSubscriber for Listener {
    fn on_evicted(&self, event: &CacheEvictedEvent) {
        self.heard.lock().push(Heard::Evicted(event.clone()));
    }

    fn on_reset(&self) {
        self.heard.lock().push(Heard::Reset);
    }

    fn on_disconnected(&self, _: &Error) {
        self.heard.lock().push(Heard::Disconnected);
    }

    fn on_cleared(&self, publisher_id: &ClientId) {
        self.heard.lock().push(Heard::Cleared(publisher_id.clone()));
    }
}
