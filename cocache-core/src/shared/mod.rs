//! The shared tier behind its guards: chunks, a timeout for each, and a circuit breaker.

mod breaker;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{
    BoxFuture, Capabilities, Claim, DistributedCache, Error, ErrorKind, Lookup, Partition,
    StoreWrite, Token,
};
use futures_util::future::join_all;
use tokio::time::timeout;

use self::breaker::Breaker;
use crate::{clock::Backoff, key::StorageKey, observe::Monitor};

/// How many requests run side by side on a store that has no batches.
const UNBATCHED_REQUESTS: usize = 8;

/// One of the store's `_many` methods, with its other arguments as `A`.
type Call<V, I, A, T> =
    for<'a> fn(&'a dyn DistributedCache<V>, &'a [I], A) -> BoxFuture<'a, Vec<Result<T, Error>>>;

trait Keyed: Clone {
    fn key(&self) -> &StorageKey;
}

impl Keyed for StorageKey {
    fn key(&self) -> &StorageKey {
        self
    }
}

impl<V> Keyed for (StorageKey, StoreWrite<V>) {
    fn key(&self) -> &StorageKey {
        &self.0
    }
}

/// Whether the fault lies with the value, so that no retry could store it.
pub(crate) fn is_uncacheable(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::Unencodable)
}

/// Whether other keys are likely to fail too. A full or read-only server still serves hits.
fn is_outage(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Denied | ErrorKind::Closed
    )
}

