use std::time::Duration;

use cocache_api::{Appended, CounterStart, CounterState, Position};
use futures_util::future::join_all;

use super::{Rig, Stream, acknowledge, append, contents, update};
use crate::harness::{AWKWARD, BRIEF, HOUR};

async fn add(stream: &Stream, key: &str, amount: i64) -> Appended {
    append(stream, [update("an increment").adding(key.into(), amount)]).await.remove(0)
}

async fn state(r: &Rig, key: &str) -> CounterState {
    r.peer.counter(key.into()).await.expect("counter")
}

async fn generation(r: &Rig, key: &str) -> u64 {
    let CounterState::Cold(generation) = state(r, key).await else { panic!("{key:?} is not cold") };
    generation
}

async fn start(
    r: &Rig,
    key: &str,
    mut total: i64,
    mut position: Position,
    ttl: Duration,
) -> CounterState {
    let generation = generation(r, key).await;
    loop {
        match r
            .stream
            .start_counter(key.into(), CounterStart::new(generation, total, position, ttl))
            .await
        {
            Ok(CounterState::Partial(sum, reached)) => (total, position) = (sum, reached),
            other => return other.expect("start_counter"),
        }
    }
}

/// Appends the increments of a counter that then expires.
async fn add_and_expire(r: &Rig, key: &str, amounts: &[i64]) {
    let entries =
        || amounts.iter().map(|amount| update("an increment").adding(key.into(), *amount));
    // On a slow machine it may expire first, and all of the entries are then turned away together.
    while matches!(append(&r.stream, entries()).await[0], Appended::Cold) {
        start(r, key, 0, Position::START, BRIEF).await;
    }
    r.patience
        .until("it expires", async || matches!(state(r, key).await, CounterState::Cold(_)))
        .await;
}

pub(super) async fn a_cold_counter_takes_no_increment(r: &Rig) {
    for (key, total) in AWKWARD.into_iter().zip(0..) {
        assert!(matches!(add(&r.stream, key, 1).await, Appended::Cold), "{key:?}");
        assert_eq!(start(r, key, total, Position::START, HOUR).await, CounterState::Total(total));
    }
    assert_eq!(contents(&r.peer).await.1, [""; 0]);
}

pub(super) async fn racing_increments_each_get_a_total_of_their_own(r: &Rig) {
    let stale_start = CounterStart::new(generation(r, "k").await, 0, Position::START, HOUR);
    start(r, "k", 1000, Position::START, HOUR).await;
    let answers = join_all((0..50).map(|n| add([&r.stream, &r.peer][n % 2], "k", 1))).await;
    let total =
        |answer| if let Appended::Counted(total) = answer { total } else { panic!("{answer:?}") };
    let mut totals: Vec<_> = answers.into_iter().map(total).collect();
    totals.sort_unstable();
    assert_eq!(totals, (1001..=1050).collect::<Vec<_>>());
    assert_eq!(
        r.peer.start_counter("k".into(), stale_start).await.expect("start_counter"),
        CounterState::Total(1050)
    );
    assert_eq!(contents(&r.peer).await.0.len(), 50);
}

pub(super) async fn a_start_adds_just_the_later_increments_of_its_key(r: &Rig) {
    // Past 2^53, where a store that counts in floating point goes wrong.
    const LARGE: i64 = (1 << 60) + 1;
    add_and_expire(r, "k", &[vec![5, LARGE], vec![-1; 2500]].concat()).await;
    start(r, "other", 0, Position::START, HOUR).await;
    add(&r.stream, "other", 7).await;
    let first = contents(&r.peer).await.0[0];
    assert_eq!(start(r, "k", 100, first, HOUR).await, CounterState::Total(100 + LARGE - 2500));
    assert_eq!(state(r, "k").await, CounterState::Total(100 + LARGE - 2500));
}

pub(super) async fn a_start_is_refused_once_its_entries_are_trimmed(r: &Rig) {
    add_and_expire(r, "k", &[1, 10, 100]).await;
    let positions = contents(&r.peer).await.0;
    acknowledge(&r.peer, positions[1]).await;
    assert_eq!(start(r, "k", 1, positions[0], HOUR).await, CounterState::Trimmed(positions[1]));
    assert_eq!(start(r, "k", 11, positions[1], HOUR).await, CounterState::Total(111));
}

pub(super) async fn totals_are_exact_where_floating_point_is_not(r: &Rig) {
    for (key, step) in [("up", 1), ("down", -1)] {
        let first = step * ((1 << 53) - 2);
        start(r, key, first, Position::START, HOUR).await;
        for total in (1..=5).map(|steps| first + steps * step) {
            let added = add(&r.stream, key, step).await;
            assert!(matches!(added, Appended::Counted(sum) if sum == total), "{added:?}");
        }
    }
}

pub(super) async fn overflow_changes_nothing(r: &Rig) {
    for (key, total, amount) in [("up", i64::MAX - 1, 1), ("down", i64::MIN + 1, -1)] {
        start(r, key, total, Position::START, HOUR).await;
        assert!(
            matches!(add(&r.stream, key, amount).await, Appended::Counted(sum) if sum == total + amount)
        );
        assert!(matches!(add(&r.stream, key, amount).await, Appended::Overflow));
        assert_eq!(state(r, key).await, CounterState::Total(total + amount));
    }
    assert_eq!(contents(&r.peer).await.0.len(), 2);
}

pub(super) async fn dead_letters_and_replays_make_counters_cold(r: &Rig) {
    let earlier = generation(r, "k").await;
    start(r, "k", 0, Position::START, HOUR).await;
    add(&r.stream, "k", 5).await;
    let dead = contents(&r.peer).await.0[0];
    acknowledge(&r.peer, dead.skipping()).await;
    let outdated = r
        .stream
        .start_counter("k".into(), CounterStart::new(earlier, 0, dead.skipping(), HOUR))
        .await;
    assert!(matches!(outdated, Ok(CounterState::Cold(_))), "{outdated:?}");
    assert_eq!(start(r, "k", 0, dead.skipping(), HOUR).await, CounterState::Total(0));
    assert!(r.peer.replay(dead).await.expect("replay"));
    assert_eq!(start(r, "k", 0, dead.skipping(), HOUR).await, CounterState::Total(5));
}
