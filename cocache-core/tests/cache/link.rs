//! One instance's way to the store and the bus, which a test can break.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, UNIX_EPOCH},
};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, CacheEvictedSubscriber, CacheStore, Capabilities,
    CatalogEntry, CatalogStore, CaughtUp, Claim, ClearCursor, DigestStore, DigestedLookup,
    DistributedCache, Lookup, Marker, MarkerStore, NamedCache, Partition, Record, RecordStore,
    RecordWrite, Seen, ServerState, ServerStates, StoreWrite, Stored, TagToken, Tick, Token,
    TokenStore, WeakSubscriber,
};
use cocache_core::{CacheValue, ClientId, Error, ErrorKind, LocalBus, MemoryStore};
use tokio::time::sleep;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Up,
    Failing(ErrorKind),
    Frozen,
    /// Answers this long after it has applied the request.
    Slow(Duration),
    Panicking,
}

pub const DOWN: Health = Health::Failing(ErrorKind::Unavailable);

#[derive(Default)]
pub struct State {
    pub store: Health,
    /// For the keys that end in 9, if they are a partition of their own.
    pub nines: Option<Health>,
    /// On top of `store`, for reads alone.
    pub reads: Health,
    /// On top of `store`, for leases alone.
    pub leases: Health,
    /// On top of `store`, for writes alone.
    pub writes: Health,
    /// For reads of the catalog, which `store` does not affect.
    pub catalog: Health,
    /// The server's markers, if it has them.
    pub markers: Option<BTreeMap<String, Marker>>,
    /// Whether reads come back with an answer too few.
    pub short_answers: bool,
    /// Whether every request that carries a value is turned away.
    pub too_large: bool,
    pub bus: Health,
    pub pings: Health,
    /// Takes the events in the subscriber's place, if they are being held back.
    pub held: Option<Arc<Held>>,
    pub capabilities: Option<Capabilities>,
    /// What its process calls the store. Without one, the store has no digests.
    pub address: Option<Arc<str>>,
    pub bus_cannot_clear: bool,
    /// The number of keys in each request to the store.
    pub requests: Vec<usize>,
    pub clears: usize,
    /// How many ms a clear waits before it reaches the store.
    pub clear_delay: u64,
    pub closes: usize,
    pub subscriber: Option<WeakSubscriber>,
}

/// The events that are on their way to one subscriber.
pub struct Held(WeakSubscriber, Mutex<Vec<CacheEvictedEvent>>);

impl NamedCache for Held {
    fn cache_name(&self) -> &str {
        self.0.cache_name()
    }
}

impl CacheEvictedSubscriber for Held {
    fn on_evicted(&self, event: &CacheEvictedEvent) {
        self.1.lock().unwrap().push(event.clone());
    }

    fn on_reset(&self) {}
}

#[derive(Clone)]
pub struct Link<V = u32> {
    pub store: MemoryStore<V>,
    pub bus: LocalBus,
    pub state: Arc<Mutex<State>>,
}

impl<V: Send + Sync + 'static> Link<V> {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn subscriber(&self) -> Arc<dyn CacheEvictedSubscriber> {
        self.state().subscriber.as_ref().unwrap().upgrade().unwrap()
    }

    /// Loses the subscription without a word.
    pub fn deafen(&self) {
        self.bus.unregister(self.state().subscriber.as_ref().unwrap());
    }

    /// From now on, events arrive only when the instance catches up.
    pub async fn hold_events(&self) {
        self.deafen();
        let held = Arc::new(Held(self.state().subscriber.clone().unwrap(), Mutex::default()));
        self.bus.register(WeakSubscriber::new(&held)).await.unwrap();
        self.state().held = Some(held);
    }

    pub fn disconnect(&self) {
        self.deafen();
        self.subscriber().on_disconnected(&Error::unavailable("cut"));
    }

    pub async fn reconnect(&self) {
        let subscriber = self.state().subscriber.clone().unwrap();
        self.bus.register(subscriber).await.unwrap();
    }

    async fn request<T>(
        &self,
        key: &str,
        keys: usize,
        request: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let health = {
            let mut state = self.state();
            state.requests.push(keys);
            state.nines.filter(|_| key.ends_with('9')).unwrap_or(state.store)
        };
        through(health, request).await
    }

    async fn batch<T>(
        &self,
        key: &str,
        keys: usize,
        request: impl Future<Output = Vec<Result<T, Error>>>,
    ) -> Vec<Result<T, Error>> {
        let answers = self.request(key, keys, request).await;
        answers.unwrap_or_else(|error| (0..keys).map(|_| Err(error.clone())).collect())
    }
}

