//! A bounded, concurrent map of copies.
//!
//! `quick_cache` decides what is kept. The shards and their locks are ours, because its concurrent
//! cache hands out only clones, and a hit needs no more than one part of a copy.

use std::{
    cell::RefCell,
    hash::{BuildHasher, Hash, Hasher},
    num::NonZero,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    thread::available_parallelism,
};

use cocache_api::LocalCopy;
use ecow::EcoString;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use quick_cache::{Equivalent, Lifecycle, OptionsBuilder, Weighter, unsync::Cache};

use super::stripes::SlotStripes;
use crate::{key::KeyRef, observe::GOLDEN_RATIO};

/// The room for copies that have been read again. With `quick_cache`'s own 97%, new keys have too
/// little time to prove themselves: that cost three points of hit ratio on a database's trace.
const PROVEN_SHARE: f64 = 0.7;

/// How many dropped keys are remembered, for each copy. Each takes as much room as a copy's slot.
const REMEMBERED_SHARE: f64 = 0.25;

/// `quick_cache` rounds that number down at each change of capacity, so a shard is made anew now and then.
const TIGHTENINGS_PER_RENEWAL: u64 = 32;

const SHARDS_PER_CORE: usize = 4;
/// A smaller shard would choose badly what to keep.
const LEAST_COPIES_PER_SHARD: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) max_weight: u64,
    /// What a lighter copy counts as. Never zero, since what weighs nothing is never pushed out.
    pub(super) least_weight: u64,
    pub(super) expected_size: usize,
    pub(super) most_shards: usize,
    /// The room, beside `max_weight`, for copies that are too heavy for their own shard.
    pub(super) spare_weight: u64,
}

impl Bounds {
    pub(super) fn new(max_weight: u64, expected_size: usize) -> Self {
        Self {
            max_weight,
            least_weight: 1,
            expected_size,
            most_shards: usize::MAX,
            spare_weight: 0,
        }
    }

    /// With many shards, each is too small for a large value. So 3/16 of the weight are set aside for
    /// those: of 128 MiB, that takes the 16 MiB which Redis is given by default.
    pub(super) fn with_room_for_heavy_copies(self) -> Self {
        let spare_weight = self.max_weight / 16 * 3;
        if self.max_weight / self.shards() as u64 >= spare_weight {
            return self;
        }
        Self { max_weight: self.max_weight - spare_weight, spare_weight, ..self }
    }

    /// One weight serves both bounds: a copy counts as no lighter than its even share.
    pub(super) fn for_at_most(self, copies: u64) -> Self {
        let least_weight = (self.max_weight / copies).max(1);
        let max_weight = self.max_weight.min(least_weight.saturating_mul(copies));
        Self { max_weight, least_weight, ..self }
    }

    /// The weight that each shard holds, and how many copies it expects.
    fn of_shard(self) -> (u64, usize) {
        let count = self.shards();
        (self.max_weight.div_ceil(count as u64), self.expected_size.div_ceil(count))
    }

    fn of_spare(self) -> (u64, usize) {
        (self.spare_weight, LEAST_COPIES_PER_SHARD)
    }

    /// A power of two.
    fn shards(self) -> usize {
        let for_cores = available_parallelism().map_or(1, NonZero::get) * SHARDS_PER_CORE;
        let most = self.most_shards.min(self.expected_size / LEAST_COPIES_PER_SHARD);
        1 << for_cores.next_power_of_two().min(most).max(1).ilog2()
    }
}

pub(super) struct Table<V> {
    shards: Box<[Shard<V>]>,
    /// Has the copies that weigh more than `heaviest`, whatever their keys.
    spare: Option<Box<Shard<V>>>,
    heaviest: u64,
    bounds: Bounds,
    /// [`Bounds::of_shard`], which is slow to find out.
    of_shard: (u64, usize),
    /// How often a budget has lowered its capacity.
    tightenings: AtomicU64,
    /// Until then, nobody needs to take the lock that all keys share.
    has_used_spare: AtomicBool,
    hasher: RandomState,
    total: Total,
}

