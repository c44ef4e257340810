//! The fixture's store and bus, with a place for a gate around each request.

use std::{
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, CacheStore, CacheValue, Capabilities, CaughtUp, Claim,
    ClearCursor, ClientId, DigestStore, DistributedCache, Error, Lookup, MarkerStore, Partition,
    PublishingStore, Reach, Record, RecordStore, RecordWrite, Seen, StoreWrite, Stored, Tick,
    Token, WeakSubscriber,
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, task::block_in_place, time::timeout};

use super::{Gate, Store, records};

const LONGEST_FILL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Get,
    Lease,
    Fill,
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

    fn waits_at(&self, step: Step) -> bool {
        let points = [Point::Before(step), Point::After(step)];
        self.waiting.lock().iter().any(|(point, _)| points.contains(point))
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

/// On a thread of its own: a nested `block_on` would use up wake-ups that are meant for the case.
fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    let runtime = Handle::current();
    block_in_place(|| thread::scope(|scope| scope.spawn(|| runtime.block_on(work)).join()))
        .unwrap_or_else(|panic| resume_unwind(panic))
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

    fn self_timed(&self, limit: Duration) -> Option<Store> {
        let (inner, gates) = (self.inner.self_timed(limit)?, Arc::clone(&self.gates));
        Some(Arc::new(Self { inner, gates, capabilities: self.capabilities }))
    }

    fn publishing(&self) -> Option<&dyn PublishingStore<String>> {
        self.inner.publishing().map(|_| self as _)
    }

    fn markers(&self) -> Option<&dyn MarkerStore> {
        self.inner.markers()
    }

    fn records(&self) -> Option<&dyn RecordStore<String>> {
        self.inner.records().map(|_| self as _)
    }

    fn digests(&self) -> Option<&dyn DigestStore<String>> {
        self.inner.digests().filter(|_| self.capabilities.fences())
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
        let step = step_of(writes);
        let write = async {
            if step != Step::Fill {
                return self.inner.write_many(writes).await;
            }
            // A read does not wait for its fill. Blocking makes it, so that a case finds both
            // tiers filled when the read returns, unless it has put a gate here.
            let fill = timeout(LONGEST_FILL, self.inner.write_many(writes));
            block_on(fill).expect("the fill hangs")
        };
        self.gates.around(step, write).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

#[async_trait]
impl PublishingStore<String> for GatedStore {
    fn bus_address(&self) -> &str {
        self.inner.publishing().map_or("", PublishingStore::bus_address)
    }

    async fn write_and_publish(
        &self,
        writes: &[(Arc<str>, StoreWrite<String>)],
        cache_name: &str,
        publisher_id: &ClientId,
    ) -> Vec<Result<bool, Error>> {
        let write = async {
            // A case that holds the event back needs it to be a request of its own.
            if let Some(store) = self.inner.publishing()
                && !self.gates.waits_at(Step::Publish)
            {
                return store.write_and_publish(writes, cache_name, publisher_id).await;
            }
            let written = self.inner.write_many(writes).await;
            written.into_iter().map(|written| written.map(|_| false)).collect()
        };
        self.gates.around(step_of(writes), write).await
    }
}

#[async_trait]
impl RecordStore<String> for GatedStore {
    async fn get_records(
        &self,
        keys: &[Arc<str>],
        version: Option<u32>,
    ) -> Vec<Result<Stored<String>, Error>> {
        self.gates.around(Step::Get, records(&self.inner).get_records(keys, version)).await
    }

    async fn lease_records(
        &self,
        keys: &[(Arc<str>, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<String>, Error>> {
        self.gates.around(Step::Lease, records(&self.inner).lease_records(keys, token, ttl)).await
    }

    async fn write_record(
        &self,
        key: &str,
        write: RecordWrite,
        record: Record<String>,
    ) -> Result<bool, Error> {
        records(&self.inner).write_record(key, write, record).await
    }
}

fn step_of(writes: &[(Arc<str>, StoreWrite<String>)]) -> Step {
    match writes.first().map(|(_, write)| write) {
        Some(StoreWrite::Fill(..) | StoreWrite::Record(RecordWrite::Fill(_), _)) => Step::Fill,
        Some(StoreWrite::Set(_)) => Step::Set,
        Some(StoreWrite::Evict) => Step::Evict,
        Some(StoreWrite::Fence(..)) => Step::Fence,
        Some(StoreWrite::Unfence(..)) => Step::Unfence,
        _ => Step::OtherWrite,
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

    async fn catch_up(&self, cache_name: &str, since: Tick) -> Result<CaughtUp, Error> {
        self.inner.catch_up(cache_name, since).await
    }

    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn CacheEvictedEventBus>> {
        Some(Arc::new(Self {
            inner: self.inner.self_timed(limit)?,
            gates: Arc::clone(&self.gates),
        }))
    }

    fn address(&self) -> Option<&str> {
        self.inner.address()
    }

    fn reach(&self) -> Reach<'_> {
        self.inner.reach()
    }
}
