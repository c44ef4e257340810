//! The shared tier. Each single method is its batch method with one key.

mod clear;
mod requests;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use cocache_api::{
    CacheStore, CacheValue, Capabilities, Claim, ClearCursor, DistributedCache, Error, ErrorKind,
    Lookup, Partition, StoreWrite, Token, TtlAt,
};
use redis::Value;

use self::requests::{Operation, Read, Write, millis};
use crate::{
    Codec,
    connection::{Router, unexpected},
    format::value::ValueFormat,
};

/// A pipeline of this many keeps Redis busy for a few milliseconds at most.
const BATCH_SIZE: usize = 256;

pub(crate) struct RedisStore<C> {
    router: Arc<Router>,
    format: ValueFormat<C>,
    /// Whether keys may hold leases and fences.
    markers: bool,
}

impl<C> RedisStore<C> {
    pub(crate) fn new(router: Arc<Router>, format: ValueFormat<C>, markers: bool) -> Self {
        Self { router, format, markers }
    }

    fn set_operation(&self) -> Operation {
        if self.markers { Operation::Set } else { Operation::PlainSet }
    }

    /// `asked` is when the request was sent, so the expiry errs on the early side.
    fn entry<V>(&self, bytes: &[u8], pttl: i64, asked: SystemTime) -> Result<CacheValue<V>, Error>
    where
        C: Codec<V>,
    {
        let ttl = u64::try_from(pttl).map_or(Duration::MAX, Duration::from_millis);
        Ok(CacheValue::new(self.format.decode(bytes)?, TtlAt::at(ttl, Duration::ZERO, asked, 0)))
    }