/// Aligned so that no two locks share a cache line.
#[repr(align(128))]
struct Shard<V>(RwLock<Copies<V>>);

type Copies<V> = Cache<Key, Slot<V>, Scale, RandomState, Total>;

impl<V> Table<V> {
    pub(super) fn new(bounds: Bounds) -> Self {
        let (total, of_shard) = (Total::default(), bounds.of_shard());
        let shard = |size| Shard(RwLock::new(Self::new_copies(bounds, size, &total)));
        let shards = (0..bounds.shards()).map(|_| shard(of_shard)).collect();
        let spare = (bounds.spare_weight > 0).then(|| shard(bounds.of_spare()).into());
        let (heaviest, hasher) = (of_shard.0 / 3 * 2, RandomState::default());
        let (tightenings, has_used_spare) = Default::default();
        Self {
            shards,
            spare,
            heaviest,
            bounds,
            of_shard,
            tightenings,
            has_used_spare,
            hasher,
            total,
        }
    }

    fn new_copies(bounds: Bounds, (weight, size): (u64, usize), total: &Total) -> Copies<V> {
        // A shard takes no copy that is heavier than its room for proven ones.
        let proven_share = if bounds.expected_size == 1 { 1.0 } else { PROVEN_SHARE };
        let options = OptionsBuilder::new()
            .weight_capacity(weight)
            .estimated_items_capacity(size)
            .hot_allocation(proven_share)
            .ghost_allocation(REMEMBERED_SHARE)
            .build()
            .expect("both capacities are set");
        let (scale, hasher) = (Scale { least: bounds.least_weight }, RandomState::default());
        Cache::with_options(options, scale, hasher, total.clone())
    }

    /// Asks the allocator, since `quick_cache` aborts the process when it is refused.
    pub(super) fn has_room_for(copies: usize) -> bool {
        // Twice a slot allows for the index, and for the slots of keys that are remembered.
        let mut slots = Vec::<[(Key, Slot<V>); 2]>::new();
        let granted = slots.try_reserve_exact(copies).is_ok();
        std::hint::black_box(slots);
        granted
    }

    pub(super) fn reserve(&self, copies: usize) {
        for Shard(shard) in &self.shards {
            shard.write().reserve(copies.div_ceil(self.shards.len()));
        }
    }

