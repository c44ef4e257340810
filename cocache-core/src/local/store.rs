//! The default store for local copies.

use std::{
    fmt,
    hash::{Hash, Hasher},
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::available_parallelism,
};

use cocache_api::{ClientSideCache, Deadline, LocalCopy};
use ecow::EcoString;
use quick_cache::{
    DefaultHashBuilder, Equivalent, Lifecycle, OptionsBuilder, Weighter, sync::Cache,
};

use crate::key::KeyRef;

/// The room for copies that have been read again. With `quick_cache`'s own 97%, new keys have too
/// little time to prove themselves: that cost three points of hit ratio on a database's trace.
const PROVEN_SHARE: f64 = 0.7;

/// How many dropped keys are remembered, for each copy. Each takes as much room as a copy's slot.
const REMEMBERED_SHARE: f64 = 0.25;

const SHARDS_PER_CORE: usize = 4;
/// A copy has to fit into its shard, so a bound in bytes is not split into smaller parts than this.
const SMALLEST_SHARD: u64 = 4 << 20;

type Weigh<V> = dyn Fn(&str, Option<&V>) -> u64 + Send + Sync;

/// The default local tier. It keeps what is read often in preference to what was read once.
///
/// A cache builds its own from [`local_max_size`](crate::CacheBuilder::local_max_size) and
/// [`local_max_bytes`](crate::CacheBuilder::local_max_bytes). Make one yourself to bound it by a
/// weight of your own.
pub struct LocalCache<V> {
    copies: Cache<Key, Slot<V>, Scale, DefaultHashBuilder, Total>,
    weigh: Option<Box<Weigh<V>>>,
    total: Total,
}

impl<V> LocalCache<V> {
    /// Holds up to `max_size` copies.
    pub fn new(max_size: usize) -> Self {
        Self::with_scale(max_size as u64, max_size, usize::MAX, Scale { least: 1 }, None)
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
        let scale = Scale { least: 1 };
        Self::with_scale(max_weight, expected_size, usize::MAX, scale, Some(Box::new(weigher)))
    }

    /// Holds up to `max_size` copies, and up to `max_bytes` by `size_of` a value and its key's length.
    ///
    /// One weight serves both bounds: a copy counts as no smaller than its even share of the bytes.
    pub(crate) fn bounded(
        max_size: usize,
        max_bytes: u64,
        size_of: impl Fn(&V) -> usize + Send + Sync + 'static,
    ) -> Self {
        let scale = Scale { least: (max_bytes / max_size as u64).max(1) };
        let max_weight = max_bytes.min(scale.least.saturating_mul(max_size as u64));
        let shards = usize::try_from(max_bytes / SMALLEST_SHARD).unwrap_or(usize::MAX);
        let weigh =
            move |key: &str, value: Option<&V>| (key.len() + value.map_or(0, &size_of)) as u64;
        Self::with_scale(max_weight, max_size, shards, scale, Some(Box::new(weigh)))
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
        let mut slots = Vec::<[(Key, Slot<V>); 2]>::new();
        let granted = slots.try_reserve_exact(copies).is_ok();
        std::hint::black_box(slots);
        granted
    }

    fn with_scale(
        max_weight: u64,
        expected_size: usize,
        most_shards: usize,
        scale: Scale,
        weigh: Option<Box<Weigh<V>>>,
    ) -> Self {
        let shards = available_parallelism().map_or(1, NonZero::get) * SHARDS_PER_CORE;
        let options = OptionsBuilder::new()
            .shards(shards.min(most_shards).max(1))
            .weight_capacity(max_weight)
            .estimated_items_capacity(expected_size)
            .hot_allocation(PROVEN_SHARE)
            .ghost_allocation(REMEMBERED_SHARE)
            .build()
            .expect("both capacities are set");
        let total = Total::default();
        let copies =
            Cache::with_options(options, scale, DefaultHashBuilder::default(), total.clone());
        Self { copies, weigh, total }
    }

