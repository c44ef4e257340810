use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{Intent, IntentStore};
use cocache_core::Error;

use crate::{Fault, store::BrokenStore};

#[async_trait]
impl IntentStore for BrokenStore {
    async fn put_intent(&self, name: &str, intent: Intent, ttl: Duration) -> Result<(), Error> {
        let ttl = if self.has(Fault::IntentsLapseAtOnce) { Duration::ZERO } else { ttl };
        self.inner.put_intent(name, intent, ttl).await
    }

    async fn remove_intent(&self, name: &str, intent: Intent) -> Result<(), Error> {
        if self.has(Fault::IntentsStay) {
            Ok(())
        } else {
            self.inner.remove_intent(name, intent).await
        }
    }

    async fn lapsed_intents(&self, name: &str) -> Result<Vec<Intent>, Error> {
        self.inner.lapsed_intents(name).await
    }
}
