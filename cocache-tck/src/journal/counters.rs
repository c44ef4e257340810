use std::time::Duration;

use cocache_api::{Appended, CounterState, CounterTicket, Replayed};
use futures_util::future::join_all;

use super::{Rig, Stream, acknowledge, append, contents, flushed, update};
use crate::harness::{AWKWARD, BRIEF, HOUR};

async fn add(stream: &Stream, key: &str, amount: i64) -> Appended {
    append(stream, [update("an increment").adding(key.into(), amount)]).await.remove(0)
}

async fn total(r: &Rig, key: &str) -> Option<i64> {
    match r.peer.counter(key.into(), HOUR).await.expect("counter") {
        CounterState::Total(total) => Some(total),
        _ => None,
    }
}

async fn ticket(r: &Rig, key: &str) -> CounterTicket {
    let state = r.peer.counter(key.into(), HOUR).await.expect("counter");
    let CounterState::Cold { ticket, .. } = state else { panic!("{key:?} is not cold") };
    ticket
}

async fn start(r: &Rig, key: &str, total: i64, ttl: Duration) {
    let started = r.stream.start_counter(key.into(), ticket(r, key).await, total, ttl).await;
    assert_eq!(started.expect("start_counter"), Some(total), "{key:?}");
}

/// Appends the increments of a counter that then expires.
async fn add_and_expire(r: &Rig, key: &str, amounts: &[i64]) {
    let entries =
        || amounts.iter().map(|amount| update("an increment").adding(key.into(), *amount));
    // On a slow machine it may expire first, and all of the entries are then turned away together.
    while matches!(append(&r.stream, entries()).await[0], Appended::Cold) {
        start(r, key, 0, BRIEF).await;
    }
    r.patience.until("it expires", async || total(r, key).await.is_none()).await;
}

pub(super) async fn a_cold_counter_takes_no_increment(r: &Rig) {
    for (key, total) in AWKWARD.into_iter().zip(0..) {
        assert!(matches!(add(&r.stream, key, 1).await, Appended::Cold), "{key:?}");
        start(r, key, total, HOUR).await;
    }
    assert_eq!(contents(&r.peer).await.1, [""; 0]);
}

pub(super) async fn racing_increments_each_get_a_total_of_their_own(r: &Rig) {
    let ticket = ticket(r, "k").await;
    start(r, "k", 1000, HOUR).await;
    let answers = join_all((0..50).map(|n| add([&r.stream, &r.peer][n % 2], "k", 1))).await;
    let total =
        |answer| if let Appended::Counted(total) = answer { total } else { panic!("{answer:?}") };
    let mut totals: Vec<_> = answers.into_iter().map(total).collect();
    totals.sort_unstable();
    assert_eq!(totals, (1001..=1050).collect::<Vec<_>>());
    assert_eq!(
        r.peer.start_counter("k".into(), ticket, 0, HOUR).await.expect("start_counter"),
        Some(1050)
    );
    assert_eq!(contents(&r.peer).await.0.len(), 50);
}

pub(super) async fn a_cold_counter_has_just_its_own_waiting_increments(r: &Rig) {
    // Past 2^53, where a store that counts in floating point goes wrong.
    const LARGE: i64 = (1 << 60) + 1;
    let amounts = [vec![5, LARGE], vec![-1; 2500]].concat();
    add_and_expire(r, "k", &amounts).await;
    start(r, "other", 0, HOUR).await;
    add(&r.stream, "other", 7).await;
    acknowledge(&r.peer, &[false]).await;

    let state = r.peer.counter("k".into(), HOUR).await.expect("counter");
    assert!(matches!(state, CounterState::Cold { may_have_increments: true, .. }), "{state:?}");
    let found = r.peer.increments("k".into()).await.expect("increments");
    assert_eq!(found.iter().map(|it| it.amount).collect::<Vec<_>>(), amounts[1..]);
    let first = (super::epoch(&r.peer).await, contents(&r.peer).await.0[0]);
    assert_eq!((found[0].epoch, found[0].position), first);
}

pub(super) async fn a_ticket_ends_once_its_counter_has_been_started(r: &Rig) {
    let old = ticket(r, "k").await;
    assert_eq!(ticket(r, "k").await, old, "two starts must not undo each other");
    add_and_expire(r, "k", &[1]).await;
    assert_eq!(r.stream.start_counter("k".into(), old, 0, HOUR).await.expect("a start"), None);
    start(r, "k", 1, HOUR).await;
}

pub(super) async fn totals_are_exact_where_floating_point_is_not(r: &Rig) {
    for (key, step) in [("up", 1), ("down", -1)] {
        let first = step * ((1 << 53) - 2);
        start(r, key, first, HOUR).await;
        for total in (1..=5).map(|steps| first + steps * step) {
            let added = add(&r.stream, key, step).await;
            assert!(matches!(added, Appended::Counted(sum) if sum == total), "{added:?}");
        }
    }
}

pub(super) async fn overflow_changes_nothing(r: &Rig) {
    for (key, total, amount) in [("up", i64::MAX - 1, 1), ("down", i64::MIN + 1, -1)] {
        start(r, key, total, HOUR).await;
        assert!(
            matches!(add(&r.stream, key, amount).await, Appended::Counted(sum) if sum == total + amount)
        );
        assert!(matches!(add(&r.stream, key, amount).await, Appended::Overflow));
        assert_eq!(self::total(r, key).await, Some(total + amount));
    }
    assert_eq!(contents(&r.peer).await.0.len(), 2);
}

pub(super) async fn a_dead_letter_and_its_replay_make_just_its_counter_cold(r: &Rig) {
    for key in ["k", "other"] {
        start(r, key, 0, HOUR).await;
        add(&r.stream, key, 5).await;
    }
    let dead = contents(&r.peer).await.0[0];
    acknowledge(&r.peer, &[true, false]).await;
    let before_replay = ticket(r, "k").await;
    assert_eq!(r.peer.replay(dead, false).await.expect("replay"), Replayed::Done);
    let started = r.stream.start_counter("k".into(), before_replay, 0, HOUR).await;
    assert_eq!((started.expect("a start"), total(r, "other").await), (None, Some(5)));
    assert_eq!(r.peer.increments("k".into()).await.expect("increments")[0].amount, 5);
}

pub(super) async fn a_reset_or_an_entry_that_was_not_there_makes_counters_cold(r: &Rig) {
    start(r, "k", 0, HOUR).await;
    add(&r.stream, "k", 5).await;
    let (epoch, entries) = flushed(&r.peer, &[false]).await;
    for expected in [Some(5), None] {
        r.peer.acknowledge(epoch, entries.clone()).await.expect("acknowledge");
        assert_eq!(total(r, "k").await, expected);
    }
    start(r, "k", 5, HOUR).await;
    r.peer.reset_counters().await.expect("reset_counters");
    assert_eq!(total(r, "k").await, None);
}
