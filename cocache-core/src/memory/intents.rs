//! The clears that writers intend, in the in-memory store.

use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{Error, Intent, IntentStore, TtlAt};

use super::MemoryStore;

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> IntentStore for MemoryStore<V, S> {
    async fn put_intent(&self, name: &str, intent: Intent, ttl: Duration) -> Result<(), Error> {
        let lapses = TtlAt::at(ttl, Duration::ZERO, self.clock.now(), 0);
        self.intents.lock().insert((name.to_owned(), intent), lapses);
        Ok(())
    }

    async fn remove_intent(&self, name: &str, intent: Intent) -> Result<(), Error> {
        self.intents.lock().remove(&(name.to_owned(), intent));
        Ok(())
    }

    async fn lapsed_intents(&self, name: &str) -> Result<Vec<Intent>, Error> {
        let (intents, now) = (self.intents.lock(), self.clock.now());
        let lapsed =
            intents.iter().filter(|((own, _), lapses)| own == name && lapses.is_expired(now));
        Ok(lapsed.map(|((_, intent), _)| intent.clone()).collect())
    }
}
