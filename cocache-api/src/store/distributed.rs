use std::{sync::Arc, time::Duration};

use crate::{
    BoxFuture, BuiltCaches, CacheStore, CacheValue, Capabilities, CatalogStore, Claim, ClearCursor,
    DigestStore, Error, ErrorKind, IntentStore, JournalStream, Lookup, MarkerStore, Partition,
    PublishingStore, RecordStore, ReplicatedStore, SizedLookup, StoreWrite, StreamId, Token,
    TokenStore,
};

/// The shared tier of a cache.
///
/// Every method is provided, so an empty `impl` makes any [`CacheStore`] a shared tier. Each
/// [capability](Capabilities) that it adds makes the cache stronger.
///
/// A key holds at most one of these, and each method moves it between them atomically:
///
/// - an **entry**;
/// - a **lease**: one token, which allows a load to store its result. Every other write revokes it;
/// - a **fence**: the tokens of the writers who are changing the source, each with its own expiry.
///   It goes when the last of them has ended or expired. It is *contended* for good once anything
///   but its first writer has tried to change the key.
///
/// Leases and fences always expire, and the store may lose them as it may lose entries.
pub trait DistributedCache<V: Send + Sync>: CacheStore<V> {
    /// Which of the optional methods work. The answer never changes.
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC
    }

    /// The part of the store that `key` lives in, out of a small number. It must not block. The
    /// cache batches keys by partition, and the answer may change between calls.
    fn partition(&self, key: &str) -> Partition {
        let _ = key;
        Partition::default()
    }

    /// This store, as one that times its own requests. The cache then uses that one, and waits for
    /// it without a limit.
    ///
    /// It has to fail a request with [`Timeout`](ErrorKind::Timeout) once its server has been
    /// silent for `limit`, and only then: a request that waits for its turn behind others is not
    /// late. By default the cache counts from the call, and so takes a backlog for an outage.
    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn DistributedCache<V>>> {
        let _ = limit;
        None
    }

    /// This store, as one that uses [`decode_lenient`](crate::CodecExt::decode_lenient) and `encode_lenient`. A
    /// cache that no instance is known to load goes through that one, since a miss would lose the only copy of a
    /// value that is most likely whole.
    fn lenient(&self) -> Option<Arc<dyn DistributedCache<V>>> {
        None
    }

    /// About how many bytes `value` takes, by which the cache bounds its local tier. A store that
    /// encodes values gives their [`encoded_size`](crate::Codec::encoded_size). By default it is not
    /// known, which is 0.
    fn value_size(&self, value: &V) -> usize {
        let _ = value;
        0
    }

    /// This store, if it can publish an event along with a write. The answer never changes.
    fn publishing(&self) -> Option<&dyn PublishingStore<V>> {
        None
    }

    /// This store, if it can go back in time and keeps markers. The answer never changes.
    fn markers(&self) -> Option<&dyn MarkerStore> {
        None
    }

    /// This store, if it can keep entries with tags, grace or a schema version. The answer never
    /// changes.
    fn records(&self) -> Option<&dyn RecordStore<V>> {
        None
    }

    /// This store, if it can record what an entry was made from. It then has [`records`](Self::records) too. The
    /// answer never changes.
    fn digests(&self) -> Option<&dyn DigestStore<V>> {
        None
    }

    /// This store, if it can keep the tokens of tags. The answer never changes.
    fn tokens(&self) -> Option<&dyn TokenStore> {
        None
    }

    /// This store, if it can keep the clears that writers intend. The answer never changes.
    fn intents(&self) -> Option<&dyn IntentStore> {
        None
    }

    /// This store, if caches can announce themselves in it. The answer never changes.
    fn catalog(&self) -> Option<&dyn CatalogStore> {
        None
    }

    /// This store, if it can wait for its replicas. The answer never changes.
    fn replicas(&self) -> Option<&dyn ReplicatedStore> {
        None
    }

    /// One list for all stores that share this one's connection and keys. Without it, `build` cannot
    /// refuse two caches that would mix their entries.
    fn built_caches(&self) -> Option<Arc<BuiltCaches>> {
        None
    }

    /// One stream of a journal, if this store can keep journals. It must not block.
    fn journal(&self, stream: StreamId) -> Option<Arc<dyn JournalStream<V>>>
    where
        V: 'static,
    {
        let _ = stream;
        None
    }

    /// Makes the entry under `key` expire after `ttl`, if it never would. It must not prolong a lease
    /// or a fence. A store that cannot do that may evict the key instead, as it does by default.
    fn expire<'s, 'k, 'f>(&'s self, key: &'k str, ttl: Duration) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = ttl;
        self.evict(key)
    }

    /// Puts a lease that lasts `ttl` under `key`, if the key holds nothing or something
    /// undecodable. Otherwise it changes nothing, and says what is there.
    ///
    /// Never send one request twice: if the first was applied and then revoked, the second would
    /// revive a token that an older load may hold.
    fn lease<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        token: Token,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<Claim<V>, Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (key, token, ttl);
        unsupported("this store has no leases")
    }

    /// Replaces the lease `token` with `entry` and gives `true`. If the key holds anything else, or
    /// nothing, it changes nothing and gives `false`. It fails as [`set`](CacheStore::set) does.
    fn fill<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        token: Token,
        entry: CacheValue<V>,
    ) -> BoxFuture<'f, Result<bool, Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (key, token, entry);
        unsupported("this store has no leases")
    }

    /// Removes the lease `token`. If the key holds anything else, it changes nothing.
    fn release<'s, 'k, 'f>(&'s self, key: &'k str, token: Token) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (key, token);
        unsupported("this store has no leases")
    }

    /// Begins a write. An entry or a lease is replaced by an uncontended fence, whose only writer
    /// is `token` and lasts `ttl`. A fence that already stands gains this writer, keeps the others,
    /// and becomes contended. Never send one request twice.
    fn fence<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        token: Token,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (key, token, ttl);
        unsupported("this store has no fences")
    }

    /// Ends a write. If the key holds an uncontended fence of the writer `token`, `entry` replaces
    /// it. Otherwise, or with no `entry`, it removes this writer and then acts as
    /// [`evict`](CacheStore::evict): other writers keep the fence up, and anything else goes. It
    /// fails as [`set`](CacheStore::set) does.
    fn unfence<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        token: Token,
        entry: Option<CacheValue<V>>,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (key, token, entry);
        unsupported("this store has no fences")
    }

    /// Ends a write whose commit replicas have yet to see. Whatever the key held, it then holds a
    /// contended fence in which the writer `token` lasts `ttl` from now, beside any other writers.
    fn hold<'s, 'k, 'f>(
        &'s self,
        key: &'k str,
        token: Token,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (key, token, ttl);
        unsupported("this store has no fences")
    }

    /// Does a part of [`evict`](CacheStore::evict)ing every key that starts with `prefix`, which is
    /// plain text and not empty. The cache calls it with `None`, and then with each cursor that it
    /// returns, until it returns `None`. Each call has to finish within the store timeout,
    /// unless the store is [`self_timed`](Self::self_timed).
    ///
    /// It must reach every key that holds something from the first call to the last, leases too.
    fn clear<'s, 'k, 'f>(
        &'s self,
        prefix: &'k str,
        cursor: Option<ClearCursor>,
    ) -> BoxFuture<'f, Result<Option<ClearCursor>, Error>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let _ = (prefix, cursor);
        unsupported("this store cannot clear")
    }

    /// One answer of [`get`](CacheStore::get) for each key, in the same order.
    fn get_many<'s, 'k, 'f>(&'s self, keys: &'k [Arc<str>]) -> BoxFuture<'f, Vec<Lookup<V>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        Box::pin(async move {
            let mut answers = Vec::with_capacity(keys.len());
            for key in keys {
                answers.push(self.get(key).await);
            }
            answers
        })
    }

    /// [`get_many`](Self::get_many) with the [`value_size`](Self::value_size) of each entry. Override
    /// it if the reply shows that size, so that the value need not be encoded again.
    fn get_many_sized<'s, 'k, 'f>(
        &'s self,
        keys: &'k [Arc<str>],
    ) -> BoxFuture<'f, Vec<SizedLookup<V>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        let sized = |entry: CacheValue<V>| {
            let size = entry.value().map_or(0, |value| self.value_size(value));
            (entry, size)
        };
        Box::pin(async move {
            let lookups = self.get_many(keys).await.into_iter();
            lookups.map(|lookup| Ok(lookup?.map(sized))).collect()
        })
    }

    /// One answer of [`lease`](Self::lease) for each key, in the same order.
    fn lease_many<'s, 'k, 'f>(
        &'s self,
        keys: &'k [Arc<str>],
        token: Token,
        ttl: Duration,
    ) -> BoxFuture<'f, Vec<Result<Claim<V>, Error>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        Box::pin(async move {
            let mut answers = Vec::with_capacity(keys.len());
            for key in keys {
                answers.push(self.lease(key, token, ttl).await);
            }
            answers
        })
    }

    /// One answer of [`StoreWrite::apply`] for each write, in the same order. The keys are distinct,
    /// and the batch as a whole need not be atomic.
    fn write_many<'s, 'k, 'f>(
        &'s self,
        writes: &'k [(Arc<str>, StoreWrite<V>)],
    ) -> BoxFuture<'f, Vec<Result<bool, Error>>>
    where
        's: 'f,
        'k: 'f,
        Self: 'f,
    {
        Box::pin(async move {
            let mut answers = Vec::with_capacity(writes.len());
            for (key, write) in writes {
                answers.push(write.clone().apply(self, key).await);
            }
            answers
        })
    }

    /// Gives up what this store holds for its one cache, and leaves other caches and all entries as
    /// they are. It may be called again. Later requests may work or fail, but must not panic.
    fn close<'s, 'f>(&'s self) -> BoxFuture<'f, ()>
    where
        's: 'f,
        Self: 'f,
    {
        Box::pin(async {})
    }
}

fn unsupported<'f, T>(cause: &'static str) -> BoxFuture<'f, Result<T, Error>> {
    Box::pin(async move { Err(Error::new(ErrorKind::Unsupported, cause)) })
}
