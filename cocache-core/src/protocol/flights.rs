//! Misses on one key in one instance share a flight.

use std::{collections::hash_map::Entry, hash::BuildHasher, sync::Arc, time::Duration};

use cocache_api::{CacheValue, Error};
use foldhash::{HashMap, fast::RandomState};
use parking_lot::Mutex;
use tokio::{sync::SetOnce, time::Instant};

use super::{StorageKey, stamps::Stamp};

const SHARDS: usize = 16;
/// A shard gives back the memory of a large batch once it is empty.
const IDLE_CAPACITY: usize = 256;

type Shard<V> = Mutex<HashMap<StorageKey, Arc<Flight<V>>>>;

/// How a flight ended.
pub(super) enum Landing<V> {
    /// `None` is a miss by a reader that has nothing to load from.
    Answered(Option<CacheValue<V>>),
    /// The error, unless the leader kept it or panicked.
    Failed(Option<Error>),
    /// The leader left.
    Abandoned,
}

/// A reader as it asks for a seat.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    /// The same for all keys of one batch.
    pub(super) id: u64,
    /// Whether it has a source or a loader.
    pub(super) loads: bool,
}

pub(super) struct Flight<V> {
    stamp: Stamp,
    began: Instant,
    leader: Reader,
    landing: SetOnce<Landing<V>>,
}

impl<V> Flight<V> {
    pub(super) fn leader(&self) -> u64 {
        self.leader.id
    }

    pub(super) async fn landing(&self) -> &Landing<V> {
        self.landing.wait().await
    }
}

pub(super) enum Seat<V> {
    Leader(Ticket<V>),
    Waiter(Arc<Flight<V>>),
}

pub(super) struct Flights<V> {
    shards: [Arc<Shard<V>>; SHARDS],
    hasher: RandomState,
}

impl<V> Default for Flights<V> {
    fn default() -> Self {
        Self { shards: std::array::from_fn(|_| Arc::default()), hasher: RandomState::default() }
    }
}

impl<V> Flights<V> {
    /// Joins the key's flight, or leads a new one.
    ///
    /// A flight that began under an older stamp may have read the source before a write that has
    /// since returned. It goes on for those who are on it, and a new one takes its place.
    /// So it is with one that is older than `trust`, while stamps miss the writes of others.
    pub(super) fn board(
        &self,
        key: &StorageKey,
        stamp: Stamp,
        reader: Reader,
        trust: Option<Duration>,
    ) -> Seat<V> {
        #[expect(clippy::cast_possible_truncation, reason = "only the low bits pick the shard")]
        let shard = &self.shards[self.hasher.hash_one(key) as usize % SHARDS];
        let mut flights = shard.lock();
        let slot = flights.entry(Arc::clone(key));
        if let Entry::Occupied(current) = &slot {
            let flight = current.get();
            let fresh =
                flight.stamp >= stamp && trust.is_none_or(|trust| flight.began.elapsed() < trust);
            if fresh && (flight.leader.loads || !reader.loads) {
                return Seat::Waiter(Arc::clone(flight));
            }
        }
        let flight = Arc::new(Flight {
            stamp,
            began: Instant::now(),
            leader: reader,
            landing: SetOnce::new(),
        });
        slot.insert_entry(Arc::clone(&flight));
        Seat::Leader(Ticket {
            shard: Arc::clone(shard),
            key: Arc::clone(key),
            flight,
            landing: None,
        })
    }
}

/// The duty to land a flight. Dropping it lands the flight too, so no waiter is ever stranded.
pub(super) struct Ticket<V> {
    shard: Arc<Shard<V>>,
    key: StorageKey,
    flight: Arc<Flight<V>>,
    landing: Option<Landing<V>>,
}

impl<V> Ticket<V> {
    pub(super) fn land(mut self, landing: Landing<V>) {
        self.landing = Some(landing);
    }
}

impl<V> Drop for Ticket<V> {
    fn drop(&mut self) {
        // Removed first, so that a waiter who boards again does not meet the same flight.
        let mut flights = self.shard.lock();
        if flights.get(&self.key).is_some_and(|current| Arc::ptr_eq(current, &self.flight)) {
            flights.remove(&self.key);
        }
        if flights.is_empty() {
            flights.shrink_to(IDLE_CAPACITY);
        }
        drop(flights);

        let unplanned =
            || if std::thread::panicking() { Landing::Failed(None) } else { Landing::Abandoned };
        let _ = self.flight.landing.set(self.landing.take().unwrap_or_else(unplanned));
    }
}
