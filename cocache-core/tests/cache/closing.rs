use cocache_core::{ErrorKind, WriteOutcome};
use tokio::runtime::Handle;

use crate::{
    link::{DOWN, Health},
    world::{NEW, OLD, World, ms, pass, timed},
};

#[tokio::test(start_paused = true)]
async fn close_waits_for_the_queue_and_no_longer() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().store = DOWN;
    writer.evict(&1).await.unwrap();
    let ((closed, took), ()) = tokio::join!(timed(writer.close()), async {
        pass(2000).await;
        writer.link.state().store = Health::Up;
    });
    assert!(closed.is_ok() && (2000..=3000).contains(&took), "{took} ms");
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn close_reports_what_is_left_every_time() {
    let writer = World::new().instance_with(|builder| builder.max_queued_evictions(2)).await;
    writer.link.state().store = DOWN;
    for (key, pause) in [(2, 0), (1, 5000), (3, 0)] {
        writer.evict(&key).await.unwrap();
        pass(pause).await;
    }
    for waited in [5000, 0] {
        let (closed, took) = timed(writer.close()).await;
        let error = closed.unwrap_err();
        assert_eq!(
            (error.keys().collect(), error.needs_clear(), took),
            (vec!["cocache:row:2", "cocache:row:1"], true, waited)
        );
        assert_eq!(
            error.to_string(),
            "cache \"row\" closed with 2 eviction(s) and a clear undelivered, so other instances can serve old values until you repeat that or their TTL ends"
        );
    }
    assert_eq!(writer.link.state().closes, 1);
    assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Lost);
}

#[tokio::test(start_paused = true)]
async fn close_tries_once_more_whatever_the_breaker_says() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder.close_timeout(ms(0))).await;
    writer.link.state().store = DOWN;
    writer.evict(&1).await.unwrap();
    pass(100).await;
    writer.link.state().store = Health::Up;
    writer.close().await.unwrap();
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_a_delayed_eviction_and_brings_a_later_one_forward() {
    for (delay, waited) in [(3000, 3000), (60_000, 5000)] {
        let world = World::new();
        let (writer, peer) = world.outdated_pair(|builder| builder).await;
        writer.evict_after(&1, ms(delay)).unwrap();
        let (closed, took) = timed(writer.close()).await;
        assert_eq!((closed.is_ok(), took, peer.read(1).await), (true, waited, NEW));
        assert_eq!(writer.evict_after(&1, ms(1)).unwrap_err().kind(), ErrorKind::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_a_change_whose_caller_has_left() {
    for close_timeout in [5000, 0] {
        let world = World::new();
        let (writer, peer) =
            world.outdated_pair(|builder| builder.close_timeout(ms(close_timeout))).await;
        writer.link.state().store = Health::Slow(ms(100));
        assert!(tokio::time::timeout(ms(1), writer.evict(&1)).await.is_err());
        assert_eq!(timed(writer.close()).await.1, 99);
        assert_eq!(peer.read(1).await, NEW);
    }
}

#[tokio::test(start_paused = true)]
async fn a_closed_cache_reads_the_source_and_still_evicts() {
    let world = World::new();
    let (closed, peer) = world.outdated_pair(|builder| builder).await;
    closed.close().await.unwrap();
    assert_eq!(
        (closed.read(1).await, closed.stats().local_size, peer.read(1).await),
        (NEW, 0, OLD)
    );

    assert!(closed.update(&1, async { Err::<(), ()>(()) }).await.is_err());
    assert_eq!((peer.read(1).await, closed.stats().delayed_evictions), (NEW, 0));
    peer.evict(&1).await.unwrap();
    assert_eq!(closed.stats().events_received, 0);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_closes_in_the_background() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.evict_after(&1, ms(1000)).unwrap();
    drop(writer.cache);
    pass(1001).await;
    assert_eq!((peer.read(1).await, writer.link.state().closes), (NEW, 1));
    assert!(writer.link.state().subscriber.as_ref().unwrap().is_dropped());

    drop(peer);
    pass(1).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn close_reports_an_eviction_that_is_left_without_a_clear() {
    let writer = World::new().instance().await;
    writer.link.state().store = DOWN;
    writer.evict(&1).await.unwrap();
    let error = writer.close().await.unwrap_err();
    assert_eq!((error.keys().len(), error.needs_clear()), (1, false));
}
