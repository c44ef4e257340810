//! The link as a store.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedSubscriber, CacheStore, Capabilities, Claim, ClearCursor,
    DigestStore, DistributedCache, Lookup, Marker, MarkerStore, Partition, PublishingStore, Record,
    RecordStore, RecordWrite, Seen, ServerStates, StoreWrite, Stored, Token,
};
use cocache_core::{CacheValue, ClientId, Error};
use futures_util::future::join_all;

use super::{
    Delivery, Link, Weather,
    bus::{ADDRESS, deliver},
    digests::digest,
    tags::{prove_late, take_current_tokens},
};
use crate::{
    history::Fill,
    rule::Rule,
    server::is_receipt,
    units::{Key, Row},
    world::{KEYS, LONGEST_EVENT, PREFIX, World},
};

impl Link {
    pub async fn request<T: Send + 'static, F>(
        &self,
        request: impl Fn(Arc<World>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.send(|state| state.store, Delivery::Repeatable, request).await
    }

    /// For a request that must not be sent twice.
    pub async fn request_once<T: Send + 'static, F>(
        &self,
        request: impl Fn(Arc<World>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.send(|state| state.store, Delivery::AtMostOnce, request).await
    }

    /// With an `event`, that is published in the same request.
    async fn write(
        &self,
        key: &str,
        write: StoreWrite<Row>,
        event: Option<CacheEvictedEvent>,
    ) -> Result<bool, Error> {
        if let StoreWrite::Record(_, record) = &write {
            self.state().filled.insert(record.metadata.id);
            self.world
                .state()
                .value_digests
                .insert(record.metadata.id, digest(record.entry.value()));
        }
        let written = self.request(|world| {
            let (key, write, event) = (key.to_owned(), write.clone(), event.clone());
            async move {
                let Some(event) = event else { return apply(&world, &key, write).await };
                deliver(&world, &move |subscriber: &dyn CacheEvictedSubscriber| {
                    subscriber.on_evicted(&event);
                });
                if !world.keeps(Rule::ChangeFirst) {
                    world.pause(0..=200).await;
                }
                apply(&world, &key, write).await
            }
        });
        let written = written.await;
        if written.is_ok() {
            self.state().unsent.remove(key)
        } else {
            self.state().unsent.insert(key.into())
        };
        written
    }
}

fn needs_no_lease(world: &World, token: Token) -> bool {
    !world.keeps(Rule::Leases)
        || (!world.keeps(Rule::RefreshLease) && world.state().record_leases.contains(&token))
}

fn key_of(storage_key: &str) -> Option<Key> {
    storage_key.strip_prefix(PREFIX)?.parse().ok()
}

fn is_renewal(world: &World, storage_key: &str, token: Token) -> bool {
    let writers = &world.state().writers;
    key_of(storage_key)
        .and_then(|key| writers.get(&key))
        .is_some_and(|tokens| tokens.contains(&token))
}

fn without_metadata(write: StoreWrite<Row>) -> StoreWrite<Row> {
    match write {
        StoreWrite::Record(RecordWrite::Set, record) => StoreWrite::Set(record.entry),
        StoreWrite::Record(RecordWrite::Fill(token), record) => {
            StoreWrite::Fill(token, record.entry)
        }
        write => write,
    }
}

