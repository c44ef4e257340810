//! The data that every contender caches.

use std::{
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

const JSON_BYTES: usize = 250;
pub const USUAL_KEYS: u16 = 5000;

/// What `--keys` says.
pub static KEYS: OnceLock<usize> = OnceLock::new();

/// How many keys the cases for reads go through.
pub fn all_keys() -> usize {
    *KEYS.get_or_init(|| USUAL_KEYS.into())
}

/// Every id once, in no order.
pub static IDS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let mut ids = (0..all_keys()).collect::<Vec<_>>();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    id: usize,
    pub version: u64,
    name: String,
    price_cents: u32,
    in_stock: bool,
    description: String,
}

impl Item {
    pub fn new(id: usize, version: u64) -> Self {
        let (name, description) = (format!("item {id}"), String::new());
        let mut item = Self { id, version, name, price_cents: 1999, in_stock: true, description };
        let length = serde_json::to_vec(&item).map_or(0, |json| json.len());
        item.description = "x".repeat(JSON_BYTES - length);
        item
    }
}

/// A database. Clones are the same one.
#[derive(Clone)]
pub struct Source {
    versions: Arc<[AtomicU64]>,
    loads: Arc<AtomicU64>,
    latency: Duration,
    is_down: Arc<AtomicBool>,
    /// A query holds one permit.
    pool: Option<Arc<Semaphore>>,
    /// A query that has read its row waits for a permit.
    gate: Option<Arc<Semaphore>>,
}

impl Default for Source {
    fn default() -> Self {
        Self::with_rows(all_keys())
    }
}

impl Source {
    /// The ids below `rows`, and `rows` itself as a spare.
    pub fn with_rows(rows: usize) -> Self {
        let versions = (0..=rows).map(|_| AtomicU64::new(0)).collect();
        Self {
            versions,
            loads: Arc::default(),
            latency: Duration::ZERO,
            is_down: Arc::default(),
            pool: None,
            gate: None,
        }
    }

    /// The same rows through a client that takes `latency` to return what it has read, and counts
    /// its own loads.
    pub fn slow(&self, latency: Duration) -> Self {
        Self { latency, loads: Arc::default(), ..self.clone() }
    }

    pub fn pooled(self, connections: usize) -> Self {
        Self { pool: Some(Arc::new(Semaphore::new(connections))), ..self }
    }

    /// No load of an unwritten row returns until it is let through, or the gate is opened.
    pub fn gated(self) -> Self {
        Self { gate: Some(Arc::new(Semaphore::new(0))), ..self }
    }

    pub fn let_one_through(&self) {
        self.gate.iter().for_each(|gate| gate.add_permits(1));
    }

    pub fn open_gate(&self) {
        self.gate.iter().for_each(|gate| gate.close());
    }

    pub fn spare_id(&self) -> usize {
        self.versions.len() - 1
    }

    pub fn version(&self, id: usize) -> u64 {
        self.versions[id].load(SeqCst)
    }

    /// Returns the new version.
    pub fn write(&self, id: usize) -> u64 {
        self.versions[id].fetch_add(1, SeqCst) + 1
    }

    /// [`write`](Self::write), at the speed of a query.
    pub async fn commit(&self, id: usize) -> u64 {
        let version = self.versions[id].fetch_add(1, SeqCst) + 1;
        self.wait().await;
        version
    }

    /// Counts a load when it is asked for, even if it then waits for the pool.
    pub fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    pub async fn load(&self, id: usize) -> Item {
        self.loads.fetch_add(1, SeqCst);
        let _connection = match &self.pool {
            Some(pool) => pool.acquire().await.ok(),
            None => None,
        };
        let item = Item::new(id, self.version(id));
        if let Some(gate) = self.gate.as_ref().filter(|_| item.version == 0) {
            let _ = gate.acquire().await.map(SemaphorePermit::forget);
        }
        self.wait().await;
        item
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }

    /// [`load`](Self::load) for a case in which the source can be down.
    pub async fn try_load(&self, id: usize) -> std::io::Result<Item> {
        let item = self.load(id).await;
        if self.is_down.load(SeqCst) {
            Err(std::io::Error::other("the source is down"))
        } else {
            Ok(item)
        }
    }

    async fn wait(&self) {
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
    }
}
