use cocache_core::{CounterSource, ErrorKind, SharedCounter};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{Fleet, secs};

async fn counter(fleet: &Fleet, source: impl CounterSource<u32>) -> SharedCounter<u32> {
    SharedCounter::builder(&fleet.cache().await)
        .streams(1)
        .start(&fleet.updates, source)
        .await
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_instance_reads_the_total_at_once_and_the_source_catches_up() {
    let fleet = Fleet::new();
    fleet.table.state().totals.insert(1, 100);
    let (a, b) = (
        counter(&fleet, fleet.slow(secs(0), secs(1))).await,
        counter(&fleet, fleet.table.clone()).await,
    );
    let mut totals: Vec<_> =
        join_all((0..64).map(|_| a.add(&1, 1))).await.into_iter().map(Result::unwrap).collect();
    totals.sort_unstable();
    assert_eq!((totals, fleet.table.state().reads), ((101..=164).collect(), 1));
    assert_eq!(
        (b.get(&1).await.unwrap(), b.add(&1, -4).await.unwrap(), fleet.table.of(1)),
        (164, 160, 100)
    );
    b.flush().await.unwrap();
    assert_eq!((fleet.table.of(1), b.get(&2).await.unwrap()), (160, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_counter_comes_back_exact_though_its_entries_are_flushed_meanwhile() {
    let fleet = Fleet::new();
    // It leaves the flushing to the other instance.
    let slow = SharedCounter::builder(&fleet.cache().await).streams(1).flush_interval(secs(3600));
    let slow = slow.start(&fleet.updates, fleet.slow(secs(0), secs(10))).await.unwrap();
    let quick = counter(&fleet, fleet.table.clone()).await;
    quick.add(&1, 1).await.unwrap();
    sleep(secs(99)).await;
    fleet.table.state().is_down = true;
    quick.add(&1, 10).await.unwrap();
    sleep(secs(2)).await;

    // It has expired. The slow start reads a total of 1, and the 10 is flushed and trimmed behind it.
    fleet.table.state().is_down = false;
    let (total, flushed) = tokio::join!(biased; slow.get(&1), quick.flush());
    assert_eq!((total.unwrap(), flushed.is_ok(), fleet.table.state().reads), (11, true, 2));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_has_gone_back_in_time_is_counted_on_from_where_it_is() {
    let fleet = Fleet::new();
    let views = counter(&fleet, fleet.table.clone()).await;
    views.add(&1, 5).await.unwrap();
    sleep(secs(200)).await;
    *fleet.table.state() = testbed::TableState::default();
    assert_eq!(views.add(&1, 1).await.unwrap(), 1);
    views.flush().await.unwrap();
    assert_eq!(fleet.table.of(1), 1);
}

#[tokio::test(start_paused = true)]
async fn overflow_is_an_error_that_changes_nothing_and_no_merged_update_overflows() {
    let fleet = Fleet::new();
    fleet.table.state().totals.insert(1, -i64::MAX);
    let views = counter(&fleet, fleet.table.clone()).await;
    assert_eq!(
        [views.add(&1, i64::MAX).await.unwrap(), views.add(&1, i64::MAX).await.unwrap()],
        [0, i64::MAX]
    );
    let error = views.add(&1, 1).await.unwrap_err();
    assert_eq!((error.cause().kind(), error.may_have_been_applied()), (ErrorKind::TooLarge, false));
    views.flush().await.unwrap();
    assert_eq!([views.get(&1).await.unwrap(), fleet.table.of(1)], [i64::MAX; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_total_leaves_a_dead_increment_out_until_it_is_replayed() {
    let fleet = Fleet::new();
    let views = counter(&fleet, fleet.table.clone()).await;
    fleet.table.state().refused_key = Some(1);
    assert_eq!(views.add(&1, 5).await.unwrap(), 5);
    views.flush().await.unwrap();
    assert_eq!(views.get(&1).await.unwrap(), 0);
    assert!(views.replay(&views.dead_letters(None, 1).await.unwrap()[0]).await.unwrap());
    assert_eq!(views.get(&1).await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_cold_counter_needs_its_source_and_a_warm_one_does_not() {
    let fleet = Fleet::new();
    let views = counter(&fleet, fleet.table.clone()).await;
    views.add(&1, 1).await.unwrap();
    fleet.table.state().is_down = true;
    let error = views.add(&2, 1).await.unwrap_err();
    assert_eq!((error.cause().kind(), error.may_have_been_applied()), (ErrorKind::Source, false));
    assert_eq!(views.add(&1, 1).await.unwrap(), 2);
}
