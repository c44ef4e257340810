//! The fixture's store and bus, with a place for a gate around each request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, CacheStore, CacheValue, Capabilities, Claim,
    ClearCursor, ClientId, DistributedCache, Error, Lookup, Partition, StoreWrite, Token,
    WeakSubscriber,
};
use parking_lot::Mutex;

use super::{Gate, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Get,
    Lease,
    Set,
    Evict,
    Fence,
    Unfence,
    OtherWrite,
    Publish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Before(Step),
    After(Step),
}

/// One instance's gates. Each stops the next request that comes to its point.
#[derive(Default)]
pub(crate) struct Gates {
    waiting: Mutex<Vec<(Point, Gate)>>,
    requests: AtomicUsize,
}

impl Gates {
    pub(crate) fn place(&self, point: Point, gate: Gate) {
        self.waiting.lock().push((point, gate));
    }

    pub(crate) fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    async fn around<T>(&self, step: Step, request: impl Future<Output = T>) -> T {
        self.requests.fetch_add(1, SeqCst);
        self.pass(Point::Before(step)).await;
        let result = request.await;
        self.pass(Point::After(step)).await;
        result
    }

    async fn pass(&self, point: Point) {
        let gate = self.waiting.lock().extract_if(.., |(at, _)| *at == point).next();
        if let Some((_, gate)) = gate {
            gate.pass().await;
        }
    }
}

/// A cache calls only the batch forms, so those are all that it has to pass on.
pub(super) struct GatedStore {
    pub(super) inner: Store,
    pub(super) gates: Arc<Gates>,
    pub(super) capabilities: Capabilities,
}

#[async_trait]
impl CacheStore<String> for GatedStore {
    async fn get(&self, key: &str) -> Lookup<String> {
        self.inner.get(key).await
    }

    async fn set(&self, key: &str, entry: CacheValue<String>) -> Result<(), Error> {
        self.inner.set(key, entry).await
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.inner.evict(key).await
    }
}

#[async_trait]
impl DistributedCache<String> for GatedStore {
    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn partition(&self, key: &str) -> Partition {
        self.inner.partition(key)
    }

    async fn clear(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        self.gates.around(Step::OtherWrite, self.inner.clear(prefix, cursor)).await
    }

    async fn get_many(&self, keys: &[Arc<str>]) -> Vec<Lookup<String>> {
        self.gates.around(Step::Get, self.inner.get_many(keys)).await
    }

    async fn lease_many(
        &self,
        keys: &[Arc<str>],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<String>, Error>> {
        self.gates.around(Step::Lease, self.inner.lease_many(keys, token, ttl)).await
    }

    async fn write_many(
        &self,
        writes: &[(Arc<str>, StoreWrite<String>)],
    ) -> Vec<Result<bool, Error>> {
        let step = match writes.first().map(|(_, write)| write) {
            Some(StoreWrite::Set(_)) => Step::Set,
            Some(StoreWrite::Evict) => Step::Evict,
            Some(StoreWrite::Fence(..)) => Step::Fence,
            Some(StoreWrite::Unfence(..)) => Step::Unfence,
            _ => Step::OtherWrite,
        };
        self.gates.around(step, self.inner.write_many(writes)).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

pub(super) struct GatedBus {
    pub(super) inner: Arc<dyn CacheEvictedEventBus>,
    pub(super) gates: Arc<Gates>,
}

#[async_trait]
#[warn(clippy::missing_trait_methods)]
impl CacheEvictedEventBus for GatedBus {
    async fn publish(&self, events: &[CacheEvictedEvent]) -> Result<(), Error> {
        self.gates.around(Step::Publish, self.inner.publish(events)).await
    }

    async fn register(&self, subscriber: WeakSubscriber) -> Result<(), Error> {
        self.inner.register(subscriber).await
    }

    fn unregister(&self, subscriber: &WeakSubscriber) {
        self.inner.unregister(subscriber);
    }

    async fn publish_clear(&self, cache_name: &str, publisher_id: &ClientId) -> Result<(), Error> {
        self.inner.publish_clear(cache_name, publisher_id).await
    }
}
