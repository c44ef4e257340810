//! The shared tier. An entry is `read`, its key is leased (`lease`), or it is written (`write`).
//!
//! Only this module knows which of the store's methods that takes. Each call goes through the guards in
//! `requests`.

mod admission;
mod breaker;
mod catalog;
mod probe;
mod requests;
mod switch;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{
    BoxFuture, CacheEvictedEventBus, Capabilities, CatalogEntry, Claim, ClientId, DigestStore,
    DistributedCache, Error, ErrorKind, IntentStore, Marker, Partition, Seen, ServerStates,
    SizedLookup, StoreWrite, Stored, TagToken, Token, TtlAt,
};

use self::{
    admission::Admission,
    breaker::Breaker,
    requests::{Purpose, Requests},
};
pub(crate) use self::{
    admission::Verdict,
    catalog::{Announcements, InFleet},
    requests::{Keyed, is_uncacheable},
};
use crate::{
    clock::Clock,
    key::{PerKey, StorageKey},
    observe::Monitor,
    settings::Settings,
    timeout::RequestTimeout,
    usage::Usage,
};

/// What a cache stores.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Plain,
    /// Entries with metadata too, of this schema version.
    Records(Option<u32>),
}

/// One for each key, in the same order.
pub(crate) type Answers<T> = PerKey<Result<T, Error>>;

pub(crate) struct SharedTier<V> {
    format: Format,
    pub(crate) admission: Arc<Admission>,
    requests: Requests<V>,
    clock: Clock,
    /// The longest life of an entry that this instance has written or read, in milliseconds.
    longest_ttl: AtomicU64,
}

