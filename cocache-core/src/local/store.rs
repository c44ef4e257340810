use std::{fmt, sync::Arc};

use cocache_api::{ClientSideCache, LocalCopy};
use ecow::EcoString;
use quick_cache::{
    DefaultHashBuilder, OptionsBuilder, Weighter,
    sync::{Cache, DefaultLifecycle},
};

/// The room for copies that have been read again. With `quick_cache`'s own 97%, new keys have too
/// little time to prove themselves: that cost three points of hit ratio on a database's trace.
const PROVEN_SHARE: f64 = 0.7;

/// How many dropped keys are remembered, for each copy. Each takes as much room as a copy's slot.
const REMEMBERED_SHARE: f64 = 0.25;

type Weigh<V> = dyn Fn(&str, Option<&V>) -> u64 + Send + Sync;

/// The default local tier. It keeps what is read often in preference to what was read once.
///
/// A cache builds its own from [`local_max_size`](crate::CacheBuilder::local_max_size). Make one
/// yourself to bound it by weight.
pub struct LocalCache<V> {
    /// Keys of up to 15 bytes are held in place, which saves a hit one pointer to follow.
    copies: Cache<EcoString, LocalCopy<V>, Scale<V>>,
}

impl<V> LocalCache<V> {
    /// Holds up to `max_size` copies.
    pub fn new(max_size: usize) -> Self {
        Self::with_scale(max_size as u64, max_size, Scale(None))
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
        Self::with_scale(max_weight, expected_size, Scale(Some(Arc::new(weigher))))
    }

    /// Allocates room for `copies` now, instead of growing as it fills, if the machine has it.
    #[must_use]
    pub fn with_initial_capacity(self, copies: usize) -> Self {
        if Self::has_room_for(copies) {
            self.copies.reserve(copies);
        }
        self
    }

    /// Asks the allocator, since `quick_cache` aborts the process when it is refused.
    pub(crate) fn has_room_for(copies: usize) -> bool {
        // Twice a slot allows for the index, and for the slots of keys that are remembered.
        let mut slots = Vec::<[(EcoString, LocalCopy<V>); 2]>::new();
        let granted = slots.try_reserve_exact(copies).is_ok();
        std::hint::black_box(slots);
        granted
    }

    fn with_scale(max_weight: u64, expected_size: usize, scale: Scale<V>) -> Self {
        let options = OptionsBuilder::new()
            .weight_capacity(max_weight)
            .estimated_items_capacity(expected_size)
            .hot_allocation(PROVEN_SHARE)
            .ghost_allocation(REMEMBERED_SHARE)
            .build()
            .expect("both capacities are set");
        Self {
            copies: Cache::with_options(
                options,
                scale,
                DefaultHashBuilder::default(),
                DefaultLifecycle::default(),
            ),
        }
    }
}

impl<V: Send + Sync> ClientSideCache<V> for LocalCache<V> {
    #[inline]
    fn get(&self, key: &str) -> Option<LocalCopy<V>> {
        self.copies.get(key)
    }

    fn set(&self, key: &str, copy: LocalCopy<V>) {
        self.copies.insert(key.into(), copy);
    }

    fn evict(&self, key: &str) {
        self.copies.remove(key);
    }

    fn size(&self) -> usize {
        self.copies.len()
    }

    fn clear(&self) {
        self.copies.clear();
    }
}

impl<V> fmt::Debug for LocalCache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalCache").field("size", &self.copies.len()).finish_non_exhaustive()
    }
}

struct Scale<V>(Option<Arc<Weigh<V>>>);

impl<V> Clone for Scale<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> Weighter<EcoString, LocalCopy<V>> for Scale<V> {
    fn weight(&self, key: &EcoString, copy: &LocalCopy<V>) -> u64 {
        // A copy of weight 0 would never be evicted.
        self.0.as_ref().map_or(1, |weigh| weigh(key, copy.entry().value()).max(1))
    }
}