/// A write as it reaches the store, with what the checker needs to know of it.
async fn apply(world: &World, storage_key: &str, write: StoreWrite<Row>) -> Result<bool, Error> {
    let effective = match write.clone() {
        StoreWrite::Record(RecordWrite::Fill(token), record) if needs_no_lease(world, token) => {
            StoreWrite::Record(RecordWrite::Set, record)
        }
        StoreWrite::Record(fill, record) if !world.keeps(Rule::TokenFirst) => {
            StoreWrite::Record(fill, prove_late(world, storage_key, record).await)
        }
        StoreWrite::Fill(_, entry) if !world.keeps(Rule::Leases) => StoreWrite::Set(entry),
        StoreWrite::Fence(..) if !world.keeps(Rule::Fences) => StoreWrite::Evict,
        StoreWrite::Fence(token, _)
            if !world.keeps(Rule::Renewal) && is_renewal(world, storage_key, token) =>
        {
            return Ok(true);
        }
        write => write,
    };
    let (applied, now) = (effective.apply(&world.store(), storage_key).await?, world.now());
    let Some(key) = key_of(storage_key) else {
        return Ok(applied);
    };
    let write = without_metadata(write);
    if let StoreWrite::Set(entry) = &write
        && key < KEYS
    {
        // Where "missing" is set, the only row that is ever missing is a first version.
        let version = entry.value().map_or(0, |row| row.version);
        if version < world.latest(key) {
            world.state().history.overtaken_sets.push((key, version));
        }
    }
    let mut state = world.state();
    if let StoreWrite::Fence(token, _) = write {
        state.writers.entry(key).or_default().push(token);
        state.fenced.insert(key);
    } else if matches!(
        write,
        StoreWrite::Unfence(..) | StoreWrite::Record(RecordWrite::Unfence(_), _)
    ) {
        state.fenced.remove(&key);
    }
    match write {
        StoreWrite::Fill(_, CacheValue::Present { value, .. }) if applied => {
            let last_eviction = state.server.last_evictions.get(&key).copied().unwrap_or_default();
            state.history.fills.push(Fill { key, loaded: value.loaded, last_eviction });
        }
        StoreWrite::Fill(..) | StoreWrite::Release(_) => {}
        _ => drop(state.server.last_evictions.insert(key, now)),
    }
    Ok(applied)
}

#[async_trait]
impl CacheStore<Row> for Link {
    async fn get(&self, key: &str) -> Lookup<Row> {
        self.request(|world| {
            let key = key.to_owned();
            async move { world.store().get(&key).await }
        })
        .await
    }

    async fn set(&self, key: &str, entry: CacheValue<Row>) -> Result<(), Error> {
        self.write(key, StoreWrite::Set(entry), None).await.map(drop)
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.write(key, StoreWrite::Evict, None).await.map(drop)
    }
}

/// Batches go key by key, so that a fault can strike in the middle of one.
#[async_trait]
impl DistributedCache<Row> for Link {
    fn capabilities(&self) -> Capabilities {
        let plain = Capabilities::BASIC.with_clear().with_batch_size(KEYS);
        match (self.world.setup.leases, self.world.setup.eager_leases) {
            (true, true) => plain.with_fences().with_eager_leases(),
            (true, false) => plain.with_fences(),
            (false, _) => plain,
        }
    }

    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn DistributedCache<Row>>> {
        Some(Arc::new(Self::self_timed(self, limit)?))
    }

    fn publishing(&self) -> Option<&dyn PublishingStore<Row>> {
        self.world.setup.store_publishes.then_some(self)
    }

    fn markers(&self) -> Option<&dyn MarkerStore> {
        self.world.keeps(Rule::Markers).then_some(self)
    }

    fn records(&self) -> Option<&dyn RecordStore<Row>> {
        Some(self)
    }