pub(crate) struct SharedTier<V> {
    store: Arc<dyn DistributedCache<V>>,
    capabilities: Capabilities,
    timeout: Duration,
    breaker: Breaker,
    monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> SharedTier<V> {
    pub(crate) fn new(
        store: Arc<dyn DistributedCache<V>>,
        timeout: Duration,
        monitor: Arc<Monitor>,
    ) -> Self {
        Self {
            capabilities: store.capabilities(),
            store,
            timeout,
            breaker: Breaker::default(),
            monitor,
        }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub(crate) fn is_impaired(&self) -> bool {
        self.breaker.any_open()
    }

    pub(crate) fn reaches(&self, key: &str) -> bool {
        !self.is_impaired() || self.breaker.check(self.store.partition(key)).is_ok()
    }

    pub(crate) async fn get(&self, keys: &[StorageKey]) -> Vec<Lookup<V>> {
        self.send(keys, (), |store, keys, ()| store.get_many(keys)).await
    }

    pub(crate) async fn lease(
        &self,
        keys: &[StorageKey],
        token: Token,
        ttl: Duration,
    ) -> Vec<Result<Claim<V>, Error>> {
        self.send(keys, (token, ttl), |store, keys, (token, ttl)| {
            store.lease_many(keys, token, ttl)
        })
        .await
    }

    pub(crate) async fn write(
        &self,
        writes: &[(StorageKey, StoreWrite<V>)],
    ) -> Vec<Result<bool, Error>> {
        self.send(writes, (), |store, writes, ()| store.write_many(writes)).await
    }

    pub(crate) async fn clear(&self, prefix: &str) -> Result<(), Error> {
        if self.is_impaired() {
            return Err(self
                .monitor
                .named(Error::unavailable("a part of the store is out of reach")));
        }
        let mut cursor = None;
        loop {
            let step = timeout(self.timeout, self.store.clear(prefix, cursor)).await;
            cursor = step
                .unwrap_or_else(|_| Err(self.timed_out()))
                .map_err(|error| self.monitor.store_failed(error))?;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// Lets the next request through, whatever became of the last.
    pub(crate) fn close_circuits(&self) {
        for (partition, _) in self.breaker.probes() {
            self.breaker.close(partition);
        }
    }

    pub(crate) async fn close(&self) {
        if timeout(self.timeout, self.store.close()).await.is_err() {
            self.monitor.store_failed(self.timed_out());
        }
    }

    pub(crate) async fn probe_forever(&self) {
        loop {
            self.breaker.tripped().await;
            let mut backoff = Backoff::for_outage();
            while self.is_impaired() {
                join_all(
                    self.breaker
                        .probes()
                        .into_iter()
                        .map(|(partition, key)| self.probe(partition, key)),
                )
                .await;
                if self.is_impaired() {
                    backoff.pause().await;
                }
            }
        }
    }

    /// With a harmless request that carries no value. To read the key again would keep the circuit
    /// open for good if it was the size of its value that took too long.
    async fn probe(&self, partition: Partition, key: StorageKey) {
        let request = if self.capabilities.leases() {
            self.store.release(&key, Token(0))
        } else {
            self.store.evict(&key)
        };
        match timeout(self.timeout, request).await.unwrap_or_else(|_| Err(self.timed_out())) {
            Err(error) if is_outage(&error) => {
                self.breaker.trip(partition, key, self.monitor.store_failed(error));
            }
            _ => {
                self.breaker.close(partition);
                self.monitor.recovered("the shared tier");
            }
        }
    }

    /// One result for each item, in the same order.
    async fn send<I: Keyed, A: Copy, T>(
        &self,
        items: &[I],
        args: A,
        call: Call<V, I, A, T>,
    ) -> Vec<Result<T, Error>> {
        match items {
            [] => Vec::new(),
            [item] => self.send_chunk(self.store.partition(item.key()), items, args, call).await,
            _ => Box::pin(self.send_in_chunks(items, args, call)).await,
        }
    }

    async fn send_in_chunks<I: Keyed, A: Copy, T>(
        &self,
        items: &[I],
        args: A,
        call: Call<V, I, A, T>,
    ) -> Vec<Result<T, Error>> {
        let mut partitions = BTreeMap::<Partition, Vec<usize>>::new();
        for (position, item) in items.iter().enumerate() {
            partitions.entry(self.store.partition(item.key())).or_default().push(position);
        }
        let size = self.capabilities.batch_size();
        let lanes = if size == 1 { UNBATCHED_REQUESTS } else { 1 };
        let mut runs = Vec::new();
        for (partition, positions) in &partitions {
            for lane in positions.chunks(positions.len().div_ceil(lanes)) {
                runs.push(async move {
                    let mut results = Vec::with_capacity(lane.len());
                    for positions in lane.chunks(size) {
                        let chunk: Vec<I> =
                            positions.iter().map(|&position| items[position].clone()).collect();
                        let answers = self.send_chunk(*partition, &chunk, args, call).await;
                        results.extend(positions.iter().copied().zip(answers));
                    }
                    results
                });
            }
        }
        let mut results: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn send_chunk<I: Keyed, A, T>(
        &self,
        partition: Partition,
        items: &[I],
        args: A,
        call: Call<V, I, A, T>,
    ) -> Vec<Result<T, Error>> {
        let all = |error: Error| items.iter().map(|_| Err(error.clone())).collect();
        if let Err(cause) = self.breaker.check(partition) {
            return all(cause);
        }
        let mut results = match timeout(self.timeout, call(&*self.store, items, args)).await {
            Ok(results) if results.len() == items.len() => results,
            Ok(results) => all(Error::unavailable(format!(
                "the store gave {} answers for {} keys",
                results.len(),
                items.len()
            ))),
            Err(_) => all(self.timed_out()),
        };
        for (item, result) in items.iter().zip(&mut results) {
            if let Err(error) = result {
                *error = self.note(partition, item.key(), error.clone());
            }
        }
        results
    }

    fn note(&self, partition: Partition, key: &StorageKey, error: Error) -> Error {
        if error.kind() == ErrorKind::Undecodable {
            return self.monitor.undecodable(error);
        }
        if is_uncacheable(&error) {
            return self.monitor.uncacheable(error);
        }
        let error = self.monitor.store_failed(error);
        if is_outage(&error) {
            self.breaker.trip(partition, Arc::clone(key), error.clone());
        }
        error
    }

    fn timed_out(&self) -> Error {
        Error::new(
            ErrorKind::Timeout,
            format!("the store took longer than `store_timeout` ({:?})", self.timeout),
        )
    }
}
