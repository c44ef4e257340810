//! The data that every contender caches.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub const KEYS: usize = 5000;
const JSON_BYTES: usize = 250;

/// Every id once, in no order.
pub static IDS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let mut ids = (0..KEYS).collect::<Vec<_>>();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
});

#[derive(Clone, Serialize, Deserialize)]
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

/// A database in which all items have one version.
#[derive(Clone, Default)]
pub struct Source(Arc<State>);

#[derive(Default)]
struct State {
    version: AtomicU64,
    loads: AtomicU64,
    latency: Duration,
}

impl Source {
    /// One that takes `latency` to return what it has read.
    pub fn slow(latency: Duration) -> Self {
        Self(Arc::new(State { latency, ..State::default() }))
    }

    /// Returns the new version.
    pub fn write(&self) -> u64 {
        self.0.version.fetch_add(1, SeqCst) + 1
    }

    pub fn loads(&self) -> u64 {
        self.0.loads.load(SeqCst)
    }

    pub async fn load(&self, id: usize) -> Item {
        let item = Item::new(id, self.0.version.load(SeqCst));
        self.0.loads.fetch_add(1, SeqCst);
        if !self.0.latency.is_zero() {
            tokio::time::sleep(self.0.latency).await;
        }
        item
    }
}
