//! Digests in the in-memory store.

use std::sync::Arc;

use async_trait::async_trait;
use cocache_api::{DigestStore, DigestedLookup, Stored, Token};

use super::{MemoryStore, key::Key, records::read, slots::Slot};

const MISSING: Token = Token(0);

impl<V, S> MemoryStore<V, S> {
    fn digest_of(&self, stored: Option<Arc<S>>) -> Token {
        stored.map_or(MISSING, |stored| match self.encoding.bytes(&stored) {
            Some(bytes) => self.digester.of_bytes(bytes),
            None => self.digester.of_identity(&stored),
        })
    }
}

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> DigestStore<V> for MemoryStore<V, S> {
    fn address(&self) -> Arc<str> {
        Arc::clone(&self.digester.address)
    }

    fn digest(&self, value: Option<&Arc<V>>) -> Option<Token> {
        let stored = value.map(|value| self.encoding.encode(Arc::clone(value)));
        Some(self.digest_of(stored.transpose().ok()?))
    }

    async fn get_digested(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<DigestedLookup<V>> {
        let digested = |key: &mut Key<'_, S>| {
            let stored = read(key, version, &*self.encoding);
            let digest = match (&stored, key.get()) {
                (Stored::Plain(_), Some(Slot::Entry(entry))) => {
                    Some(self.digest_of(entry.clone().into_value()))
                }
                _ => None,
            };
            (stored, digest)
        };
        keys.iter().map(|key| Ok(self.step(key, digested))).collect()
    }
}
