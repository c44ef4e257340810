//! Digests, by which a record tells whether the entries that it was made from have changed.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{DigestLookup, DigestStore, DigestedLookup, Stored, Token, TtlAt};

use super::{RedisStore, script::Lua};
use crate::{
    Codec,
    connection::{Delivery, Lane},
    topology::{Request, Script},
    wire::{Commands, Reply, outcome},
};

/// It stands before a value's bytes, so that the known pairs of files with one SHA-1 have two digests.
const SALT: &[u8] = b"cocache";

/// The server computes it, so that no value has to travel. A script is also never sent to a replica.
static DIGEST: Lua = Lua::new(
    "local kind = redis.call('TYPE', KEYS[1]).ok
    if kind == 'string' then
      local digest = redis.sha1hex(ARGV[1] .. redis.call('GET', KEYS[1]))
      return { string.sub(digest, 1, 32), redis.call('PTTL', KEYS[1]) }
    end
    return kind == 'hash' and { redis.call('HMGET', KEYS[1], 'id')[1], -1 }",
);

struct GetDigest<'a>(&'a str);

impl Request<1> for GetDigest<'_> {
    fn key(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn write(&self, _: usize, script: Script, commands: &mut Commands) {
        DIGEST.call(script, &[self.key()], [SALT], commands);
    }
}

/// What the script gives for a string with these bytes.
fn digest_of(bytes: &[u8]) -> Token {
    let mut hash = sha1_smol::Sha1::from(SALT);
    hash.update(bytes);
    let [start @ .., _, _, _, _] = hash.digest().bytes();
    Token(u128::from_be_bytes(start))
}

impl<C> RedisStore<C> {
    pub(crate) async fn digests_of(&self, keys: &[Arc<str>]) -> Vec<DigestLookup> {
        let keys = self.namespace.apply_to_all(keys);
        let requests: Vec<_> = keys.iter().map(|key| GetDigest(key)).collect();
        let replies = self.router.send(Delivery::new(Lane::Reads, self.timeout), &requests).await;
        let digest = |[reply]: [Reply; 1]| {
            let (digest, [Reply::Int(left)]) = outcome(&reply)? else { return None };
            let left = u64::try_from(*left).map(Duration::from_millis);
            Some((digest.parse().ok()?, left.map_or(TtlAt::FOREVER, TtlAt::after)))
        };
        replies.into_iter().map(|reply| reply.map(digest)).collect()
    }
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> DigestStore<V> for RedisStore<C> {
    fn address(&self) -> Arc<str> {
        Arc::clone(&self.address)
    }

    fn digest(&self, value: Option<&Arc<V>>) -> Option<Token> {
        Some(digest_of(&self.format.encode(value.map(|value| &**value)).ok()?))
    }

    async fn get_digests(&self, keys: &[Arc<str>]) -> Vec<DigestLookup> {
        self.digests_of(keys).await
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
