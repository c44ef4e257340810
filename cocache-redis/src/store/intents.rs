//! The clears that writers intend.

use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{Error, Intent, IntentStore, Partition};

use super::{
    RedisStore, only,
    write::{self, Operation, Write},
};
use crate::{
    format::intent,
    wire::{Reply, text, unexpected},
};

impl<C> RedisStore<C> {
    fn intents_key(&self, name: &str) -> String {
        self.namespace.apply(&[intent::PREFIX, name].concat()).into_owned()
    }

    /// Returns the intents in the reply.
    async fn on_intents(
        &self,
        name: &str,
        operation: Operation,
        intent: Option<Intent>,
        ttl: Duration,
    ) -> Result<Vec<Intent>, Error> {
        let key = self.intents_key(name);
        let member = intent.as_ref().map(|intent| intent::encode(intent).into_bytes());
        let request =
            Write { value: member, ..Write::new(key.as_bytes(), operation, None).lasting(ttl) };
        match only(write::send(&self.router, &[request], self.timeout).await)? {
            Reply::Array(members) => {
                Ok(members.iter().filter_map(text).filter_map(intent::decode).collect())
            }
            _ => Err(unexpected("the intents")),
        }
    }
}

#[async_trait]
impl<C: Send + Sync> IntentStore for RedisStore<C> {
    fn intents_partition(&self, name: &str) -> Partition {
        Partition(self.router.shard(&self.intents_key(name)))
    }

    async fn put_intent(&self, name: &str, intent: Intent, ttl: Duration) -> Result<(), Error> {
        self.on_intents(name, Operation::PutIntent, Some(intent), ttl).await.map(drop)
    }

    async fn remove_intent(&self, name: &str, intent: Intent) -> Result<(), Error> {
        self.on_intents(name, Operation::RemoveIntent, Some(intent), Duration::ZERO).await.map(drop)
    }

    async fn lapsed_intents(&self, name: &str) -> Result<Vec<Intent>, Error> {
        self.on_intents(name, Operation::LapsedIntents, None, Duration::ZERO).await
    }
}