    fn digests(&self) -> Option<&dyn DigestStore<Row>> {
        self.world.setup.derived.then_some(self)
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<Row>, Error> {
        let lease = |world: Arc<World>| {
            let key = key.to_owned();
            async move {
                match world.store().lease(&key, token, ttl).await? {
                    Claim::Held { .. } if !world.keeps(Rule::Waiting) => Ok(Claim::Granted),
                    claim => Ok(claim),
                }
            }
        };
        self.request_once(lease).await
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.write(key, StoreWrite::Release(token), None).await.map(drop)
    }

    async fn write_many(&self, writes: &[(Arc<str>, StoreWrite<Row>)]) -> Vec<Result<bool, Error>> {
        join_all(writes.iter().map(|(key, write)| self.write(key, write.clone(), None))).await
    }

    async fn clear(
        &self,
        prefix: &str,
        _: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        self.request(|world| {
            let prefix = prefix.to_owned();
            async move {
                world.store().clear(&prefix, None).await?;
                let (now, mut state) = (world.now(), world.state());
                state
                    .server
                    .last_evictions
                    .extend((0..KEYS).filter(|_| prefix == PREFIX).map(|key| (key, now)));
                // It is under way until its answer is back and its event has arrived.
                state.history.trouble.push((now.millis, now.millis + 3 * LONGEST_EVENT));
                Ok(None)
            }
        })
        .await
    }
}

#[async_trait]
impl RecordStore<Row> for Link {
    async fn get_records(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<Result<Stored<Row>, Error>> {
        let get = |key: &Arc<str>| {
            let key = Arc::clone(key);
            self.request(move |world| {
                let (keys, link) = ([Arc::clone(&key)], self.clone());
                async move {
                    let mut stored = world.store().get_records(&keys, version).await.remove(0)?;
                    if let Stored::Record(record) = &mut stored
                        && !world.keeps(Rule::GraceChecksTags)
                        && record.entry.value().is_some()
                        && record.entry.ttl_at().is_expired(world.clock.now())
                    {
                        take_current_tokens(&world, record).await;
                    }
                    if let Stored::Record(record) = &mut stored {
                        link.adopt(&keys[0], record).await;
                    }
                    Ok(stored)
                }
            })
        };
        join_all(keys.iter().map(get)).await
    }

    async fn lease_records(
        &self,
        keys: &[(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<Row>, Error>> {
        if keys.iter().all(|(_, seen)| matches!(seen, Seen::Record(_))) {
            self.world.state().record_leases.insert(token);
        }
        let lease = |key: &(Arc<str>, Seen)| {
            let keys = [key.clone()];
            let ask = move |world: Arc<World>| {
                let keys = keys.clone();
                async move { world.store().lease_records(&keys, token, ttl).await.remove(0) }
            };
            self.request_once(ask)
        };
        join_all(keys.iter().map(lease)).await
    }

    async fn write_record(
        &self,
        key: &str,
        write: RecordWrite,
        record: Record<Row>,
    ) -> Result<bool, Error> {
        self.write(key, StoreWrite::Record(write, record), None).await
    }
}

#[async_trait]
impl PublishingStore<Row> for Link {
    fn bus_address(&self) -> &'static str {
        ADDRESS
    }

    async fn write_and_publish(
        &self,
        writes: &[(Arc<str>, StoreWrite<Row>)],
        cache_name: &str,
        publisher_id: &ClientId,
    ) -> Vec<Result<bool, Error>> {
        let publishes = self.state().bus != Weather::Down;
        join_all(writes.iter().map(|(key, write)| async move {
            let event = CacheEvictedEvent::new(cache_name, Arc::clone(key), publisher_id.clone());
            self.write(key, write.clone(), publishes.then_some(event)).await.map(|_| publishes)
        }))
        .await
    }
}

#[async_trait]
impl MarkerStore for Link {
    async fn read_markers(&self, name: &str) -> Result<ServerStates, Error> {
        self.request(|world| {
            let name = name.to_owned();
            async move {
                Ok(vec![(
                    Partition::default(),
                    Ok(world.state().server.state(&name, world.clock.now())),
                )])
            }
        })
        .await
    }

    async fn write_marker(&self, name: &str, _: Partition, marker: Marker) -> Result<(), Error> {
        self.request(|world| {
            let (name, marker) = (name.to_owned(), marker.clone());
            async move {
                let server = &mut world.state().server;
                if marker.run_id != server.run_id() {
                    return Err(Error::unavailable("the server has changed"));
                }
                if world.keeps(Rule::Receipts) || !is_receipt(&name) {
                    server.markers.insert(name, marker);
                }
                Ok(())
            }
        })
        .await
    }
}
