//! The shared tier. Each single method is its batch method with one key.

mod catalog;
pub(crate) mod clear;
mod digests;
mod intents;
mod journal;
mod leases;
mod markers;
mod quick_batches;
mod quick_records;
mod read;
mod record_replies;
mod records;
mod replicas;
pub(crate) mod scan;
pub(crate) mod script;
mod shared_clear;
mod tokens;
mod write;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use cocache_api::{
    BuiltCaches, CacheStore, CacheValue, Capabilities, CatalogStore, Claim, ClearCursor, ClientId,
    DigestStore, DistributedCache, Error, ErrorKind, IntentStore, JournalStream, Lookup,
    MarkerStore, Partition, PublishingStore, RecordStore, RecordWrite, ReplicatedStore,
    SizedLookup, StoreWrite, StreamId, Token, TokenStore, TtlAt,
};

use self::{
    journal::RedisStream,
    read::{Reading, Stored},
    script::millis,
    write::{Operation, Write},
};
pub(crate) use self::{
    quick_batches::QuickBatches, quick_records::ScriptReads, read::ValueReader,
    shared_clear::SharedClears,
};
use crate::{
    Codec,
    connection::{Delivery, Lane, Timeout},
    format::{event, namespace::Namespace, record, value::ValueFormat},
    topology::Router,
    wire::{Reply, unexpected},
};

/// A pipeline of this many keeps Redis busy for a few milliseconds at most.
const BATCH_SIZE: usize = 256;

pub(crate) struct RedisStore<C> {
    pub(crate) router: Arc<Router>,
    pub(crate) reader: Arc<ValueReader>,
    pub(crate) format: ValueFormat<C>,
    /// Whether keys may hold leases and fences.
    pub(crate) leases: bool,
    /// Whether caches may leave markers.
    pub(crate) markers: bool,
    pub(crate) timeout: Timeout,
    pub(crate) namespace: Namespace,
    /// That of the bus on which the script can publish.
    pub(crate) bus_address: Arc<str>,
    /// Equal only for stores with the same deployment, database and namespace.
    pub(crate) address: Arc<str>,
    pub(crate) built: Arc<BuiltCaches>,
    pub(crate) clears: Arc<SharedClears>,
    pub(crate) script_reads: Arc<ScriptReads>,
    pub(crate) quick_batches: Arc<QuickBatches>,
}

impl<C> Clone for RedisStore<C> {
    fn clone(&self) -> Self {
        Self {
            router: Arc::clone(&self.router),
            reader: Arc::clone(&self.reader),
            format: self.format.clone(),
            namespace: self.namespace.clone(),
            bus_address: Arc::clone(&self.bus_address),
            address: Arc::clone(&self.address),
            built: Arc::clone(&self.built),
            clears: Arc::clone(&self.clears),
            script_reads: Arc::clone(&self.script_reads),
            quick_batches: Arc::clone(&self.quick_batches),
            ..*self
        }
    }
}

impl<C> RedisStore<C> {
    fn set_operation(&self) -> Operation {
        if self.leases { Operation::Set } else { Operation::PlainSet }
    }

    /// How to read `keys`, which have their namespace.
    fn reading(&self, keys: &[Arc<str>]) -> Reading {
        let keys = keys.iter().map(|key| key.as_bytes());
        let by_script = self.leases && self.router.context.reads_by_script(keys);
        Reading { timeout: self.timeout, by_script }
    }

    /// `asked` is when the request was sent, so the expiry errs on the early side.
    fn entry<V>(&self, bytes: &[u8], pttl: i64, asked: SystemTime) -> Result<CacheValue<V>, Error>
    where
        C: Codec<V>,
    {
        self.quick_batches.note_size(bytes.len());
        let ttl = u64::try_from(pttl).map_or(Duration::MAX, Duration::from_millis);
        Ok(CacheValue::new(self.format.decode(bytes)?, TtlAt::at(ttl, Duration::ZERO, asked, 0)))
    }

