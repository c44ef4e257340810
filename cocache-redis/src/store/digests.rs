//! Digests, by which a record tells whether the entries that it was made from have changed.

use std::sync::Arc;

use async_trait::async_trait;
use cocache_api::{DigestStore, DigestedLookup, Stored, Token};

use super::RedisStore;
use crate::{
    Codec,
    wire::{Reply, outcome},
};

/// It stands before a value's bytes, so that the known pairs of files with one SHA-1 have two digests.
const SALT: &[u8] = b"cocache";

fn digest_of(bytes: &[u8]) -> Token {
    let mut hash = sha1_smol::Sha1::from(SALT);
    hash.update(bytes);
    let [start @ .., _, _, _, _] = hash.digest().bytes();
    Token(u128::from_be_bytes(start))
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> DigestStore<V> for RedisStore<C> {
    fn address(&self) -> Arc<str> {
        Arc::clone(&self.address)
    }

    fn digest(&self, value: Option<&Arc<V>>) -> Option<Token> {
        Some(digest_of(&self.format.encode(value.map(|value| &**value)).ok()?))
    }

    async fn get_digested(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<DigestedLookup<V>> {
        let with_digest = |stored, reply: &Reply| match (&stored, outcome(reply)) {
            (Stored::Plain(_), Some((_, [Reply::BulkString(bytes), ..]))) => {
                (stored, Some(digest_of(bytes)))
            }
            _ => (stored, None),
        };
        self.get_stored(keys, version, with_digest).await
    }
}
