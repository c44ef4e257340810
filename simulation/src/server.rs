//! The store's server, which can be replaced by one that has less.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{Marker, ServerState, StoreWrite, Token};
use cocache_core::{Clock, MemoryStore};

use crate::{
    history::journal::UpdateId,
    units::{Key, Millis, Moment, Row},
};

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn is_receipt(marker_name: &str) -> bool {
    marker_name.starts_with("receipt:")
}

pub struct Server {
    pub store: MemoryStore<Row>,
    /// Counts the servers of this run.
    pub number: usize,
    pub tag_store: MemoryStore<String>,
    /// The keys of tags that hold a token, as far as requests have shown.
    pub tokens: BTreeMap<Arc<str>, Token>,
    pub markers: BTreeMap<String, Marker>,
    pub last_evictions: BTreeMap<Key, Moment>,
    pub started_at: SystemTime,
    /// Oldest first, and of every server so far.
    pub snapshots: Vec<Snapshot>,
}

/// Fences are left out, as if they had expired.
#[derive(Clone)]
pub struct Snapshot {
    pub taken: Millis,
    pub entries: Vec<(String, StoreWrite<Row>)>,
    pub tokens: BTreeMap<Arc<str>, Token>,
    pub leases: Vec<(String, Token)>,
    pub markers: BTreeMap<String, Marker>,
    pub last_evictions: BTreeMap<Key, Moment>,
}

impl Server {
    pub fn new(clock: Clock) -> Self {
        Self {
            store: MemoryStore::new().with_clock(clock),
            number: 0,
            tag_store: MemoryStore::new().with_clock(clock),
            tokens: BTreeMap::new(),
            markers: BTreeMap::new(),
            last_evictions: BTreeMap::new(),
            started_at: clock.now() - MINUTE,
            snapshots: Vec::new(),
        }
    }

    pub fn run_id(&self) -> String {
        format!("server-{}", self.number)
    }

    pub fn state(&self, name: &str, now: SystemTime) -> ServerState {
        let mut state = ServerState::new(self.run_id(), self.started_at, now);
        state.marker = self.markers.get(name).cloned();
        state
    }
}

/// What the instances of one run share.
pub struct JournalStores {
    pub updates: MemoryStore<(Key, Vec<UpdateId>)>,
    pub increments: MemoryStore<(Key, i64)>,
}

impl JournalStores {
    pub fn new(clock: Clock) -> Self {
        Self {
            updates: MemoryStore::new().with_clock(clock),
            increments: MemoryStore::new().with_clock(clock),
        }
    }
}