    /// Lends the key's copy to `read`, under its shard's lock. It does not look in the spare shard.
    #[expect(clippy::inline_always, reason = "handing a result back through memory slows a hit")]
    #[inline(always)]
    pub(super) fn read<R>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(&LocalCopy<V>, Option<&SlotStripes>) -> Option<R>,
    ) -> Option<R> {
        // Each kind of key has a type and a search of its own, in which nothing asks for the kind.
        match key {
            KeyRef::Number(number) => {
                let shard = self.shard_of_number(number).0.read();
                let Slot { copy, stripes, .. } = shard.get(&Number(number))?;
                read(copy, Some(stripes))
            }
            KeyRef::Text(text) => {
                let text = self.hashed(text);
                let shard = self.shard(text.hash).0.read();
                let Slot { copy, stripes, .. } = shard.get(&text)?;
                read(copy, Some(stripes))
            }
        }
    }

    pub(super) fn get(&self, key: KeyRef<'_>) -> Option<LocalCopy<V>> {
        self.read(key, |copy, _| Some(copy.clone())).or_else(|| {
            let spare = self.used_spare()?.0.read();
            let slot = match key {
                KeyRef::Number(number) => spare.get(&Number(number)),
                KeyRef::Text(text) => spare.get(&self.hashed(text)),
            };
            Some(slot?.copy.clone())
        })
    }

    /// In a table with a spare shard, the changes of one key must not run side by side.
    pub(super) fn insert(&self, key: KeyRef<'_>, copy: LocalCopy<V>, weight: u64) {
        let (own, key) = match key {
            KeyRef::Number(number) => (self.shard_of_number(number), Key::Number(number)),
            KeyRef::Text(text) => {
                let hash = self.hashed(text).hash;
                (self.shard(hash), Key::Text { hash, text: text.into() })
            }
        };
        let (Shard(shard), other) = match self.spare.as_deref() {
            Some(spare) if weight > self.heaviest => {
                self.has_used_spare.store(true, SeqCst);
                (spare, Some(own))
            }
            _ => (own, self.used_spare()),
        };
        self.remove_from(other, &key);
        let stripes = SlotStripes::of(copy.validity().map_or(&[], |validity| &validity.flags));
        self.total.0.fetch_add(weight, Relaxed);
        // These are dropped once the lock has been released.
        let mut pushed_out = Default::default();
        shard.write().insert_with_lifecycle(key, Slot { copy, stripes, weight }, &mut pushed_out);
    }

    pub(super) fn remove(&self, key: KeyRef<'_>) {
        let with_spare = |own| [own].into_iter().chain(self.used_spare());
        match key {
            KeyRef::Number(number) => {
                self.remove_from(with_spare(self.shard_of_number(number)), &Number(number));
            }
            KeyRef::Text(text) => {
                let text = self.hashed(text);
                self.remove_from(with_spare(self.shard(text.hash)), &text);
            }
        }
    }

    fn remove_from<'a>(
        &'a self,
        shards: impl IntoIterator<Item = &'a Shard<V>>,
        key: &(impl Hash + Equivalent<Key>),
    ) {
        for Shard(shard) in shards {
            let removed = shard.write().remove(key);
            removed.inspect(|(_, slot)| self.total.subtract(slot));
        }
    }

    pub(super) fn remove_if(&self, is_unwanted: impl Fn(&LocalCopy<V>) -> bool) {
        for Shard(shard) in self.all_shards() {
            // These are dropped once the lock has been released.
            let removed = RefCell::new(Vec::new());
            shard.write().retain(|_, slot| {
                let is_unwanted = is_unwanted(&slot.copy);
                if is_unwanted {
                    self.total.subtract(slot);
                    removed.borrow_mut().push(slot.copy.clone());
                }
                !is_unwanted
            });
        }
    }

    /// Lowers the capacity of each shard that holds anything to less than that.
    pub(super) fn tighten(&self) {
        let is_worn =
            (self.tightenings.fetch_add(1, Relaxed) + 1).is_multiple_of(TIGHTENINGS_PER_RENEWAL);
        for (Shard(shard), size) in self.shards_with_sizes() {
            let mut shard = shard.write();
            let weight @ 1.. = shard.weight() else { continue };
            let capacity = weight - weight.div_ceil(16);
            shard.set_capacity(capacity);
            if is_worn {
                let mut renewed = Self::new_copies(self.bounds, size, &self.total);
                renewed.set_capacity(capacity);
                shard.drain().for_each(|(key, slot)| renewed.insert(key, slot));
                *shard = renewed;
            }
        }
    }

    /// Gives each shard back a part of what [`tighten`](Self::tighten) has taken.
    pub(super) fn loosen(&self) {
        for (Shard(shard), (full, _)) in self.shards_with_sizes() {
            let mut shard = shard.write();
            let capacity = shard.capacity();
            if capacity < full {
                shard.set_capacity(full.min(capacity + capacity / 8 + full.div_ceil(1024)));
            }
        }
    }

    fn shards_with_sizes(&self) -> impl Iterator<Item = (&Shard<V>, (u64, usize))> {
        let spare = self.used_spare().map(|shard| (shard, self.bounds.of_spare()));
        self.shards.iter().map(|shard| (shard, self.of_shard)).chain(spare)
    }

    fn used_spare(&self) -> Option<&Shard<V>> {
        self.spare.as_deref().filter(|_| self.has_used_spare.load(SeqCst))
    }

    fn all_shards(&self) -> impl Iterator<Item = &Shard<V>> {
        self.shards.iter().chain(self.used_spare())
    }

    pub(super) fn len(&self) -> usize {
        self.all_shards().map(|Shard(shard)| shard.read().len()).sum()
    }

    /// The sum of what the copies weigh.
    pub(super) fn weight(&self) -> u64 {
        self.total.0.load(Relaxed)
    }

    #[expect(clippy::cast_possible_truncation, reason = "any part of a hash is a hash")]
    #[inline]
    fn hashed<'k>(&self, text: &'k str) -> Text<'k> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(text.as_bytes());
        Text { hash: hasher.finish() as u32, text }
    }

    #[expect(clippy::inline_always, reason = "it is a part of the hit")]
    #[inline(always)]
    fn shard_of_number(&self, number: u64) -> &Shard<V> {
        self.shard(spread(self.hasher.hash_one(number)))
    }

    #[inline]
    fn shard(&self, hash: u32) -> &Shard<V> {
        &self.shards[hash as usize & (self.shards.len() - 1)]
    }
}