    fn lookup<V>(&self, stored: Stored, asked: SystemTime) -> SizedLookup<V>
    where
        C: Codec<V>,
    {
        match stored {
            Ok(Some((bytes, pttl))) => {
                Ok(Some((self.entry(&bytes, pttl, asked)?, self.format.codec.size_in(&bytes))))
            }
            Ok(None) => Ok(None),
            // A lease, a fence or something foreign. The request for a lease tells them apart.
            Err(error) if self.leases && error.kind() == ErrorKind::Undecodable => Ok(None),
            Err(error) => {
                if error.kind() == ErrorKind::TooLarge {
                    self.quick_batches.note_size(usize::MAX);
                }
                Err(error)
            }
        }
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
            StoreWrite::Expire(ttl) => {
                let operation =
                    if self.leases { Operation::Expire } else { Operation::PlainExpire };
                Ok(request(operation, None).lasting(*ttl))
            }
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
            StoreWrite::Record(write, record) => {
                let request = match write {
                    RecordWrite::Set => request(Operation::Set, None),
                    RecordWrite::Fill(token) => request(Operation::Fill, Some(*token)),
                    RecordWrite::Unfence(token) => request(Operation::Unfence, Some(*token)),
                    _ => return Err(unknown_write()),
                };
                let (request, metadata) = (storing(request, &record.entry)?, &record.metadata);
                let fields = || {
                    let grace = if metadata.grace.is_zero() { 0 } else { millis(metadata.grace) };
                    let version = record::encode_version(metadata.version);
                    Box::new([
                        metadata.id.to_string(),
                        grace.to_string(),
                        version,
                        record::encode_conditions(metadata, &self.address),
                    ])
                };
                Ok(Write { record: request.value.is_some().then(fields), ..request })
            }
            _ => Err(unknown_write()),
        }
    }

    /// The script's answer to each write. With a `publisher`, which is a cache's name and its
    /// instance, the script publishes too.
    async fn send_writes<V>(
        &self,
        writes: &[(Arc<str>, StoreWrite<V>)],
        publisher: Option<(&str, &ClientId)>,
    ) -> Vec<Result<Reply, Error>>
    where
        C: Codec<V>,
    {
        let keys: Vec<_> = writes.iter().map(|(key, _)| self.namespace.apply(key)).collect();
        let publisher = publisher.map(|(name, id)| (self.namespace.apply(name), id));
        let mut requests = Vec::with_capacity(writes.len());
        let mut encoded = Vec::with_capacity(writes.len());
        for (key, (_, write)) in keys.iter().zip(writes) {
            let event =
                publisher.as_ref().map(|(channel, id)| (&**channel, event::encode(key, id)));
            encoded.push(
                self.request(key, write).map(|request| requests.push(Write { event, ..request })),
            );
        }
        let mut replies = write::send(&self.router, &requests, self.timeout).await.into_iter();
        let reply = |encoded: Result<(), Error>| {
            encoded.and_then(|()| replies.next().ok_or_else(|| unexpected("a write"))?)
        };
        encoded.into_iter().map(reply).collect()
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

/// A user who has no right to records has chosen none. That must cost derived values their place in the cache, and
/// not count as an outage.
fn without_right_to_derive<V>(write: &StoreWrite<V>, error: Error) -> Error {
    let is_derived =
        matches!(write, StoreWrite::Record(_, it) if !it.metadata.dependencies.is_empty());
    if !is_derived || error.kind() != ErrorKind::Denied {
        return error;
    }
    let cause =
        "a value that is made from other cached values needs the rights `+hmget +hset +hdel`";
    Error::new(ErrorKind::Unencodable, format!("{cause}: {}", error.cause()))
}

fn unknown_write() -> Error {
    Error::new(ErrorKind::Unsupported, "this write needs a newer cocache-redis")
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
        if self.leases { plain.with_fences().with_eager_leases() } else { plain }
    }

    fn partition(&self, key: &str) -> Partition {
        Partition(self.router.shard(&self.namespace.apply(key)))
    }

    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn DistributedCache<V>>> {
        Some(Arc::new(Self { timeout: Timeout::store(limit), ..self.clone() }))
    }

    fn value_size(&self, value: &V) -> usize {
        self.format.codec.encoded_size(value)
    }

    fn lenient(&self) -> Option<Arc<dyn DistributedCache<V>>> {
        let mut store = self.clone();
        store.format.is_lenient = true;
        Some(Arc::new(store))
    }

    /// Not without the script.
    fn publishing(&self) -> Option<&dyn PublishingStore<V>> {
        self.leases.then_some(self)
    }

    fn markers(&self) -> Option<&dyn MarkerStore> {
        self.markers.then_some(self)
    }

    fn records(&self) -> Option<&dyn RecordStore<V>> {
        self.leases.then_some(self)
    }

    fn digests(&self) -> Option<&dyn DigestStore<V>> {
        self.leases.then_some(self)
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        self.leases.then_some(self)
    }

    fn intents(&self) -> Option<&dyn IntentStore> {
        self.leases.then_some(self)
    }

    fn catalog(&self) -> Option<&dyn CatalogStore> {
        (self.leases && self.markers).then_some(self)
    }

    fn replicas(&self) -> Option<&dyn ReplicatedStore> {
        self.leases.then_some(self)
    }

    fn built_caches(&self) -> Option<Arc<BuiltCaches>> {
        Some(Arc::clone(&self.built))
    }

    fn journal(&self, id: StreamId) -> Option<Arc<dyn JournalStream<V>>> {
        let Self { router, format, timeout, namespace, leases, .. } = self.clone();
        leases.then(|| Arc::new(RedisStream::new(router, format, timeout, namespace, &id)) as _)
    }

    async fn expire(&self, key: &str, ttl: Duration) -> Result<(), Error> {
        self.write::<V>(key, StoreWrite::Expire(ttl)).await.map(drop)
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
        // A caller that times each call needs short ones. One that leaves the timing to us can wait for all.
        if self.timeout == Timeout::NONE {
            self.clear_step(prefix, cursor).await
        } else {
            self.clear_with_others(prefix).await.map(|()| None)
        }
    }

    async fn get_many(&self, keys: &[Arc<str>]) -> Vec<Lookup<V>> {
        let lookups = self.get_many_sized(keys).await.into_iter();
        lookups.map(|lookup| Ok(lookup?.map(|(entry, _)| entry))).collect()
    }

    async fn get_many_sized(&self, keys: &[Arc<str>]) -> Vec<SizedLookup<V>> {
        let (keys, asked) = (self.namespace.apply_to_all(keys), SystemTime::now());
        let how = self.reading(&keys);
        // Without leases, a key of another type is an error, which `MGET` would hide.
        let stored = if self.leases && QuickBatches::suit(&keys, &self.router, how) {
            let batch = Box::pin(self.quick_batches.read(&self.reader, &keys, how)).await;
            self.quick_batches.learn_from(&batch, |bytes| self.format.payload(bytes).is_none());
            batch
        } else {
            self.reader.read(&keys, how).await
        };
        stored.into_iter().map(|stored| self.lookup(stored, asked)).collect()
    }

    async fn lease_many(
        &self,
        keys: &[Arc<str>],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        self.claim_all(&self.namespace.apply_to_all(keys), token, ttl).await
    }

    async fn write_many(&self, writes: &[(Arc<str>, StoreWrite<V>)]) -> Vec<Result<bool, Error>> {
        let replies = self.send_writes(writes, None).await;
        let answer = |((_, write), reply): (&(_, StoreWrite<V>), Result<Reply, Error>)| {
            let is_fill =
                matches!(write, StoreWrite::Fill(..) | StoreWrite::Record(RecordWrite::Fill(_), _));
            let reply = reply.map_err(|error| without_right_to_derive(write, error))?;
            Ok(!(reply == Reply::Int(0) && is_fill))
        };
        writes.iter().zip(replies).map(answer).collect()
    }
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> PublishingStore<V> for RedisStore<C> {
    fn bus_address(&self) -> &str {
        &self.bus_address
    }

    async fn write_and_publish(
        &self,
        writes: &[(Arc<str>, StoreWrite<V>)],
        cache_name: &str,
        publisher_id: &ClientId,
    ) -> Vec<Result<bool, Error>> {
        // In a cluster, an event has to go through its channel's master, so the cache publishes it.
        let layout =
            match self.router.layout_within(Delivery::new(Lane::Changes, self.timeout)).await {
                Ok(layout) => layout,
                Err(error) => return vec![Err(error); writes.len()],
            };
        let publisher = (!layout.is_cluster()).then_some((cache_name, publisher_id));
        let replies = self.send_writes(writes, publisher).await;
        replies.into_iter().map(|reply| Ok(reply? == Reply::Int(2))).collect()
    }
}
