//! Which partitions of the store are not worth waiting for.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use cocache_api::{Error, Partition};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::key::StorageKey;

/// One failure opens a partition's circuit. That is cheap to be wrong about, because the first
/// probe follows at once, and no caller ever pays for a probe.
#[derive(Default)]
pub(super) struct Breaker {
    any_open: AtomicBool,
    /// For each open circuit, a key to probe it with and the latest cause.
    open: Mutex<BTreeMap<Partition, (StorageKey, Error)>>,
    tripped: Notify,
}

impl Breaker {
    pub(super) fn any_open(&self) -> bool {
        self.any_open.load(Relaxed)
    }

    pub(super) fn check(&self, partition: Partition) -> Result<(), Error> {
        if !self.any_open() {
            return Ok(());
        }
        self.open.lock().get(&partition).map_or(Ok(()), |(_, cause)| Err(cause.clone()))
    }

    pub(super) fn trip(&self, partition: Partition, key: StorageKey, cause: Error) {
        let mut open = self.open.lock();
        open.insert(partition, (key, cause));
        self.any_open.store(true, Relaxed);
        self.tripped.notify_one();
    }

    pub(super) fn close(&self, partition: Partition) {
        let mut open = self.open.lock();
        open.remove(&partition);
        self.any_open.store(!open.is_empty(), Relaxed);
    }

    pub(super) fn probes(&self) -> Vec<(Partition, StorageKey)> {
        self.open.lock().iter().map(|(partition, (key, _))| (*partition, key.clone())).collect()
    }

    pub(super) async fn tripped(&self) {
        self.tripped.notified().await;
    }
}