    /// Gives the key's copy to `read`. Each kind of key calls it in a branch of its own, because to join
    /// the two first would copy the slot through memory, which takes a third of a hit.
    #[expect(clippy::inline_always, reason = "handing a copy back through memory slows a hit")]
    #[inline(always)]
    pub(super) fn read<R>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(LocalCopy<V>) -> Option<R>,
    ) -> Option<R> {
        match key {
            KeyRef::Number(number) => read(self.copies.get(&Number(number))?.copy),
            KeyRef::Text(text) => read(self.copies.get(&Text(text))?.copy),
        }
    }

    /// The sum of what the copies weigh.
    pub(super) fn weight(&self) -> u64 {
        self.total.0.load(Relaxed)
    }

    fn remove_if(&self, is_unwanted: impl Fn(&LocalCopy<V>) -> bool) {
        self.copies.retain(|_, slot| {
            let is_unwanted = is_unwanted(&slot.copy);
            if is_unwanted {
                self.total.subtract(slot);
            }
            !is_unwanted
        });
    }
}

impl<V: Send + Sync> ClientSideCache<V> for LocalCache<V> {
    #[inline]
    fn get(&self, key: &str) -> Option<LocalCopy<V>> {
        self.read(KeyRef::of_text(key), Some)
    }

    fn set(&self, key: &str, copy: LocalCopy<V>) {
        let weight = self.weigh.as_ref().map_or(0, |weigh| weigh(key, copy.entry().value()));
        self.total.0.fetch_add(weight, Relaxed);
        let key = match KeyRef::of_text(key) {
            KeyRef::Number(number) => Key::Number(number),
            KeyRef::Text(text) => Key::Text(text.into()),
        };
        self.copies.insert(key, Slot { copy, weight });
    }

    fn evict(&self, key: &str) {
        let removed = match KeyRef::of_text(key) {
            KeyRef::Number(number) => self.copies.remove(&Number(number)),
            KeyRef::Text(text) => self.copies.remove(&Text(text)),
        };
        removed.inspect(|(_, slot)| self.total.subtract(slot));
    }

    fn size(&self) -> usize {
        self.copies.len()
    }

    fn clear(&self) {
        self.remove_if(|_| true);
    }

    fn evict_expired(&self, deadline: Deadline) {
        self.remove_if(|copy| copy.deadline() < deadline);
    }
}

impl<V> fmt::Debug for LocalCache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalCache").field("size", &self.copies.len()).finish_non_exhaustive()
    }
}

/// An owned [`KeyRef`]. Text of up to 15 bytes is held in place, which saves a hit a pointer to follow.
#[derive(PartialEq, Eq)]
enum Key {
    Number(u64),
    Text(EcoString),
}

/// Each kind of key is looked up by a type of its own, so that each has a search without branches.
#[derive(Hash)]
struct Number(u64);
#[derive(Hash)]
struct Text<'a>(&'a str);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Number(number) => Number(*number).hash(hasher),
            Self::Text(text) => Text(text).hash(hasher),
        }
    }
}

impl Equivalent<Key> for Number {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Number(number) if *number == self.0)
    }
}

impl Equivalent<Key> for Text<'_> {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Text(text) if **text == *self.0)
    }
}

struct Slot<V> {
    copy: LocalCopy<V>,
    weight: u64,
}

impl<V> Clone for Slot<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self { copy: self.copy.clone(), weight: self.weight }
    }
}

#[derive(Clone)]
struct Scale {
    /// Never zero, since `quick_cache` does not evict what weighs nothing.
    least: u64,
}

impl<V> Weighter<Key, Slot<V>> for Scale {
    fn weight(&self, _: &Key, slot: &Slot<V>) -> u64 {
        slot.weight.max(self.least)
    }
}

/// The sum of the slots' own weights.
#[derive(Clone, Default)]
struct Total(Arc<AtomicU64>);

impl Total {
    fn subtract<V>(&self, slot: &Slot<V>) {
        self.0.fetch_sub(slot.weight, Relaxed);
    }
}

impl<V> Lifecycle<Key, Slot<V>> for Total {
    /// The first slots that a call has pushed out, which are dropped once its lock is released.
    type RequestState = [Option<Slot<V>>; 2];

    fn on_evict(&self, state: &mut Self::RequestState, _: Key, slot: Slot<V>) {
        self.subtract(&slot);
        if let Some(free) = state.iter_mut().find(|held| held.is_none()) {
            *free = Some(slot);
        }
    }
}
