//! Flights on real threads, in the interleavings that shuttle picks.

use cocache_api::{CacheValue, TtlAt};
use shuttle::{future::block_on, thread};
use tokio::time::Instant;

use super::{
    caller::Caller,
    flights::{Flights, Leader, Outcome, Role},
};
use crate::{
    local::{
        Found, LocalTier, Provenance,
        races::{KEY, explore, tier},
    },
    sync::Mutex,
};

/// How a leader ends its flight, with the value that it has loaded.
type Ending = fn(Leader<u8>, Found<u8>);

const FINISH: Ending = |leader, entry| leader.finish(Outcome::Answered(Some(entry)));
const ANSWER_EARLY: Ending = |leader, entry| {
    leader.answer_early(entry, Instant::now() + std::time::Duration::from_secs(3600));
};
const LEAVE: Ending = |leader, _| drop(leader);

fn read(flights: &Flights<u8>, tier: &LocalTier<u8>, source: &Mutex<u8>, end: Ending) -> u8 {
    loop {
        let caller = Caller::plain(0);
        let entry = match flights.join(
            &KEY.into(),
            tier.stamp(KEY),
            caller,
            std::time::Duration::MAX,
            |_| true,
        ) {
            Role::Leader(leader) => {
                let entry = Found::plain(
                    CacheValue::new(Some(*source.lock()), TtlAt::FOREVER),
                    Provenance::Loaded,
                );
                end(leader, entry.clone());
                entry
            }
            Role::Answered(entry) => entry,
            Role::Waiter(flight) => match block_on(flight.outcome()) {
                Outcome::Answered(Some(entry)) => entry.clone(),
                _ => continue,
            },
        };
        return *entry.entry.value().unwrap();
    }
}

/// A waiter that is stranded shows as a deadlock.
#[test]
fn a_read_after_a_write_joins_no_older_flight_and_no_waiter_is_stranded() {
    for end in [FINISH, ANSWER_EARLY, LEAVE] {
        explore(move || {
            let (flights, tier, source) = (Flights::default(), tier(), Mutex::new(1));
            thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| read(&flights, &tier, &source, end));
                }
                *source.lock() = 2;
                tier.invalidate(KEY);
                assert_eq!(read(&flights, &tier, &source, FINISH), 2);
            });
        });
    }
}
