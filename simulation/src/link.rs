//! One instance's way to the store and the bus. A request that has left goes on without its sender.

use std::{future::pending, sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_core::{
    CacheEvictedEvent, CacheEvictedEventBus, CacheEvictedSubscriber, CacheStore, CacheValue,
    Capabilities, Claim, ClearCursor, ClientId, DistributedCache, Error, Lookup, StoreWrite, Token,
    WeakSubscriber,
};
use parking_lot::{Mutex, MutexGuard};

use crate::{
    history::{Deafness, Fill, InstanceId, Key, Millis},
    world::{HEARTBEAT_DEADLINE, KEYS, LONGEST_EVENT, PREFIX, Row, Rule, World, pause},
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weather {
    #[default]
    Calm,
    /// Requests fail at once.
    Down,
    /// Requests and answers are lost, and requests arrive long after they timed out.
    Stormy,
}

#[derive(Default)]
pub struct State {
    store: Weather,
    bus: Weather,
    deaf: bool,
    pub crashed: bool,
    subscriber: Option<WeakSubscriber>,
}

#[derive(Clone)]
pub struct Link {
    pub id: InstanceId,
    world: Arc<World>,
    state: Arc<Mutex<State>>,
}

impl Link {
    pub fn open(world: &Arc<World>) -> Self {
        let links = &mut world.state().links;
        let link = Self { id: links.len(), world: Arc::clone(world), state: Arc::default() };
        links.push(link.clone());
        link
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn set_weather(&self, store: Weather, bus: Weather) {
        let mut state = self.state();
        (state.store, state.bus) = (store, bus);
    }

    /// Loses the subscription without a word, and gets it back after `duration`.
    pub async fn deafen(&self, duration: Millis) {
        if std::mem::replace(&mut self.state().deaf, true) {
            return;
        }
        let (began, silence) =
            (self.world.millis(), self.world.roll(0..=HEARTBEAT_DEADLINE).min(duration));
        let gap = Deafness {
            instance: self.id,
            began,
            noticed: began + silence,
            ended: began + duration,
        };
        self.world.state().history.deafness.push(gap);

        pause(silence).await;
        if !matches!(self.world.without, Some(Rule::Heartbeat | Rule::Reset)) {
            self.tell(|subscriber| subscriber.on_disconnected(&Error::unavailable("injected")));
        }
        pause(duration - silence).await;
        self.state().deaf = false;
        if self.world.without != Some(Rule::Reset) {
            if self.world.one_in(2) {
                self.tell(|subscriber| subscriber.on_failover());
            }
            self.tell(|subscriber| subscriber.on_reset());
        }
    }

    fn tell(&self, call: impl FnOnce(&dyn CacheEvictedSubscriber)) {
        let subscriber = self.state().subscriber.as_ref().and_then(WeakSubscriber::upgrade);
        if let Some(subscriber) = subscriber {
            call(&*subscriber);
        }
    }

    async fn send<T: Send + 'static, F>(
        &self,
        weather: fn(&State) -> Weather,
        request: impl FnOnce(Arc<World>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (world, weather) = (&self.world, weather(&self.state()));
        if weather == Weather::Down || self.state().crashed {
            return Err(Error::unavailable("injected"));
        }
        let strikes = || weather == Weather::Stormy && world.one_in(4);
        if strikes() {
            return pending().await;
        }
        let (delay, request) =
            (world.roll(0..=if strikes() { 3000 } else { 8 }), request(Arc::clone(world)));
        let answer = tokio::spawn(async move {
            pause(delay).await;
            request.await
        });
        let answer = answer.await.map_err(Error::unavailable)?;
        world.pause(0..=8).await;
        if strikes() { pending().await } else { answer }
    }

    async fn write(&self, key: &str, write: StoreWrite<Row>) -> Result<bool, Error> {
        let key = key.to_owned();
        self.send(|state| state.store, |world| async move { apply(&world, &key, write).await })
            .await
    }

    async fn broadcast(
        &self,
        call: impl Fn(&dyn CacheEvictedSubscriber) + Clone + Send + 'static,
    ) -> Result<(), Error> {
        let deliver = |world: Arc<World>| async move {
            let links = world.state().links.clone();
            for link in links.into_iter().filter(|link| !link.state().crashed) {
                let (delay, call) = (world.roll(0..=LONGEST_EVENT), call.clone());
                tokio::spawn(async move {
                    pause(delay).await;
                    if !link.state().deaf {
                        link.tell(call);
                    }
                });
            }
            Ok(())
        };
        self.send(|state| state.bus, deliver).await
    }
}

/// A write as it reaches the store, with what the checker needs to know of it.
async fn apply(world: &World, storage_key: &str, write: StoreWrite<Row>) -> Result<bool, Error> {
    let key: Key = storage_key[PREFIX.len()..].parse().map_err(Error::undecodable)?;
    let effective = match (world.without, write.clone()) {
        (Some(Rule::Leases), StoreWrite::Fill(_, entry)) => StoreWrite::Set(entry),
        (Some(Rule::Fences), StoreWrite::Fence(..)) => StoreWrite::Evict,
        (_, write) => write,
    };
    let (applied, now) = (effective.apply(&world.store, storage_key).await?, world.now());
    if let StoreWrite::Set(CacheValue::Present { value, .. }) = &write
        && value.version < world.latest(key)
    {
        world.state().history.overtaken_sets.push((key, value.version));
    }
    let mut state = world.state();
    if let StoreWrite::Fence(token, _) = write {
        state.writers.entry(key).or_default().push(token);
    }
    match write {
        StoreWrite::Fill(_, CacheValue::Present { value, .. }) if applied => {
            let last_eviction = state.last_evictions.get(&key).copied().unwrap_or_default();
            state.history.fills.push(Fill { key, loaded: value.loaded, last_eviction });
        }
        StoreWrite::Fill(..) | StoreWrite::Release(_) => {}
        _ => drop(state.last_evictions.insert(key, now)),
    }
    Ok(applied)
}

#[async_trait]
impl CacheStore<Row> for Link {
    async fn get(&self, key: &str) -> Lookup<Row> {
        let key = key.to_owned();
        self.send(|state| state.store, |world| async move { world.store.get(&key).await }).await
    }

    async fn set(&self, key: &str, entry: CacheValue<Row>) -> Result<(), Error> {
        self.write(key, StoreWrite::Set(entry)).await.map(drop)
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.write(key, StoreWrite::Evict).await.map(drop)
    }
}

/// Batches go key by key, so that a fault can strike in the middle of one.
#[async_trait]
impl DistributedCache<Row> for Link {
    fn capabilities(&self) -> Capabilities {
        self.world.store.capabilities().with_batch_size(KEYS)
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<Row>, Error> {
        let key = key.to_owned();
        let lease = |world: Arc<World>| async move {
            match world.store.lease(&key, token, ttl).await? {
                Claim::Held { .. } if world.without == Some(Rule::Waiting) => Ok(Claim::Granted),
                claim => Ok(claim),
            }
        };
        self.send(|state| state.store, lease).await
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.write(key, StoreWrite::Release(token)).await.map(drop)
    }

    async fn write_many(&self, writes: &[(Arc<str>, StoreWrite<Row>)]) -> Vec<Result<bool, Error>> {
        futures_util::future::join_all(
            writes.iter().map(|(key, write)| self.write(key, write.clone())),
        )
        .await
    }

    async fn clear(&self, _: &str, _: Option<ClearCursor>) -> Result<Option<ClearCursor>, Error> {
        let clear = |world: Arc<World>| async move {
            world.store.clear(PREFIX, None).await?;
            let (now, mut state) = (world.now(), world.state());
            state.last_evictions.extend((0..KEYS).map(|key| (key, now)));
            state.history.trouble.push((now.millis, now.millis));
            Ok(None)
        };
        self.send(|state| state.store, clear).await
    }
}

#[async_trait]
impl CacheEvictedEventBus for Link {
    async fn publish(&self, events: &[CacheEvictedEvent]) -> Result<(), Error> {
        let events = events.to_vec();
        self.broadcast(move |subscriber| {
            for event in &events {
                subscriber.on_evicted(event);
            }
        })
        .await
    }

    async fn register(&self, subscriber: WeakSubscriber) -> Result<(), Error> {
        self.state().subscriber = Some(subscriber);
        self.tell(|subscriber| subscriber.on_reset());
        Ok(())
    }

    fn unregister(&self, _: &WeakSubscriber) {
        self.state().subscriber = None;
    }

    async fn publish_clear(&self, _: &str, publisher: &ClientId) -> Result<(), Error> {
        let publisher = publisher.clone();
        self.broadcast(move |subscriber| subscriber.on_cleared(&publisher)).await
    }
}