/// Under some seeds the fast hash spreads consecutive numbers unevenly, and a full shard pushes copies
/// out while others have room. One more multiplication evens that out.
#[inline]
fn spread(hash: u64) -> u32 {
    (hash.wrapping_mul(GOLDEN_RATIO) >> 32) as u32
}

/// An owned [`KeyRef`].
#[derive(PartialEq, Eq)]
enum Key {
    Number(u64),
    /// Up to 15 bytes are held in place, which saves a hit a pointer to follow.
    Text {
        hash: u32,
        text: EcoString,
    },
}

/// A text is hashed once, to pick its shard. Inside the shard, that hash stands for it.
impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(match self {
            Self::Number(number) => *number,
            Self::Text { hash, .. } => (*hash).into(),
        });
    }
}

#[derive(Hash)]
struct Number(u64);

impl Equivalent<Key> for Number {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Number(number) if *number == self.0)
    }
}

struct Text<'a> {
    hash: u32,
    text: &'a str,
}

impl Hash for Text<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash.into());
    }
}

impl Equivalent<Key> for Text<'_> {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Text { text, .. } if is_same(text.as_bytes(), self.text.as_bytes()))
    }
}

/// `==` without the call of `memcmp`, for the lengths that most keys have.
#[inline]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    fn have_same_ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    match one.len() {
        length if length != other.len() => false,
        8..16 => have_same_ends::<8>(one, other),
        16..=32 => have_same_ends::<16>(one, other),
        _ => one == other,
    }
}

struct Slot<V> {
    copy: LocalCopy<V>,
    stripes: SlotStripes,
    weight: u64,
}

struct Scale {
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
    /// The first slots that an insert has pushed out.
    type RequestState = [Option<Slot<V>>; 2];

    fn on_evict(&self, state: &mut Self::RequestState, _: Key, slot: Slot<V>) {
        self.subtract(&slot);
        if let Some(free) = state.iter_mut().find(|held| held.is_none()) {
            *free = Some(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use foldhash::fast::FixedState;

    #[test]
    fn consecutive_numbers_fill_the_shards_evenly_under_any_seed() {
        for seed in (0..200_u64).map(|seed| FixedState::default().hash_one(seed)) {
            let (hasher, mut shards) = (FixedState::with_seed(seed), [0; 8]);
            for number in 0..8000_u64 {
                shards[super::spread(hasher.hash_one(number)) as usize % 8] += 1;
            }
            assert!(shards.iter().all(|copies| *copies < 1200), "{shards:?} under {seed}");
        }
    }

    #[test]
    fn texts_that_differ_in_any_one_byte_or_in_length_are_not_the_same() {
        for text in (0..40).map(|length| vec![b'a'; length]) {
            assert!(
                super::is_same(&text, &text) && !super::is_same(&text, &[&text[..], b"a"].concat())
            );
            for at in 0..text.len() {
                let mut other = text.clone();
                other[at] = b'b';
                assert!(!super::is_same(&text, &other), "at {at} of {}", text.len());
            }
        }
    }
}
