//! Concurrent misses on one key in one instance share a flight: one of them leads and fetches the
//! entry, and the others wait for its outcome.

use std::{
    collections::hash_map::Entry,
    hash::BuildHasher,
    sync::{Arc, OnceLock},
    time::Duration,
};

use cocache_api::Error;
use foldhash::{HashMap, fast::RandomState};
use tokio::{sync::SetOnce, time::Instant};

use super::caller::Caller;
use crate::{
    key::{PerKey, StorageKey},
    local::{Found, Stamp},
    sync::Mutex,
};

const SHARDS: usize = 16;
/// A shard gives back the memory of a large batch once it is empty.
const IDLE_CAPACITY: usize = 256;

type Shard<V> = Mutex<HashMap<StorageKey, Arc<Flight<V>>>>;

/// How a flight ended.
pub(super) enum Outcome<V> {
    /// `None` is a miss by a caller that has nothing to load from.
    Answered(Option<Found<V>>),
    /// The store has failed, and a caller that has nothing to load from takes that for a miss.
    Guessed,
    /// The error, unless the leader kept it or panicked.
    Failed(Option<Arc<FailedLoad>>),
    /// The leader left.
    Abandoned,
}

/// The error of one call of the source, which may be due to any of its keys.
pub(super) struct FailedLoad {
    pub(super) error: Error,
    pub(super) keys: PerKey<StorageKey>,
    /// Whether that call has read other caches, so that its error may be due to an entry that is outdated by now.
    pub(super) is_derived: bool,
}

pub(super) struct Flight<V> {
    stamp: Stamp,
    began: Instant,
    leader: Caller,
    outcome: SetOnce<Outcome<V>>,
    /// Until when it can be joined, if it has answered before its fill was acknowledged.
    open_until: OnceLock<Instant>,
}

impl<V> Flight<V> {
    pub(super) fn leader(&self) -> Caller {
        self.leader
    }

    pub(super) fn began(&self) -> Instant {
        self.began
    }

    pub(super) async fn outcome(&self) -> &Outcome<V> {
        self.outcome.wait().await
    }
}

pub(super) enum Role<V> {
    Leader(Leader<V>),
    Waiter(Arc<Flight<V>>),
    /// The flight has its answer, which is on its way into the tiers.
    Answered(Found<V>),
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
    /// since returned. It goes on for those who have joined it, and a new one takes its place.
    /// A flight older than `max_age` is not joined either: it hangs, or the bus is down and stamps
    /// do not move for other instances' writes. Nor is one whose early answer the caller refuses.
    pub(super) fn join(
        &self,
        key: &StorageKey,
        stamp: Stamp,
        caller: Caller,
        max_age: Duration,
        admits: impl FnOnce(&Found<V>) -> bool,
    ) -> Role<V> {
        #[expect(clippy::cast_possible_truncation, reason = "only the low bits pick the shard")]
        let shard = &self.shards[self.hasher.hash_one(key) as usize % SHARDS];
        let mut flights = shard.lock();
        let slot = flights.entry(Arc::clone(key));
        if let Entry::Occupied(current) = &slot {
            let flight = current.get();
            let is_current = flight.stamp >= stamp && flight.began.elapsed() < max_age;
            if is_current && (flight.leader.loads || !caller.loads) {
                match (flight.open_until.get(), flight.outcome.get()) {
                    (Some(until), _) if *until <= Instant::now() => {}
                    (Some(_), Some(Outcome::Answered(Some(entry)))) => {
                        if admits(entry) {
                            return Role::Answered(entry.clone());
                        }
                    }
                    _ => return Role::Waiter(Arc::clone(flight)),
                }
            }
        }
        let flight = Arc::new(Flight {
            stamp,
            began: Instant::now(),
            leader: caller,
            outcome: SetOnce::new(),
            open_until: OnceLock::new(),
        });
        slot.insert_entry(Arc::clone(&flight));
        Role::Leader(Leader {
            shard: Arc::clone(shard),
            key: Arc::clone(key),
            flight,
            outcome: None,
        })
    }
}

/// The duty to finish a flight. Dropping it finishes the flight too, so no waiter is stranded.
pub(super) struct Leader<V> {
    shard: Arc<Shard<V>>,
    key: StorageKey,
    flight: Arc<Flight<V>>,
    outcome: Option<Outcome<V>>,
}

impl<V> Leader<V> {
    /// Answers the waiters, and whoever joins before `until` or the flight's end.
    pub(super) fn answer_early(&self, entry: Found<V>, until: Instant) {
        self.flight.open_until.get_or_init(|| until);
        let _ = self.flight.outcome.set(Outcome::Answered(Some(entry)));
    }

    pub(super) fn finish(mut self, outcome: Outcome<V>) {
        self.outcome = Some(outcome);
    }
}

impl<V> Drop for Leader<V> {
    fn drop(&mut self) {
        // Removed first, so that a waiter who tries again does not join the same flight.
        let mut flights = self.shard.lock();
        if flights.get(&self.key).is_some_and(|current| Arc::ptr_eq(current, &self.flight)) {
            flights.remove(&self.key);
        }
        if flights.is_empty() {
            flights.shrink_to(IDLE_CAPACITY);
        }
        drop(flights);

        let unplanned =
            || if std::thread::panicking() { Outcome::Failed(None) } else { Outcome::Abandoned };
        let _ = self.flight.outcome.set(self.outcome.take().unwrap_or_else(unplanned));
    }
}
