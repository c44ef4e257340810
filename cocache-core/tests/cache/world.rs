//! A source, a store and a bus on virtual time, and instances on them.

use std::{
    collections::BTreeMap,
    io,
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use cocache_api::{CacheStore, Tick};
use cocache_core::{CacheBuilder, Clock, CoherentCache, LocalBus, MemoryStore, Tags, TagsBuilder};
use tokio::time::{Instant, sleep};

use crate::link::{Link, State};

pub type Builder = CacheBuilder<u32, u32>;

pub const OLD: u32 = 100;
pub const NEW: u32 = 200;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn pass(millis: u64) {
    sleep(ms(millis)).await;
}

/// The result, and the milliseconds that it took.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, u128) {
    let began = Instant::now();
    (work.await, began.elapsed().as_millis())
}

#[derive(Default)]
pub struct Source {
    /// A key that is not here is [`OLD`].
    pub rows: BTreeMap<u32, u32>,
    /// The milliseconds between reading a row and returning it.
    pub latency: u64,
    pub failing: bool,
    pub loads: usize,
}

#[derive(Clone)]
pub struct World {
    pub store: MemoryStore<u32>,
    pub clock: Clock,
    tokens: MemoryStore<String>,
    bus: LocalBus,
    source: Arc<Mutex<Source>>,
    address: Option<Arc<str>>,
}

impl World {
    pub fn new() -> Self {
        let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30));
        let store = MemoryStore::new().with_clock(clock);
        Self {
            store,
            tokens: MemoryStore::new().with_clock(clock),
            clock,
            bus: LocalBus::new(),
            source: Arc::default(),
            address: None,
        }
    }

    /// The same world for the caches of one more process, whose store has digests.
    pub fn process(&self) -> Self {
        Self { address: Some(Tick::now().get().to_string().into()), ..self.clone() }
    }

    pub fn source(&self) -> MutexGuard<'_, Source> {
        self.source.lock().unwrap()
    }

    pub fn commit(&self, key: u32, value: u32) {
        self.source().rows.insert(key, value);
    }

    pub async fn load(self, key: u32) -> io::Result<Option<u32>> {
        let (row, latency, failing) = {
            let mut source = self.source();
            source.loads += 1;
            (source.rows.get(&key).copied().unwrap_or(OLD), source.latency, source.failing)
        };
        if latency > 0 {
            pass(latency).await;
        }
        if failing { Err(io::Error::other("the source is down")) } else { Ok(Some(row)) }
    }

    pub async fn shared(&self, key: u32) -> Option<u32> {
        self.store.get(&format!("cocache:row:{key}")).await.unwrap()?.value().copied()
    }

    pub async fn instance(&self) -> Instance {
        self.instance_with(|builder| builder).await
    }

    pub async fn instance_with(&self, configure: impl FnOnce(Builder) -> Builder) -> Instance {
        self.instance_on(State::default(), configure).await
    }

    pub async fn sourceless_instance(
        &self,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Instance {
        self.sourceless_instance_on(State::default(), configure).await
    }

    pub async fn sourceless_instance_on(
        &self,
        state: State,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Instance {
        self.connect(CoherentCache::builder("row").clock(self.clock), state, configure).await
    }

    pub async fn instance_on(
        &self,
        state: State,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Instance {
        self.connect(self.local_builder(), state, configure).await
    }

    async fn connect(
        &self,
        builder: Builder,
        state: State,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Instance {
        let link = Link {
            store: self.store.clone(),
            bus: self.bus.clone(),
            state: Arc::new(Mutex::new(State { address: self.address.clone(), ..state })),
        };
        let builder = builder.store(Arc::new(link.clone())).bus(Arc::new(link.clone()));
        Instance { cache: configure(builder).build().await.unwrap(), link }
    }

    /// One process's tags, on a link of their own.
    pub async fn tags(&self) -> (Tags, Link<String>) {
        let state =
            Arc::new(Mutex::new(State { address: self.address.clone(), ..State::default() }));
        let link = Link { store: self.tokens.clone(), bus: self.bus.clone(), state };
        let builder = TagsBuilder::new(Arc::new(link.clone()), Arc::new(link.clone()));
        (builder.clock(self.clock).build().await.unwrap(), link)
    }

    /// For a cache with the source and no backend.
    pub fn local_builder(&self) -> Builder {
        let world = self.clone();
        CoherentCache::builder("row").clock(self.clock).source(move |key| world.clone().load(key))
    }

    /// Two instances that have [`OLD`] for the key 1, whose row is [`NEW`] by now.
    pub async fn outdated_pair(
        &self,
        configure: impl Fn(Builder) -> Builder,
    ) -> (Instance, Instance) {
        let pair = (self.instance_with(&configure).await, self.instance_with(&configure).await);
        assert_eq!((pair.0.read(1).await, pair.1.read(1).await), (OLD, OLD));
        self.commit(1, NEW);
        pair
    }
}

#[derive(Clone)]
pub struct Instance {
    pub cache: CoherentCache<u32, u32>,
    pub link: Link,
}

impl Instance {
    pub fn read(&self, key: u32) -> impl Future<Output = u32> + use<> {
        let cache = self.cache.clone();
        async move { *cache.get(&key).await.unwrap().unwrap() }
    }
}

impl Deref for Instance {
    type Target = CoherentCache<u32, u32>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}