    fn lookup<V>(&self, replies: Result<[Value; 2], Error>, asked: SystemTime) -> Lookup<V>
    where
        C: Codec<V>,
    {
        match replies {
            // A PTTL of -2 means that the key went between the two commands.
            Ok([Value::Nil, _] | [_, Value::Int(-2 | 0)]) => Ok(None),
            Ok([Value::BulkString(bytes), Value::Int(pttl)]) => {
                self.entry(&bytes, pttl, asked).map(Some)
            }
            Ok(_) => Err(unexpected("GET")),
            // A lease, a fence or something foreign. The request for a lease tells them apart.
            Err(error) if self.markers && error.kind() == ErrorKind::Undecodable => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn claim<V>(
        &self,
        reply: Result<[Value; 1], Error>,
        asked: SystemTime,
    ) -> Result<Claim<V>, Error>
    where
        C: Codec<V>,
    {
        let [Value::Array(reply)] = reply? else { return Err(unexpected("a lease")) };
        let Some((Value::BulkString(outcome), details)) = reply.split_first() else {
            return Err(unexpected("a lease"));
        };
        match (&outcome[..], details) {
            (b"granted", []) => Ok(Claim::Granted),
            (b"replaced", []) => Ok(Claim::Replaced),
            (b"fenced", []) => Ok(Claim::Fenced),
            (b"filled", [Value::BulkString(bytes), Value::Int(pttl)]) => {
                self.entry(bytes, *pttl, asked).map(Claim::Filled)
            }
            (b"held", [Value::BulkString(token), Value::Int(age)]) => Ok(Claim::Held {
                token: String::from_utf8_lossy(token).parse().map_err(|_| unexpected("a lease"))?,
                age: Duration::from_millis(u64::try_from(*age).unwrap_or(0)),
            }),
            _ => Err(unexpected("a lease")),
        }
    }

    async fn claims<V>(
        &self,
        keys: &[&str],
        operation: Operation,
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>>
    where
        C: Codec<V>,
    {
        let requests: Vec<_> = keys
            .iter()
            .map(|key| Write::new(key.as_bytes(), operation, Some(token)).lasting(ttl))
            .collect();
        let asked = SystemTime::now();
        self.router
            .send(&requests)
            .await
            .into_iter()
            .map(|reply| self.claim(reply, asked))
            .collect()
    }

    fn request<'k, V>(&self, key: &'k str, write: &StoreWrite<V>) -> Result<Write<'k>, Error>
    where
        C: Codec<V>,
    {
        let request = |operation, token| Write::new(key.as_bytes(), operation, token);
        let storing = |request: Write<'k>, entry: &CacheValue<V>| match entry
            .ttl_at()
            .remaining(SystemTime::now())
        {
            Some(Duration::ZERO) => Ok(request),
            ttl => Ok(Write {
                value: Some(self.format.encode(entry.value())?),
                ttl_millis: ttl.map_or(0, millis),
                ..request
            }),
        };
        match write {
            StoreWrite::Set(entry) => storing(request(self.set_operation(), None), entry),
            StoreWrite::Evict => Ok(request(self.set_operation(), None)),
            StoreWrite::Fill(token, entry) => {
                storing(request(Operation::Fill, Some(*token)), entry)
            }
            StoreWrite::Release(token) => Ok(request(Operation::Fill, Some(*token))),
            StoreWrite::Fence(token, ttl) => {
                Ok(request(Operation::Fence, Some(*token)).lasting(*ttl))
            }
            StoreWrite::Hold(token, ttl) => {
                Ok(request(Operation::Hold, Some(*token)).lasting(*ttl))
            }
            StoreWrite::Unfence(token, Some(entry)) => {
                storing(request(Operation::Unfence, Some(*token)), entry)
            }
            StoreWrite::Unfence(token, None) => Ok(request(Operation::Unfence, Some(*token))),
            _ => Err(Error::new(ErrorKind::Unsupported, "this write needs a newer cocache-redis")),
        }
    }

    async fn write<V: Send + Sync + 'static>(
        &self,
        key: &str,
        write: StoreWrite<V>,
    ) -> Result<bool, Error>
    where
        C: Codec<V>,
    {
        only(self.write_many(&[(key.into(), write)]).await)
    }
}

fn only<T>(mut answers: Vec<Result<T, Error>>) -> Result<T, Error> {
    answers.pop().unwrap_or_else(|| Err(unexpected("a request")))
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> CacheStore<V> for RedisStore<C> {
    async fn get(&self, key: &str) -> Lookup<V> {
        only(self.get_many(&[key.into()]).await)
    }

    async fn set(&self, key: &str, entry: CacheValue<V>) -> Result<(), Error> {
        self.write(key, StoreWrite::Set(entry)).await.map(drop)
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.write::<V>(key, StoreWrite::Evict).await.map(drop)
    }
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> DistributedCache<V> for RedisStore<C> {
    fn capabilities(&self) -> Capabilities {
        let plain = Capabilities::BASIC.with_clear().with_batch_size(BATCH_SIZE);
        if self.markers { plain.with_fences() } else { plain }
    }

    fn partition(&self, key: &str) -> Partition {
        Partition(self.router.shard(key))
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<V>, Error> {
        only(self.lease_many(&[key.into()], token, ttl).await)
    }

    async fn fill(&self, key: &str, token: Token, entry: CacheValue<V>) -> Result<bool, Error> {
        self.write(key, StoreWrite::Fill(token, entry)).await
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.write::<V>(key, StoreWrite::Release(token)).await.map(drop)
    }

    async fn fence(&self, key: &str, token: Token, ttl: Duration) -> Result<(), Error> {
        self.write::<V>(key, StoreWrite::Fence(token, ttl)).await.map(drop)
    }

    async fn unfence(
        &self,
        key: &str,
        token: Token,
        entry: Option<CacheValue<V>>,
    ) -> Result<(), Error> {
        self.write(key, StoreWrite::Unfence(token, entry)).await.map(drop)
    }

    async fn hold(&self, key: &str, token: Token, ttl: Duration) -> Result<(), Error> {
        self.write::<V>(key, StoreWrite::Hold(token, ttl)).await.map(drop)
    }

    async fn clear(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        clear::step(&self.router, self.set_operation(), prefix, cursor).await
    }

    async fn get_many(&self, keys: &[Arc<str>]) -> Vec<Lookup<V>> {
        let reads: Vec<_> = keys.iter().map(|key| Read(key)).collect();
        let asked = SystemTime::now();
        self.router
            .send(&reads)
            .await
            .into_iter()
            .map(|replies| self.lookup(replies, asked))
            .collect()
    }

    async fn lease_many(
        &self,
        keys: &[Arc<str>],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        let keys: Vec<_> = keys.iter().map(|key| &**key).collect();
        let mut claims = self.claims(&keys, Operation::Lease, token, ttl).await;

        // Only this side can tell a value from garbage. The token is still unused for those keys.
        let is_garbage = |at: &usize| {
            claims[*at].as_ref().is_err_and(|error| error.kind() == ErrorKind::Undecodable)
        };
        let garbage: Vec<_> = (0..keys.len()).filter(is_garbage).collect();
        let keys: Vec<_> = garbage.iter().map(|&at| keys[at]).collect();
        for (at, claim) in
            garbage.into_iter().zip(self.claims(&keys, Operation::Replace, token, ttl).await)
        {
            claims[at] = claim;
        }
        claims
    }

    async fn write_many(&self, writes: &[(Arc<str>, StoreWrite<V>)]) -> Vec<Result<bool, Error>> {
        let mut requests = Vec::with_capacity(writes.len());
        let encoded: Vec<_> = writes
            .iter()
            .map(|(key, write)| self.request(key, write).map(|request| requests.push(request)))
            .collect();
        let mut replies = self.router.send(&requests).await.into_iter();
        let answer = |((_, write), encoded): (&(_, StoreWrite<V>), Result<(), Error>)| {
            encoded?;
            let [reply] = replies.next().ok_or_else(|| unexpected("a write"))??;
            Ok(!matches!((write, reply), (StoreWrite::Fill(..), Value::Int(0))))
        };
        writes.iter().zip(encoded).map(answer).collect()
    }
}
