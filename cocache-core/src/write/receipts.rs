//! Tells which changes a new master has, so that a failover does not destroy values that it kept.
//!
//! After a failover, an instance repeats its recent changes as evictions. That is harmless if the
//! entries can be loaded again, and a loss if not. So a cache without a source follows each change
//! with a *receipt*: a marker of its own, with the number of the latest change that the store has
//! acknowledged. A replica gets writes in their order, so one that has the receipt has those changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use cocache_api::{ClientId, Error, ErrorKind, Marker, Partition, TtlAt};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::{
    backlog::{Backlog, Eviction, Repeat},
    key::KeySpace,
    shared::SharedTier,
};

/// A receipt has to outlast the election of a new master.
const LIFE: Duration = Duration::from_secs(3600);

pub(crate) struct Receipts<V> {
    /// The marker's name, which no other instance has.
    name: String,
    shared: Arc<SharedTier<V>>,
    backlog: Arc<Backlog>,
    patience: Duration,
    servers: Mutex<BTreeMap<Partition, Arc<Server>>>,
    /// The changes from before a failover that the new master has yet to be asked about.
    unverified: Mutex<Vec<Repeat>>,
}

struct Server {
    run_id: String,
    /// Locked during a request, so that receipts arrive in order and one serves all who wait.
    sent: tokio::sync::Mutex<Sent>,
}

/// The highest numbers.
#[derive(Default)]
struct Sent {
    tried: u64,
    written: u64,
}

impl<V: Send + Sync + 'static> Receipts<V> {
    /// `patience` is how long a receipt waits for the check of a new master.
    pub(crate) fn new(
        client_id: &ClientId,
        keys: &KeySpace,
        shared: Arc<SharedTier<V>>,
        backlog: &Arc<Backlog>,
        patience: Duration,
    ) -> Self {
        let (name, backlog) =
            (format!("receipt:{client_id}:{}", keys.prefix()), Arc::clone(backlog));
        let (servers, unverified) = Default::default();
        Self { name, shared, backlog, patience, servers, unverified }
    }

    pub(super) fn all_partitions(&self) -> BTreeSet<Partition> {
        self.servers.lock().keys().copied().collect()
    }

    /// Leaves a receipt for the change `number` on each of `partitions`. Returns whether all of them
    /// that take receipts have one.
    pub(super) async fn write(&self, number: u64, partitions: BTreeSet<Partition>) -> bool {
        let writes = partitions.into_iter().map(|partition| self.write_on(partition, number));
        join_all(writes).await.into_iter().all(|is_written| is_written)
    }

    async fn write_on(&self, partition: Partition, number: u64) -> bool {
        if self.shared.admission.admit(partition, self.patience).await.is_err() {
            return false;
        }
        let Some(server) = self.servers.lock().get(&partition).cloned() else { return true };
        let mut sent = server.sent.lock().await;
        if sent.tried < number {
            let latest = self.backlog.recent.last_number();
            let time = UNIX_EPOCH + Duration::from_millis(latest);
            let marker = Marker::new(&server.run_id, time, TtlAt::from(time + LIFE));
            if self.shared.write_marker(&self.name, partition, marker).await {
                sent.written = latest;
            }
            sent.tried = latest;
        }
        sent.written >= number
    }

    /// Call it after [`verify`](Self::verify): a new receipt would vouch for changes that were lost.
    pub(super) fn note_server(&self, partition: Partition, run_id: &str) {
        let mut servers = self.servers.lock();
        if servers.get(&partition).is_none_or(|server| server.run_id != run_id) {
            let server = Server { run_id: run_id.to_owned(), sent: tokio::sync::Mutex::default() };
            servers.insert(partition, Arc::new(server));
        }
    }

    /// Keeps `repeats` for the next [`verify`](Self::verify). Readers have to wait for that.
    pub(crate) fn defer(&self, repeats: Vec<Repeat>) {
        self.unverified.lock().extend(repeats);
    }

    pub(crate) fn is_verified(&self) -> bool {
        self.unverified.lock().is_empty()
    }

    /// Queues all that is still deferred.
    pub(crate) fn give_up(&self) {
        let repeats = std::mem::take(&mut *self.unverified.lock());
        self.backlog.queue.push_all(repeats.into_iter().map(|repeat| repeat.eviction));
    }

    /// Queues the deferred changes that the servers have no receipt for. Returns the partitions that
    /// did not answer, whose changes stay deferred.
    pub(super) async fn verify(&self) -> Result<BTreeMap<Partition, Error>, Error> {
        // Counted first: what a later failover defers must not be judged by the master before it.
        let count = self.unverified.lock().len();
        let (mut receipts, mut silent) = (BTreeMap::new(), BTreeMap::new());
        if count == 0 {
            return Ok(silent);
        }
        for (partition, server) in self.shared.read_markers(&self.name).await? {
            match server {
                Err(cause) if cause.kind() != ErrorKind::Unsupported => {
                    silent.insert(partition, cause);
                }
                server => {
                    let time = server.ok().and_then(|it| it.marker).map(|marker| marker.written_at);
                    receipts
                        .insert(partition, TtlAt::from(time.unwrap_or(UNIX_EPOCH)).epoch_millis());
                }
            }
        }
        let mut unverified = self.unverified.lock();
        let count = count.min(unverified.len());
        let (mut lost, mut undecided) = (Vec::new(), Vec::new());
        for repeat in unverified.drain(..count) {
            let receipt = match &repeat.eviction {
                Eviction::Key(key) => {
                    let partition = self.shared.partition(key);
                    let receipt = receipts.get(&partition).copied().unwrap_or(0);
                    (!silent.contains_key(&partition)).then_some(receipt)
                }
                Eviction::Prefix(_) => receipts.values().min().copied().or(Some(0)),
            };
            match receipt {
                Some(receipt) if receipt >= repeat.number => {}
                Some(_) => lost.push(repeat.eviction),
                None => undecided.push(repeat),
            }
        }
        unverified.extend(undecided);
        if !lost.is_empty() {
            self.backlog.queue.push_all(lost);
            // A read or a `set` that is waiting for this check has looked at the queue too early.
            self.backlog.count_failover();
        }
        Ok(silent)
    }
}
