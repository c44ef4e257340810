use std::{ops::Deref, sync::Arc, time::Duration};

use cocache_api::{CacheEvictedEventBus, Capabilities, WriteOutcome};
use cocache_core::{CacheBuilder, CoherentCache, LocalBus, Tags, TagsBuilder};

use super::{
    Gate, Parts, Patience, Point, Source, Store, assert_claims,
    gate::Stopped,
    gated::{GatedBus, GatedStore, Gates},
    unique_name,
};
use crate::{Capability, StoreFixture};

pub(crate) type Builder = CacheBuilder<String, String>;

const NEVER: Duration = Duration::from_secs(600);

pub(crate) fn run_fleet<F: StoreFixture>(claims: &[Capability], case: impl AsyncFnOnce(&Fleet)) {
    let patience = Patience(F::PATIENCE);
    let start = async {
        let parts = Box::new(F::start().await);
        let store = Parts::store(&*parts).await;
        assert_claims(claims, store.capabilities());
        Fleet {
            source: Source::default(),
            name: unique_name(),
            store,
            local_bus: LocalBus::new(),
            patience,
            parts,
        }
    };
    patience.run(start, case);
}

/// Instances of one cache on the fixture, and their source.
pub(crate) struct Fleet {
    pub(crate) source: Source,
    pub(crate) name: String,
    /// For a look at the shared tier that no cache knows of.
    pub(crate) store: Store,
    local_bus: LocalBus,
    pub(crate) patience: Patience,
    pub(crate) parts: Box<dyn Parts>,
}

impl Fleet {
    pub(crate) async fn instance(&self) -> Instance {
        self.instance_with(|builder| builder).await
    }

    pub(crate) async fn instance_with(
        &self,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Instance {
        self.build(self.store.capabilities(), |builder| configure(self.with_source(builder))).await
    }

    pub(crate) async fn instance_without_source(&self) -> Instance {
        self.build(self.store.capabilities(), |builder| builder).await
    }

    pub(crate) async fn instance_without_leases(&self) -> Instance {
        self.build(Capabilities::BASIC, |builder| self.with_source(builder)).await
    }

    /// Tags as one more process would have them.
    pub(crate) async fn tags(&self) -> Tags {
        let builder = TagsBuilder::new(self.parts.store().await, self.bus().await);
        let tags = builder.store_timeout(NEVER).fence_ttl(NEVER).build().await.expect("build");
        self.patience.until("the bus connects", async || !tags.stats().degraded).await;
        tags
    }

    /// Two instances that both have `key` as "old" in their local tiers.
    pub(crate) async fn warm_pair(&self, key: &str) -> (Instance, Instance) {
        self.warm_pair_with(key, |builder| builder).await
    }

    pub(crate) async fn warm_pair_with(
        &self,
        key: &str,
        configure: impl Fn(Builder) -> Builder,
    ) -> (Instance, Instance) {
        self.source.write(key, "old");
        let pair = (self.instance_with(&configure).await, self.instance_with(&configure).await);
        pair.0.assert_reads(key, "old").await;
        pair.1.assert_reads(key, "old").await;
        pair
    }

    pub(crate) fn storage_key(&self, key: &str) -> String {
        format!("cocache:{}:{key}", self.name)
    }

    /// The value in the shared tier.
    pub(crate) async fn shared(&self, key: &str) -> Option<String> {
        self.store.get(&self.storage_key(key)).await.expect("get")?.value().cloned()
    }

    /// Waits until each instance serves what the source holds, and checks the shared tier.
    pub(crate) async fn assert_converges(&self, key: &str, instances: &[&Instance]) {
        for instance in instances {
            let agrees = async || instance.read(key).await == self.source.row(key);
            self.patience.until("the instance serves what the source holds", agrees).await;
        }
        let shared = self.shared(key).await;
        assert!(
            shared.is_none() || shared == self.source.row(key),
            "the shared tier keeps {shared:?}"
        );
    }

    pub(crate) async fn await_events(&self, instance: &Instance, events: u64) {
        self.patience
            .until("the events arrive", async || instance.stats().events_received >= events)
            .await;
    }

    async fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        self.parts.bus().await.unwrap_or_else(|| Arc::new(self.local_bus.clone()))
    }

    fn with_source(&self, builder: Builder) -> Builder {
        let source = self.source.clone();
        builder.batch_source(move |keys| source.clone().load(keys))
    }

    /// No timeout and no wait for a lease ends unless a case asks for it.
    async fn build(
        &self,
        capabilities: Capabilities,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Instance {
        let gates = Arc::<Gates>::default();
        let store =
            GatedStore { inner: self.parts.store().await, gates: Arc::clone(&gates), capabilities };
        let bus = self.bus().await;
        let mut builder = CoherentCache::builder(&self.name)
            .store(Arc::new(store))
            .bus(Arc::new(GatedBus { inner: bus, gates: Arc::clone(&gates) }))
            .store_timeout(NEVER)
            .load_timeout(NEVER)
            .lease_wait(NEVER)
            .lease_ttl(NEVER)
            .fence_ttl(NEVER)
            .strict(true);
        if let Some(local) = self.parts.local() {
            builder = builder.local_store(local);
        }
        let cache = configure(builder).build().await.expect("build");
        self.patience.until("the bus connects", async || !cache.stats().degraded).await;
        Instance { cache, gates }
    }
}

#[derive(Clone)]
pub(crate) struct Instance {
    cache: CoherentCache<String, String>,
    gates: Arc<Gates>,
}

impl Instance {
    pub(crate) fn gate(&self, point: Point) -> Gate {
        let gate = Gate::default();
        self.place_gate(point, gate.clone());
        gate
    }

    pub(crate) fn place_gate(&self, point: Point, gate: Gate) {
        self.gates.place(point, gate);
    }

    /// How many requests it has sent to the store and the bus.
    pub(crate) fn requests(&self) -> usize {
        self.gates.requests()
    }

    pub(crate) fn read(&self, key: &str) -> impl Future<Output = Option<String>> + use<> {
        let (cache, key) = (self.cache.clone(), key.to_owned());
        async move { cache.get(&key).await.expect("get").as_deref().cloned() }
    }

    pub(crate) fn read_many(
        &self,
        keys: &[String],
    ) -> impl Future<Output = Vec<Option<String>>> + use<> {
        let (cache, keys) = (self.cache.clone(), keys.to_vec());
        async move {
            cache
                .get_many(&keys)
                .await
                .expect("get_many")
                .into_iter()
                .map(|value| value.as_deref().cloned())
                .collect()
        }
    }

    pub(crate) async fn assert_reads(&self, key: &str, expected: &str) {
        assert_eq!(self.read(key).await.as_deref(), Some(expected), "the value of {key:?}");
    }

    /// An eviction that has to be applied.
    pub(crate) fn drop_key(&self, key: &'static str) -> impl Future<Output = ()> + use<> {
        let cache = self.cache.clone();
        async move { assert_eq!(cache.evict(key).await.expect("evict"), WriteOutcome::Applied) }
    }

    /// A write-through that has committed `value`, and has yet to tell the cache.
    pub(crate) async fn commit_and_stop(
        &self,
        source: &Source,
        key: &'static str,
        value: &'static str,
    ) -> Stopped<String> {
        let (cache, gate, save) = (self.cache.clone(), Gate::default(), source.save(key, value));
        let committed = gate.clone();
        let write = async move {
            let saved = save.await;
            committed.pass().await;
            saved
        };
        gate.stop(async move { cache.write_through(key, write).await.expect("the write") }).await
    }
}

impl Deref for Instance {
    type Target = CoherentCache<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.cache
    }
}
