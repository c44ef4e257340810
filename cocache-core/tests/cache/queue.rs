//! What becomes of changes while the store or the bus is out of reach.

use std::io;

use cocache_api::Capabilities;
use cocache_core::{ErrorKind, WriteOutcome};

use crate::{
    link::{DOWN, Health, State},
    world::{Builder, NEW, OLD, World, ms, pass, timed},
};

/// How long a queue may stay full before it overflows, in ms.
const BURST: u64 = 5000;

fn tiny_queue(builder: Builder) -> Builder {
    builder.max_queued_evictions(2)
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_the_store_missed_is_retried_and_then_published() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().store = DOWN;
    assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Queued);
    pass(10_000).await;
    let stats = writer.stats();
    assert_eq!((stats.queued_evictions, stats.queued_writes, stats.events_published), (1, 1, 0));
    assert_eq!((writer.read(1).await, peer.read(1).await), (NEW, OLD));

    writer.link.state().store = Health::Up;
    pass(1001).await;
    assert_eq!(
        (peer.read(1).await, writer.stats().queued_evictions, writer.stats().degraded),
        (NEW, 0, false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_queued_key_is_not_read_from_the_shared_tier() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    peer.read(2).await;
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    writer.evict(&1).await.unwrap();
    pass(1).await;
    writer.link.state().store = Health::Up;
    assert_eq!((writer.read(1).await, world.shared(1).await), (NEW, Some(OLD)));
    assert_eq!((writer.read(2).await, writer.stats().shared_hits), (OLD, 1));
    assert!(writer.stats().degraded);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_the_bus_missed_is_retried_and_only_the_first_caller_waits() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().bus = Health::Frozen;
    for (key, waited) in [(1, 500), (2, 0)] {
        let (outcome, took) = timed(writer.evict(&key)).await;
        assert_eq!((outcome.unwrap(), took), (WriteOutcome::Queued, waited));
    }
    assert_eq!((world.shared(1).await, peer.read(1).await), (None, OLD));

    writer.link.state().bus = Health::Up;
    pass(1001).await;
    assert_eq!((peer.read(1).await, writer.stats().queued_evictions), (NEW, 0));
    assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Applied);
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_dequeue_a_key_that_a_newer_change_has_queued() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().bus = DOWN;
    writer.evict(&1).await.unwrap();
    writer.link.state().bus = Health::Slow(ms(100));
    pass(50).await;

    // The retry has been applied and published, and waits for its answer.
    assert_eq!(peer.read(1).await, NEW);
    world.commit(1, NEW + 1);
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    writer.evict(&1).await.unwrap();
    pass(1000).await;
    assert_eq!(writer.stats().queued_evictions, 1);
    writer.link.state().store = Health::Up;
    pass(1000).await;
    assert_eq!(peer.read(1).await, NEW + 1);
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_write_goes_on_and_is_queued_as_an_eviction() {
    let world = World::new();
    let instance = world.instance().await;
    instance.get_many(&[1, 2, 3, 4]).await.unwrap();
    instance.link.state().store = DOWN;
    let save = || async { io::Result::Ok(NEW) };
    assert_eq!(instance.set(&1, NEW).await.unwrap(), WriteOutcome::Queued);
    assert_eq!(instance.update(&2, save()).await.unwrap(), NEW);
    assert_eq!(instance.write_through(&3, save()).await.unwrap(), NEW);
    assert_eq!(instance.begin_write([&4]).await.finish().await, WriteOutcome::Queued);
    assert_eq!((instance.stats().queued_writes, instance.stats().queued_evictions), (7, 4));

    instance.link.state().store = Health::Up;
    pass(1000).await;
    for key in 1..=4 {
        assert_eq!(world.shared(key).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overflow_keeps_off_the_shared_tier_until_a_clear() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(tiny_queue).await;
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    writer.evict_many(&[2, 3]).await.unwrap();
    pass(BURST).await;
    writer.evict(&2).await.unwrap();
    pass(1).await;
    assert_eq!(writer.link.state().clears, 0, "a key that is there already needs no room");
    writer.evict(&1).await.unwrap();
    pass(1).await;
    assert_eq!(writer.stats().queued_evictions, 2);

    writer.link.state().store = Health::Up;
    assert_eq!((writer.read(1).await, peer.read(1).await), (NEW, OLD));
    pass(2000).await;
    assert_eq!((peer.read(1).await, writer.stats().degraded), (NEW, false));
}

#[tokio::test(start_paused = true)]
async fn what_is_queued_or_overflows_during_the_clear_outlasts_it() {
    // The keys from 2 to 21 are the most that a burst may bring, so there is no room for 1.
    let burst: Vec<u32> = (2..22).collect();
    for key in [2, 1] {
        let world = World::new();
        let (writer, peer) = (world.instance_with(tiny_queue).await, world.instance().await);
        writer.link.state().store = Health::Failing(ErrorKind::Refused);
        writer.evict_many(&burst).await.unwrap();
        writer.evict(&22).await.unwrap();
        *writer.link.state() = State { bus: Health::Slow(ms(100)), ..State::default() };
        pass(50).await;

        assert_eq!(peer.read(key).await, OLD);
        assert_eq!(writer.link.state().clears, 1);
        world.commit(key, NEW);
        writer.link.state().store = Health::Failing(ErrorKind::Refused);
        writer.evict(&key).await.unwrap();
        writer.link.state().store = Health::Up;
        pass(1000).await;
        assert_eq!(peer.read(key).await, NEW);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overflow_where_nothing_can_be_cleared_lasts_one_ttl() {
    let no_clear =
        State { capabilities: Some(Capabilities::BASIC.with_fences()), ..State::default() };
    for state in [no_clear, State { bus_cannot_clear: true, ..State::default() }] {
        let world = World::new();
        let writer = world.instance_on(state, |builder| tiny_queue(builder).ttl(ms(100_000))).await;
        writer.link.state().store = DOWN;
        writer.evict_many(&[1, 2]).await.unwrap();
        pass(BURST).await;
        writer.evict(&3).await.unwrap();
        writer.link.state().store = Health::Up;
        pass(109_000).await;
        assert_eq!((writer.stats().degraded, writer.stats().queued_evictions), (true, 0));
        pass(2000).await;
        assert!(!writer.stats().degraded && writer.link.state().clears <= 1);
        assert_eq!(writer.clear().await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clear_that_cannot_be_announced_does_not_empty_the_store_again_and_again() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().bus = DOWN;
    assert_eq!(writer.clear().await.unwrap(), WriteOutcome::Queued);
    peer.read(2).await;
    pass(60_000).await;
    assert_eq!((world.shared(2).await, writer.stats().queued_writes), (Some(OLD), 1));

    writer.link.state().bus = Health::Up;
    pass(1000).await;
    assert_eq!((peer.read(1).await, writer.stats().degraded), (NEW, false));
}

#[tokio::test(start_paused = true)]
async fn a_dead_partition_does_not_hold_up_the_queue_or_the_bus() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(tiny_queue).await;
    writer.link.state().nines = Some(DOWN);
    writer.evict_many(&[9, 19]).await.unwrap();
    writer.link.state().bus = DOWN;
    writer.evict(&2).await.unwrap();
    writer.link.state().bus = Health::Up;
    pass(1000).await;
    assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Applied);
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_is_retried_in_full() {
    let world = World::new();
    let (writer, keys) = (world.instance().await, (0..3000).collect::<Vec<_>>());
    writer.link.state().store = DOWN;
    writer.evict_many(&keys).await.unwrap();
    writer.link.state().store = Health::Up;
    pass(30).await;
    assert_eq!((writer.stats().queued_evictions, writer.stats().events_published), (0, 3000));
}

#[tokio::test(start_paused = true)]
async fn a_retry_takes_the_keys_in_reach_and_leaves_the_others_their_copies() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().nines = Some(DOWN);
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    writer.evict_many(&[1, 9]).await.unwrap();
    writer.link.state().store = Health::Up;
    writer.read(9).await;
    pass(900).await;
    assert_eq!((peer.read(1).await, writer.stats().local_size), (NEW, 1));
}

#[tokio::test(start_paused = true)]
async fn a_clear_that_the_bus_cannot_announce_is_an_error_and_is_not_queued() {
    let state = State { bus_cannot_clear: true, ..State::default() };
    let writer = World::new().instance_on(state, |builder| builder).await;
    assert_eq!(writer.clear().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(!writer.stats().degraded);
}

#[tokio::test(start_paused = true)]
async fn an_overflow_lasts_as_long_as_an_entry_with_a_ttl_of_its_own() {
    let world = World::new();
    let state = State { capabilities: Some(Capabilities::BASIC.with_fences()), ..State::default() };
    let writer = world.instance_on(state, |builder| tiny_queue(builder).ttl(ms(10_000))).await;
    // By a peer, so that the writer has never seen so long a TTL.
    world.instance().await.set_with_ttl(&3, OLD, ms(900_000)).await.unwrap();
    world.commit(3, NEW);
    writer.link.state().store = DOWN;
    writer.evict_many(&[1, 2, 3]).await.unwrap();
    writer.link.state().store = Health::Up;
    for _ in 0..10 {
        pass(100_000).await;
        assert_eq!(writer.read(3).await, NEW);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_or_a_bus_that_panics_in_the_background_is_reported_and_retried() {
    let breakers: [fn(&mut State, Health); 2] =
        [|state, health| state.store = health, |state, health| state.bus = health];
    for set_health in breakers {
        let world = World::new();
        let (writer, peer) = world.outdated_pair(|builder| builder).await;
        set_health(&mut writer.link.state(), DOWN);
        assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Queued);
        set_health(&mut writer.link.state(), Health::Panicking);
        pass(1000).await;
        assert!(writer.stats().last_error.unwrap().to_string().contains("panicked"));

        set_health(&mut writer.link.state(), Health::Up);
        pass(2000).await;
        assert_eq!((peer.read(1).await, writer.stats().degraded), (NEW, false));
    }
}
