//! The default store for local copies.

use std::fmt;

use cocache_api::{ClientSideCache, Deadline, LocalCopy};

use super::table::{Bounds, Table};
use crate::key::KeyRef;

/// A bound in bytes is not split into smaller shards than this, since each would keep few copies.
const SMALLEST_SHARD: u64 = 4 << 20;
/// A larger bound is as good as none, and sums of weights could overflow under it.
const MOST_BYTES: u64 = 1 << 60;

/// Takes a key's text, its value, that value's size in bytes or 0 if that is not known, and the size of its lineage.
type Weigh<V> = dyn Fn(&str, Option<&V>, usize, usize) -> u64 + Send + Sync;

/// The default local tier. It keeps what is read often in preference to what was read once.
///
/// A cache builds its own from [`local_max_size`](crate::CacheBuilder::local_max_size) and
/// [`local_max_bytes`](crate::CacheBuilder::local_max_bytes). Make one yourself to bound it by a
/// weight of your own.
pub struct LocalCache<V> {
    pub(super) table: Table<V>,
    weigh: Option<Box<Weigh<V>>>,
}

impl<V> LocalCache<V> {
    /// Holds up to `max_size` copies.
    pub fn new(max_size: usize) -> Self {
        Self { table: Table::new(Bounds::new(max_size as u64, max_size)), weigh: None }
    }

    /// Holds copies up to a total of `max_weight`, which is expected to be about `expected_size`
    /// copies. `weigher` gets the key's text and the value, which is `None` for a missing entry.
    ///
    /// Every copy weighs at least 1. The weight is split evenly over a few shards for each core,
    /// and a copy that is too heavy for its shard is not kept.
    pub fn weighted(
        max_weight: u64,
        expected_size: usize,
        weigher: impl Fn(&str, Option<&V>) -> u64 + Send + Sync + 'static,
    ) -> Self {
        let table = Table::new(Bounds::new(max_weight, expected_size));
        Self { table, weigh: Some(Box::new(move |key, value, _, _| weigher(key, value))) }
    }

    /// Holds up to `max_size` copies, and up to `max_bytes` by `size_of` a value and its key's length.
    pub(crate) fn bounded(
        max_size: usize,
        max_bytes: u64,
        size_of: impl Fn(&V) -> usize + Send + Sync + 'static,
    ) -> Self {
        let max_bytes = max_bytes.min(MOST_BYTES);
        let most_shards = usize::try_from(max_bytes / SMALLEST_SHARD).unwrap_or(usize::MAX);
        let bounds = Bounds { most_shards, ..Bounds::new(max_bytes, max_size) };
        let table = Table::new(bounds.with_room_for_heavy_copies().for_at_most(max_size as u64));
        let weigh = move |key: &str, value: Option<&V>, known_size, inputs: usize| {
            let size = |value| if known_size > 0 { known_size } else { size_of(value) };
            (key.len() + value.map_or(0, size) + inputs) as u64
        };
        Self { table, weigh: Some(Box::new(weigh)) }
    }

    /// Allocates room for `copies` now, instead of growing as it fills, if the machine has it.
    #[must_use]
    pub fn with_initial_capacity(self, copies: usize) -> Self {
        if Self::has_room_for(copies) {
            self.table.reserve(copies);
        }
        self
    }

    pub(super) fn weigh(
        &self,
        key: &str,
        value: Option<&V>,
        known_size: usize,
        inputs: usize,
    ) -> u64 {
        self.weigh.as_ref().map_or(0, |weigh| weigh(key, value, known_size, inputs))
    }

    pub(crate) fn has_room_for(copies: usize) -> bool {
        Table::<V>::has_room_for(copies)
    }
}

impl<V: Send + Sync> ClientSideCache<V> for LocalCache<V> {
    #[inline]
    fn get(&self, key: &str) -> Option<LocalCopy<V>> {
        self.table.get(KeyRef::of_text(key))
    }

    fn set(&self, key: &str, copy: LocalCopy<V>) {
        let weight = self.weigh(key, copy.entry().value(), 0, 0);
        self.table.insert(KeyRef::of_text(key), copy, weight);
    }

    fn evict(&self, key: &str) {
        self.table.remove(KeyRef::of_text(key));
    }

    fn size(&self) -> usize {
        self.table.len()
    }

    fn clear(&self) {
        self.table.remove_if(|_| true);
    }

    fn evict_expired(&self, deadline: Deadline) {
        self.table.remove_if(|copy| copy.deadline() < deadline);
    }
}

impl<V> fmt::Debug for LocalCache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalCache").field("size", &self.table.len()).finish_non_exhaustive()
    }
}
