use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Fleet, Sums, secs};

const NEVER: Duration = Duration::from_secs(1 << 20);

/// A flusher that is in the middle of the batch with the one update.
async fn caught(fleet: &Fleet, before: Duration, after: Duration) -> Sums {
    let builder = fleet.builder().await.sink_timeout(NEVER);
    let first = builder.start(&fleet.updates, fleet.slow(before, after)).await.unwrap();
    first.put(&1, 1).await.unwrap();
    sleep(secs(2)).await;
    first
}

#[tokio::test(start_paused = true)]
async fn a_dead_flushers_update_counts_once_within_20_s_wherever_it_died() {
    // Before its commit, after it, and with a commit that lands after the successor's.
    for (before, after) in [(NEVER, secs(0)), (secs(0), NEVER), (secs(60), secs(0))] {
        let fleet = Fleet::new();
        drop(caught(&fleet, before, after).await);
        let (successor, began) = (fleet.journal().await, Instant::now());
        successor.put(&1, 10).await.unwrap();
        while fleet.table.of(1) < 10 {
            sleep(Duration::from_millis(100)).await;
        }
        assert!((secs(10)..secs(20)).contains(&began.elapsed()), "{:?}", began.elapsed());
        sleep(secs(100)).await;
        assert_eq!((fleet.table.of(1), successor.stats().length), (11, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_flusher_keeps_its_stream_through_a_long_batch_and_hands_it_over_when_it_closes() {
    let fleet = Fleet::new();
    let (first, successor) = (caught(&fleet, NEVER, secs(0)).await, fleet.journal().await);
    sleep(secs(60)).await;
    assert_eq!(fleet.table.of(1), 0);
    assert!(first.stats().oldest_age >= secs(60), "a sink that hangs looks healthy");
    assert_eq!(first.close().await.unwrap_err().kind(), cocache_core::ErrorKind::Timeout);
    let began = Instant::now();
    successor.flush().await.unwrap();
    assert!(fleet.table.of(1) == 1 && began.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_its_timeout_counts_once_and_leaves_nothing_stale() {
    let fleet = Fleet::new();
    let (builder, peer) = (fleet.builder().await.sink_timeout(secs(1)), fleet.cache().await);
    let journal = builder.start(&fleet.updates, fleet.slow(secs(5), secs(0))).await.unwrap();
    journal.put(&1, 1).await.unwrap();
    for _ in 0..60 {
        sleep(Duration::from_millis(333)).await;
        assert_eq!(*peer.get(&1).await.unwrap().unwrap(), fleet.table.of(1));
    }
    assert_eq!((fleet.table.of(1), journal.stats().length), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_flush_that_a_close_overtakes_ends() {
    let journal = caught(&Fleet::new(), NEVER, secs(0)).await;
    let flush = tokio::time::timeout(secs(60), journal.flush());
    let (flushed, _) = tokio::join!(biased; flush, journal.close());
    assert_eq!(flushed.unwrap().unwrap_err().kind(), cocache_core::ErrorKind::Closed);
}