async fn through<T>(health: Health, request: impl Future<Output = T>) -> Result<T, Error> {
    match health {
        Health::Up => Ok(request.await),
        Health::Failing(kind) => Err(Error::new(kind, "injected")),
        Health::Frozen => pending().await,
        Health::Panicking => panic!("injected"),
        Health::Slow(delay) => {
            let answer = request.await;
            sleep(delay).await;
            Ok(answer)
        }
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> CacheStore<V> for Link<V> {
    async fn get(&self, key: &str) -> Lookup<V> {
        self.get_many(&[key.into()]).await.remove(0)
    }

    async fn set(&self, key: &str, entry: CacheValue<V>) -> Result<(), Error> {
        self.request(key, 1, self.store.set(key, entry)).await?
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.request(key, 1, self.store.evict(key)).await?
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> CatalogStore for Link<V> {
    async fn announce(&self, entry: CatalogEntry, ttl: Duration) -> Result<(), Error> {
        self.store.announce(entry, ttl).await
    }

    async fn catalog_entries(&self) -> Result<Vec<CatalogEntry>, Error> {
        let health = self.state().catalog;
        through(health, self.store.catalog_entries()).await?
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> DistributedCache<V> for Link<V> {
    fn capabilities(&self) -> Capabilities {
        self.state().capabilities.unwrap_or(self.store.capabilities())
    }

    fn partition(&self, key: &str) -> Partition {
        Partition(usize::from(key.ends_with('9') && self.state().nines.is_some()))
    }

    fn markers(&self) -> Option<&dyn MarkerStore> {
        self.state().markers.is_some().then_some(self)
    }

    fn catalog(&self) -> Option<&dyn CatalogStore> {
        Some(self)
    }

    fn records(&self) -> Option<&dyn RecordStore<V>> {
        Some(self)
    }

    fn digests(&self) -> Option<&dyn DigestStore<V>> {
        self.state().address.is_some().then_some(self)
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(self)
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<V>, Error> {
        self.lease_many(&[key.into()], token, ttl).await.remove(0)
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.request(key, 1, self.store.release(key, token)).await?
    }

    async fn clear(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        self.state().clears += 1;
        let delay = self.state().clear_delay;
        if delay > 0 {
            sleep(Duration::from_millis(delay)).await;
        }
        self.request(prefix, 0, self.store.clear(prefix, cursor)).await?
    }

    async fn get_many(&self, keys: &[Arc<str>]) -> Vec<Lookup<V>> {
        let reads = self.state().reads;
        let read = async {
            through(reads, self.store.get_many(keys))
                .await
                .unwrap_or_else(|error| vec![Err(error); keys.len()])
        };
        let mut answers = self.batch(&keys[0], keys.len(), read).await;
        answers.truncate(keys.len() - usize::from(self.state().short_answers));
        answers
    }

    async fn lease_many(
        &self,
        keys: &[Arc<str>],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        if let Health::Failing(kind) = self.state().leases {
            return keys.iter().map(|_| Err(Error::new(kind, "injected"))).collect();
        }
        self.batch(&keys[0], keys.len(), self.store.lease_many(keys, token, ttl)).await
    }

    async fn write_many(&self, writes: &[(Arc<str>, StoreWrite<V>)]) -> Vec<Result<bool, Error>> {
        if let Health::Failing(kind) = self.state().writes {
            return vec![Err(Error::new(kind, "injected")); writes.len()];
        }
        let has_value = matches!(
            writes[0].1,
            StoreWrite::Set(_) | StoreWrite::Fill(..) | StoreWrite::Unfence(_, Some(_))
        );
        if has_value && self.state().too_large {
            return vec![Err(Error::new(ErrorKind::TooLarge, "injected")); writes.len()];
        }
        self.batch(&writes[0].0, writes.len(), self.store.write_many(writes)).await
    }

    async fn close(&self) {
        self.state().closes += 1;
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> MarkerStore for Link<V> {
    async fn read_markers(&self, name: &str) -> Result<ServerStates, Error> {
        let mut server = ServerState::new("server", UNIX_EPOCH, UNIX_EPOCH);
        server.marker = self.state().markers.as_ref().and_then(|all| all.get(name).cloned());
        Ok(vec![(Partition::default(), Ok(server))])
    }

    async fn write_marker(&self, name: &str, _: Partition, marker: Marker) -> Result<(), Error> {
        self.state().markers.get_or_insert_default().insert(name.to_owned(), marker);
        Ok(())
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> RecordStore<V> for Link<V> {
    async fn get_records(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<Result<Stored<V>, Error>> {
        self.get_digested(keys, version).await.into_iter().map(|it| Ok(it?.0)).collect()
    }

    async fn lease_records(
        &self,
        keys: &[(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        self.batch(&keys[0].0, keys.len(), self.store.lease_records(keys, token, ttl)).await
    }

    async fn write_record(
        &self,
        key: &str,
        write: RecordWrite,
        record: Record<V>,
    ) -> Result<bool, Error> {
        self.request(key, 1, self.store.write_record(key, write, record)).await?
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> DigestStore<V> for Link<V> {
    fn address(&self) -> Arc<str> {
        self.state().address.clone().unwrap()
    }

    fn digest(&self, value: Option<&Arc<V>>) -> Option<Token> {
        self.store.digest(value)
    }

    async fn get_digested(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<DigestedLookup<V>> {
        let mut all =
            self.batch(&keys[0], keys.len(), self.store.get_digested(keys, version)).await;
        for (stored, _) in all.iter_mut().flatten() {
            let Stored::Record(record) = stored else { continue };
            for input in Arc::make_mut(&mut Arc::make_mut(&mut record.metadata).dependencies) {
                input.store = DigestStore::address(self);
            }
        }
        all
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> TokenStore for Link<V> {
    async fn obtain_tokens(
        &self,
        keys: &[Arc<str>],
        unused: Token,
        ttl: Duration,
    ) -> Vec<Result<Option<TagToken>, Error>> {
        self.batch(&keys[0], keys.len(), self.store.obtain_tokens(keys, unused, ttl)).await
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> CacheEvictedEventBus for Link<V> {
    async fn publish(&self, events: &[CacheEvictedEvent]) -> Result<(), Error> {
        let health = self.state().bus;
        through(health, self.bus.publish(events)).await?
    }

    async fn register(&self, subscriber: WeakSubscriber) -> Result<(), Error> {
        self.state().subscriber = Some(subscriber.clone());
        self.bus.register(subscriber).await
    }

    fn unregister(&self, subscriber: &WeakSubscriber) {
        self.bus.unregister(subscriber);
    }

    async fn catch_up(&self, _: &str, _: Tick) -> Result<CaughtUp, Error> {
        let (health, held) = {
            let state = self.state();
            (state.pings, state.held.clone())
        };
        through(health, async {}).await?;
        for event in held.iter().flat_map(|held| std::mem::take(&mut *held.1.lock().unwrap())) {
            self.subscriber().on_evicted(&event);
        }
        Ok(CaughtUp::Pinged)
    }

    async fn publish_clear(&self, name: &str, publisher: &ClientId) -> Result<(), Error> {
        let health = match &*self.state() {
            state if state.bus_cannot_clear => Health::Failing(ErrorKind::Unsupported),
            state => state.bus,
        };
        through(health, self.bus.publish_clear(name, publisher)).await?
    }
}
