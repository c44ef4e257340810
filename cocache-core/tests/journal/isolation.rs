//! Trouble stays where it began.

use std::{pin::pin, time::Duration};

use cocache_core::{
    Batch, BoxError, ErrorKind, Journal, MemoryBackend, Position, SharedCounter, Sink, SinkError,
};
use futures_util::future::{join_all, poll_immediate};
use testbed::Table;
use tokio::time::{Instant, sleep, timeout};

use crate::{Fleet, secs};

const MOMENT: Duration = Duration::from_millis(10);

#[tokio::test(start_paused = true)]
async fn the_rows_of_a_failing_sink_stay_cached() {
    let loads = async |is_read_only| {
        let fleet = Fleet::new();
        let (journal, reader) = (fleet.journal().await, fleet.cache().await);
        fleet.table.state().is_read_only = is_read_only;
        for _ in 0..3000 {
            journal.put(&1, 1).await.unwrap();
            reader.get(&1).await.unwrap();
            sleep(MOMENT).await;
        }
        reader.stats().source_loads
    };
    let (healthy, failing) = (loads(false).await, loads(true).await);
    assert!(healthy > 20 && failing <= 3, "{failing} loads, against {healthy} with a healthy sink");
}

/// The reads of totals and the transactions for 10,000 adds to 100 counters, and one add in 100 to
/// another key from `extra` on.
async fn costs(extra: u32) -> (usize, usize) {
    let fleet = Fleet::new();
    fleet.table.state().refused_beyond = Some((1_000_000, i64::MAX));
    fleet.table.state().has_dry_run = true;
    let views = SharedCounter::builder(&fleet.cache().await).streams(1);
    let views = views.start(&fleet.updates, fleet.table.clone()).await.unwrap();
    for round in 0..100 {
        for key in (0..100).chain([extra + round]) {
            views.add(&key, 1).await.unwrap();
        }
        sleep(20 * MOMENT).await;
    }
    views.flush().await.unwrap();
    assert!((0..100).all(|key| fleet.table.of(key) == 100));
    assert_eq!(views.stats().dead_letters, if extra < 1_000_000 { 0 } else { 100 });
    let state = fleet.table.state();
    (state.reads, state.transactions)
}

#[tokio::test(start_paused = true)]
async fn refused_adds_cost_the_others_under_three_times_as_much() {
    let (clean, refused) = (costs(1000).await, costs(1_000_000).await);
    assert!(refused.0 == clean.0 && refused.1 < 3 * clean.1, "{refused:?} against {clean:?}");
}

#[tokio::test(start_paused = true)]
async fn only_the_refused_updates_of_a_key_are_set_aside() {
    let fleet = Fleet::new();
    fleet.table.state().refused_beyond = Some((u32::MAX, 1000));
    fleet.table.state().has_dry_run = true;
    let journal = fleet.journal().await;
    for amount in [1, 5000, 2] {
        journal.put(&1, amount).await.unwrap();
    }
    journal.flush().await.unwrap();
    let letters = journal.dead_letters(None, 9).await.unwrap();
    assert_eq!((fleet.table.of(1), letters.len(), letters[0].update()), (3, 1, Some(&(1, 5000))));
}

#[tokio::test(start_paused = true)]
async fn a_slow_source_starts_each_counter_with_one_read_while_the_stream_is_in_use() {
    let fleet = Fleet::new();
    let start = async |after| {
        let builder =
            SharedCounter::builder(&fleet.cache().await).streams(1).flush_interval(10 * MOMENT);
        builder.start(&fleet.updates, fleet.slow(secs(0), after)).await.unwrap()
    };
    let (busy, slow) = (start(secs(0)).await, start(120 * MOMENT).await);
    busy.add(&0, 1).await.unwrap();
    let traffic = async {
        for _ in 0..300 {
            busy.add(&0, 1).await.unwrap();
            sleep(MOMENT).await;
        }
    };
    let keys: Vec<_> = (1..=20).collect();
    let (totals, ()) = tokio::join!(join_all(keys.iter().map(|key| slow.add(key, 1))), traffic);
    assert!(totals.iter().all(|total| matches!(total, Ok(1))), "{totals:?}");
    assert_eq!(fleet.table.state().reads, 21);
}

#[tokio::test(start_paused = true)]
async fn the_callers_of_a_cold_counter_share_the_failure_of_its_source() {
    let fleet = Fleet::new();
    let views = SharedCounter::builder(&fleet.cache().await).sink_timeout(secs(1));
    let views = views.start(&fleet.updates, fleet.slow(secs(0), secs(60))).await.unwrap();
    let began = Instant::now();
    assert!(join_all((0..20).map(|_| views.add(&1, 1))).await.iter().all(Result::is_err));
    assert_eq!((began.elapsed(), fleet.table.state().reads), (secs(1), 1));
}

#[tokio::test(start_paused = true)]
async fn dead_letters_fill_a_journal_as_waiting_updates_do() {
    let fleet = Fleet::new();
    fleet.table.state().refused_key = Some(7);
    let journal = fleet.start(fleet.builder().await.max_backlog_bytes(1000)).await;
    let mut error = None;
    for _ in 0..1000 {
        error = journal.put(&7, 1).await.err();
        journal.flush().await.unwrap();
        if error.is_some() {
            break;
        }
    }
    let error = error.expect("dead letters without end");
    assert_eq!((error.cause().kind(), error.may_have_been_applied()), (ErrorKind::Refused, false));
    assert!(error.to_string().contains("mostly with dead letters"), "{error}");

    for letter in journal.dead_letters(None, 1000).await.unwrap() {
        journal.discard(&letter).await.unwrap();
    }
    journal.put(&1, 1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_put_that_is_not_polled_holds_up_no_other() {
    let fleet = Fleet::new();
    let journal = fleet.journal().await;
    let mut held = pin!(journal.put(&1, 1));
    assert!(poll_immediate(&mut held).await.is_none());
    timeout(secs(1), journal.put(&2, 1)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_merge_that_panics_costs_only_the_merging() {
    let fleet = Fleet::new();
    let merge = |sum: &mut i64, more| {
        if more == 13 {
            std::panic::resume_unwind(Box::new(()));
        }
        *sum += more;
    };
    let journal = Journal::merging(&fleet.cache().await, merge).streams(1);
    let journal = journal.start(&MemoryBackend::new(), fleet.table.clone()).await.unwrap();
    for (key, amount) in [(1, 1), (1, 13), (2, 1), (1, 100)] {
        journal.put(&key, amount).await.unwrap();
    }
    journal.flush().await.unwrap();
    assert_eq!((fleet.table.of(1), fleet.table.of(2)), (114, 1));
}

/// It takes 10 ms for each row.
struct Plodding(Table);

impl Sink<u32, i64> for Plodding {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        self.0.position(stream).await
    }

    async fn write(&self, batch: Batch<u32, i64>) -> Result<(), SinkError> {
        sleep(MOMENT * u32::try_from(batch.updates.len())?).await;
        self.0.write(batch).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_takes_too_long_is_tried_smaller() {
    let fleet = Fleet::new();
    let journal = fleet.builder().await.sink_timeout(secs(1));
    let journal = journal.start(&fleet.updates, Plodding(fleet.table.clone())).await.unwrap();
    for key in 0..1000 {
        journal.put(&key, 1).await.unwrap();
    }
    sleep(secs(120)).await;
    assert_eq!(fleet.table.state().totals.values().sum::<i64>(), 1000);
}