impl<V: Send + Sync + 'static> SharedTier<V> {
    pub(crate) fn new(
        store: Arc<dyn DistributedCache<V>>,
        format: Format,
        settings: &Settings,
        usage: Arc<Usage>,
        clock: Clock,
        monitor: Arc<Monitor>,
    ) -> Self {
        let limit = settings.store_timeout;
        let self_timed = store.self_timed(limit);
        let timeout = RequestTimeout { limit, delegated: self_timed.is_some() };
        let store = self_timed.unwrap_or(store);
        let capabilities = store.capabilities();
        let admission = Arc::new(Admission::new(store.markers().is_some()));
        Self {
            format,
            admission: Arc::clone(&admission),
            requests: Requests {
                lenient: store.lenient(),
                store,
                usage,
                capabilities,
                timeout,
                admission,
                outages: Breaker::default(),
                refusals: Breaker::default(),
                monitor,
            },
            clock,
            longest_ttl: AtomicU64::new(millis(settings.longest_life())),
        }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.requests.capabilities
    }

    pub(crate) fn digests(&self) -> Option<&dyn DigestStore<V>> {
        // The digest of a value has to be that of the bytes which a write would store.
        self.requests.store_for(Purpose::Write).digests()
    }

    /// A cache with plain entries has records too once its loads read other caches.
    pub(crate) fn format(&self) -> Format {
        match self.format {
            Format::Plain if self.requests.usage.is_derived() && self.digests().is_some() => {
                Format::Records(None)
            }
            format => format,
        }
    }

    /// Whether some partition is out of reach.
    pub(crate) fn is_impaired(&self) -> bool {
        self.requests.outages.any_open()
    }

    /// Whether some partition is out of reach, refuses writes, or may not be read.
    pub(crate) fn is_degraded(&self) -> bool {
        self.is_impaired() || self.requests.refusals.any_open() || !self.admission.is_open()
    }

    pub(crate) fn partition(&self, key: &str) -> Partition {
        self.requests.store.partition(key)
    }

    pub(crate) fn reaches(&self, key: &str) -> bool {
        !self.is_impaired() || self.requests.outages.check(self.partition(key)).is_ok()
    }

    /// What each key holds, with its value's size in bytes, or 0 if that is not known.
    pub(crate) async fn read(&self, keys: &[StorageKey]) -> Answers<(Stored<V>, usize)> {
        let Format::Records(version) = &self.format() else {
            let read = self
                .requests
                .send(Purpose::Read, keys, &(), |it, keys, ()| it.get_many_sized(keys));
            return read.await.into_iter().map(as_stored).collect();
        };
        let read = self.requests.send(Purpose::Read, keys, version, |store, keys, version| {
            store.records().map_or_else(no_answers, |store| store.get_records(keys, *version))
        });
        read.await.into_iter().map(|stored| stored.map(with_size)).collect()
    }

    /// What each key holds, with the digest of a plain entry. Only for a store that has digests.
    pub(crate) async fn read_digested(
        &self,
        keys: &[StorageKey],
    ) -> Answers<(Stored<V>, Option<Token>)> {
        let version = if let Format::Records(version) = self.format { version } else { None };
        let read = self.requests.send(Purpose::Read, keys, &version, |store, keys, version| {
            store.digests().map_or_else(no_answers, |store| store.get_digested(keys, *version))
        });
        read.await.into()
    }

    /// Asks for a lease on each key, in the place of what was seen there.
    pub(crate) async fn lease(
        &self,
        keys: &[(StorageKey, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Answers<Claim<V>> {
        if let Format::Plain = self.format() {
            let keys: PerKey<_> = keys.iter().map(|(key, _)| Arc::clone(key)).collect();
            let claims = self.lease_plain(Purpose::Lease, &keys, token, ttl).await;
            if claims.iter().any(|claim| matches!(claim, Ok(Claim::Changed))) {
                self.requests.usage.note_derived();
            }
            return claims;
        }
        let args = &(token, ttl);
        let claims =
            self.requests.send(Purpose::Lease, keys, args, |store, keys, &(token, ttl)| {
                store
                    .records()
                    .map_or_else(no_answers, |store| store.lease_records(keys, token, ttl))
            });
        claims.await.into()
    }

    /// Only for a store that has tokens.
    pub(crate) async fn obtain_tokens(
        &self,
        keys: &[StorageKey],
        unused: Token,
        ttl: Duration,
    ) -> Answers<Option<TagToken>> {
        self.longest_ttl.fetch_max(millis(ttl), Relaxed);
        self.requests
            .send(Purpose::Lease, keys, &(unused, ttl), |store, keys, &(unused, ttl)| {
                store
                    .tokens()
                    .map_or_else(no_answers, |store| store.obtain_tokens(keys, unused, ttl))
            })
            .await
            .into()
    }

    /// A lease that only keeps other instances away, and so needs no admission.
    pub(crate) async fn lock(
        &self,
        keys: &[StorageKey],
        token: Token,
        ttl: Duration,
    ) -> Answers<Claim<V>> {
        self.lease_plain(Purpose::Write, keys, token, ttl).await
    }

    async fn lease_plain(
        &self,
        purpose: Purpose,
        keys: &[StorageKey],
        token: Token,
        ttl: Duration,
    ) -> Answers<Claim<V>> {
        let args = &(token, ttl);
        self.requests
            .send(purpose, keys, args, |store, keys, &(token, ttl)| {
                store.lease_many(keys, token, ttl)
            })
            .await
            .into()
    }

    pub(crate) async fn write(
        &self,
        writes: &[(StorageKey, StoreWrite<V>)],
    ) -> Vec<Result<bool, Error>> {
        self.note_ttls(writes);
        let requests = &self.requests;
        requests
            .send(Purpose::Write, writes, &(), |store, writes, ()| store.write_many(writes))
            .await
    }

    /// Whether the store can publish its own changes on `bus`.
    pub(crate) fn publishes_on(&self, bus: &dyn CacheEvictedEventBus) -> bool {
        let store = self.requests.store.publishing();
        store.is_some_and(|store| bus.address() == Some(store.bus_address()))
    }

    /// [`write`](Self::write), where each answer says whether the event was published too.
    pub(crate) async fn write_and_publish(
        &self,
        writes: &[(StorageKey, StoreWrite<V>)],
        publisher: &ClientId,
    ) -> Vec<Result<bool, Error>> {
        self.note_ttls(writes);
        let args = &(Arc::clone(self.requests.monitor.channel()), publisher.clone());
        self.requests
            .send(Purpose::Write, writes, args, |store, writes, (name, publisher)| {
                match store.publishing() {
                    Some(store) => store.write_and_publish(writes, name, publisher),
                    None => no_answers(),
                }
            })
            .await
    }

    pub(crate) async fn clear(&self, prefix: &str) -> Result<(), Error> {
        let Requests { store, timeout, monitor, .. } = &self.requests;
        if self.is_impaired() {
            return Err(monitor.named(Error::unavailable("a part of the store is out of reach")));
        }
        let mut cursor = None;
        loop {
            let step = timeout.apply("store", store.clear(prefix, cursor)).await;
            cursor = step.and_then(|step| step).map_err(|error| monitor.store_failed(error))?;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// Replicas that lag are no outage, so a failure opens no circuit.
    pub(crate) async fn wait_for_replicas(
        &self,
        partition: Partition,
        replicas: u32,
    ) -> Result<(), Error> {
        let Requests { store, timeout, .. } = &self.requests;
        let Some(store) = store.replicas() else { return Ok(()) };
        // It may share the next wait, and so has to sit out the current one. That has a limit even in a
        // store that times itself, since its caller may have stopped polling.
        let timeout = RequestTimeout { limit: timeout.limit.saturating_mul(3), delegated: false };
        timeout.apply("store", store.wait_for_replicas(partition, replicas)).await?
    }

    pub(crate) fn has_markers(&self) -> bool {
        self.requests.store.markers().is_some()
    }

    pub(crate) async fn read_markers(&self, name: &str) -> Result<ServerStates, Error> {
        let Requests { store, timeout, monitor, .. } = &self.requests;
        let Some(markers) = store.markers() else { return Ok(Vec::new()) };
        let read = timeout.apply("store", markers.read_markers(name)).await;
        read.and_then(|read| read).map_err(|error| monitor.store_failed(error))
    }

    /// Returns whether it was written.
    pub(crate) async fn write_marker(
        &self,
        name: &str,
        partition: Partition,
        marker: Marker,
    ) -> bool {
        let Requests { store, timeout, .. } = &self.requests;
        let Some(markers) = store.markers() else { return false };
        matches!(
            timeout.apply("store", markers.write_marker(name, partition, marker)).await,
            Ok(Ok(()))
        )
    }

    /// Returns whether the catalog has taken it.
    async fn announce(&self, entry: CatalogEntry, ttl: Duration) -> bool {
        let Requests { store, timeout, .. } = &self.requests;
        let Some(catalog) = store.catalog() else { return false };
        matches!(timeout.apply("store", catalog.announce(entry, ttl)).await, Ok(Ok(())))
    }

    /// `None` if the store has no catalog or does not answer.
    async fn catalog_entries(&self) -> Option<Vec<CatalogEntry>> {
        let Requests { store, timeout, .. } = &self.requests;
        timeout.apply("store", store.catalog()?.catalog_entries()).await.ok()?.ok()
    }

    pub(crate) fn has_intents(&self) -> bool {
        self.requests.store.intents().is_some()
    }

    pub(crate) fn intents_partition(&self, name: &str) -> Option<Partition> {
        Some(self.requests.store.intents()?.intents_partition(name))
    }

    /// Makes one request about the intents under `name`, unless the store has none or their partition
    /// is out of reach. They are a safeguard, so a failure stops nothing.
    pub(crate) async fn ask_intents<'a, T>(
        &'a self,
        name: &str,
        request: impl FnOnce(&'a dyn IntentStore) -> BoxFuture<'a, Result<T, Error>>,
    ) -> Option<T> {
        let Requests { store, timeout, outages, .. } = &self.requests;
        let intents = store.intents()?;
        outages.check(intents.intents_partition(name)).ok()?;
        timeout.apply("store", request(intents)).await.ok()?.ok()
    }

    /// How long an entry of this cache can live, as far as this instance has seen.
    pub(crate) fn longest_ttl(&self) -> Duration {
        Duration::from_millis(self.longest_ttl.load(Relaxed))
    }

    /// Returns whether an entry that expires then outlives [`longest_ttl`](Self::longest_ttl).
    pub(crate) fn note_ttl(&self, ttl_at: TtlAt) -> bool {
        let ttl = ttl_at.remaining(self.clock.now()).map_or(u64::MAX, millis);
        ttl > self.longest_ttl.load(Relaxed) && ttl > self.longest_ttl.fetch_max(ttl, Relaxed)
    }

    fn note_ttls(&self, writes: &[(StorageKey, StoreWrite<V>)]) {
        let entries = writes.iter().filter_map(|(_, write)| match write {
            StoreWrite::Set(entry)
            | StoreWrite::Fill(_, entry)
            | StoreWrite::Unfence(_, Some(entry)) => Some(entry),
            StoreWrite::Record(_, record) => Some(&record.entry),
            _ => None,
        });
        if let Some(latest) = entries.map(cocache_api::CacheValue::ttl_at).max() {
            self.note_ttl(latest);
        }
    }

    /// Lets the next request through, whatever became of the last.
    pub(crate) fn close_circuits(&self) {
        for (partition, _) in self.requests.outages.probes() {
            self.requests.outages.close(partition);
        }
    }

    pub(crate) async fn probe_forever(&self) {
        probe::forever(&self.requests).await;
    }

    pub(crate) async fn close(&self) {
        let Requests { store, timeout, monitor, .. } = &self.requests;
        if let Err(error) = timeout.apply("store", store.close()).await {
            monitor.store_failed(error);
        }
    }
}

fn as_stored<V>(lookup: SizedLookup<V>) -> Result<(Stored<V>, usize), Error> {
    match lookup {
        Ok(Some((entry, size))) => Ok((Stored::Plain(entry), size)),
        Ok(None) => Ok((Stored::Nothing, 0)),
        Err(error) if error.kind() == ErrorKind::Undecodable => {
            Ok((Stored::Unreadable(Seen::Plain), 0))
        }
        Err(error) => Err(error),
    }
}

pub(crate) fn with_size<V>(stored: Stored<V>) -> (Stored<V>, usize) {
    let size = if let Stored::Record(record) = &stored { record.size } else { 0 };
    (stored, size)
}

/// For a store that has gone back on what it said it can do. The request then fails.
fn no_answers<'a, T>() -> BoxFuture<'a, Vec<T>> {
    Box::pin(async { Vec::new() })
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
