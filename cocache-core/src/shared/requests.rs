//! How a request gets to the store: in chunks, each with a timeout, behind a circuit breaker.

use std::{collections::BTreeMap, sync::Arc};

use cocache_api::{BoxFuture, Capabilities, DistributedCache, Error, ErrorKind, Partition};
use futures_util::future::join_all;

use super::{admission::Admission, breaker::Breaker};
use crate::{key::StorageKey, observe::Monitor, timeout::RequestTimeout, usage::Usage};

/// Whether the fault lies with the value, so that no retry could store it.
pub(crate) fn is_uncacheable(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::Unencodable)
}

/// How many requests run side by side on a store that has no batches.
const UNBATCHED_REQUESTS: usize = 8;

/// One of the store's batch methods, with its other arguments as `A`.
type Call<V, I, A, T> =
    for<'a> fn(&'a dyn DistributedCache<V>, &'a [I], &'a A) -> BoxFuture<'a, Vec<Result<T, Error>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    /// It writes, and may also come back with an entry.
    Lease,
    Write,
}

/// An item of a batch.
pub(crate) trait Keyed: Clone {
    fn key(&self) -> &StorageKey;
}

impl Keyed for StorageKey {
    fn key(&self) -> &StorageKey {
        self
    }
}

impl<T: Clone> Keyed for (StorageKey, T) {
    fn key(&self) -> &StorageKey {
        &self.0
    }
}

/// Whether other keys are likely to fail too. A full or read-only server still serves hits.
pub(super) fn is_outage(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Denied | ErrorKind::Closed
    )
}

pub(super) struct Requests<V> {
    pub(super) store: Arc<dyn DistributedCache<V>>,
    /// The same store for a cache that nobody loads, if it tells the two apart.
    pub(super) lenient: Option<Arc<dyn DistributedCache<V>>>,
    pub(super) usage: Arc<Usage>,
    pub(super) capabilities: Capabilities,
    pub(super) timeout: RequestTimeout,
    pub(super) admission: Arc<Admission>,
    /// The partitions that are out of reach. Requests to them fail at once.
    pub(super) outages: Breaker,
    /// The partitions that refuse writes. They are still asked, and only count as degraded.
    pub(super) refusals: Breaker,
    pub(super) monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> Requests<V> {
    pub(super) fn store_for(&self, purpose: Purpose) -> &dyn DistributedCache<V> {
        let is_lenient = |_: &_| match purpose {
            Purpose::Read => self.usage.begin_lenient_read(),
            Purpose::Write => !self.usage.is_loaded_anywhere(),
            Purpose::Lease => false,
        };
        &**self.lenient.as_ref().filter(is_lenient).unwrap_or(&self.store)
    }

    /// One result for each item, in the same order.
    pub(super) async fn send<I: Keyed, A, T>(
        &self,
        purpose: Purpose,
        items: &[I],
        args: &A,
        call: Call<V, I, A, T>,
    ) -> Vec<Result<T, Error>> {
        match items {
            [] => Vec::new(),
            [item] => {
                self.send_chunk(purpose, self.store.partition(item.key()), items, args, call).await
            }
            _ => Box::pin(self.send_in_chunks(purpose, items, args, call)).await,
        }
    }

    async fn send_in_chunks<I: Keyed, A, T>(
        &self,
        purpose: Purpose,
        items: &[I],
        args: &A,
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
                        let answers = self.send_chunk(purpose, *partition, &chunk, args, call);
                        results.extend(positions.iter().copied().zip(answers.await));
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
        purpose: Purpose,
        partition: Partition,
        items: &[I],
        args: &A,
        call: Call<V, I, A, T>,
    ) -> Vec<Result<T, Error>> {
        let all = |error: Error| items.iter().map(|_| Err(error.clone())).collect();
        if let Err(cause) = self.outages.check(partition) {
            return all(cause);
        }
        if purpose != Purpose::Write
            && !self.admission.is_open()
            && let Err(cause) = Box::pin(self.admission.admit(partition, self.timeout.limit)).await
        {
            return all(self.monitor.named(cause));
        }
        let store = self.store_for(purpose);
        let mut results = match self.timeout.apply("store", call(store, items, args)).await {
            Ok(results) if results.len() == items.len() => results,
            Ok(results) => all(Error::unavailable(format!(
                "the store gave {} answers for {} keys",
                results.len(),
                items.len()
            ))),
            Err(timed_out) => all(timed_out),
        };
        for (item, result) in items.iter().zip(&mut results) {
            if let Err(error) = result {
                *error = self.note(purpose, partition, item.key(), error.clone());
            }
        }
        results
    }

    /// Counts and logs a failure, and opens the circuit that it calls for.
    fn note(
        &self,
        purpose: Purpose,
        partition: Partition,
        key: &StorageKey,
        error: Error,
    ) -> Error {
        if error.kind() == ErrorKind::Undecodable {
            return self.monitor.undecodable(error);
        }
        if is_uncacheable(&error) {
            return self.monitor.uncacheable(error);
        }
        let error = self.monitor.store_failed(error);
        if is_outage(&error) {
            self.outages.trip(partition, Arc::clone(key), error.clone());
        } else if matches!(purpose, Purpose::Lease | Purpose::Write)
            && error.kind() == ErrorKind::Refused
        {
            self.refusals.trip(partition, Arc::clone(key), error.clone());
        }
        error
    }
}
