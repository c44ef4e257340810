//! What readers see while the store or the bus is out of reach.

use cocache_api::Capabilities;
use cocache_core::{ErrorKind, WriteOutcome};

use crate::{
    link::{DOWN, Health, State},
    world::{NEW, OLD, World, ms, pass, timed},
};

#[tokio::test(start_paused = true)]
async fn a_frozen_store_costs_one_timeout_and_then_nothing() {
    let instance = World::new().instance().await;
    instance.link.state().store = Health::Frozen;
    assert_eq!(timed(instance.read(1)).await, (OLD, 500));
    for key in 2..100 {
        pass(100).await;
        assert_eq!(timed(instance.read(key)).await, (OLD, 0));
    }
    let stats = instance.stats();
    assert!(stats.degraded && stats.last_error.unwrap().kind() == ErrorKind::Timeout);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_freezes_during_a_load_costs_the_caller_nothing() {
    let world = World::new();
    let instance = world.instance().await;
    world.source().latency = 10;
    let read = tokio::spawn(timed(instance.read(1)));
    pass(5).await;
    instance.link.state().store = Health::Frozen;
    assert_eq!(read.await.unwrap(), (OLD, 10));
    pass(501).await;
    assert_eq!(timed(instance.read(1)).await, (OLD, 0), "the value is kept for `degraded_ttl`");
}

#[tokio::test(start_paused = true)]
async fn the_breaker_probes_sparingly_and_closes_by_itself() {
    for capabilities in [None, Some(Capabilities::BASIC)] {
        let world = World::new();
        let state = State { store: DOWN, capabilities, ..State::default() };
        let instance = world.instance_on(state, |builder| builder).await;
        instance.read(1).await;
        pass(10_000).await;
        let probes = instance.link.state().requests.len();
        assert!((20..30).contains(&probes), "{probes} requests in 10 s");

        instance.link.state().store = Health::Up;
        pass(501).await;
        assert!(!instance.stats().degraded);
        instance.read(2).await;
        assert_eq!(world.shared(2).await, Some(OLD));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_too_slow_to_read_does_not_keep_the_breaker_open() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().reads = Health::Frozen;
    writer.read(2).await;
    pass(1).await;
    assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Applied);
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_refuses_writes_still_serves_hits() {
    let world = World::new();
    let (instance, peer) = (world.instance().await, world.instance().await);
    peer.read(1).await;
    instance.link.state().store = Health::Failing(ErrorKind::Refused);
    instance.read(2).await;
    instance.link.state().store = Health::Up;
    instance.read(1).await;
    assert_eq!(instance.stats().shared_hits, 1);
}

#[tokio::test(start_paused = true)]
async fn one_dead_partition_leaves_the_others_alone() {
    let world = World::new();
    let instance = world
        .instance_on(State { nines: Some(Health::Frozen), ..State::default() }, |builder| builder)
        .await;
    world.commit(2, NEW);
    let values = instance.get_many(&[1, 9, 2, 19]).await.unwrap();
    assert_eq!(
        values.iter().map(|value| **value.as_ref().unwrap()).collect::<Vec<_>>(),
        [OLD, OLD, NEW, OLD]
    );
    assert_eq!((world.shared(1).await, world.shared(9).await), (Some(OLD), None));
    assert_eq!(timed(instance.evict(&1)).await.0.unwrap(), WriteOutcome::Applied);
    assert_eq!(instance.evict(&9).await.unwrap(), WriteOutcome::Queued);
    assert_eq!(instance.clear().await.unwrap(), WriteOutcome::Queued);
}

#[tokio::test(start_paused = true)]
async fn a_strict_cache_gives_every_caller_the_stores_error() {
    let world = World::new();
    let instance = world.instance_with(|builder| builder.strict(true)).await;
    instance.link.state().store = Health::Frozen;
    let (first, second) = tokio::join!(instance.get(&1), instance.get(&1));
    for error in [first.unwrap_err(), second.unwrap_err()] {
        assert_eq!((error.kind(), error.cache_name()), (ErrorKind::Timeout, Some("row")));
    }
    assert_eq!(world.source().loads, 0);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_a_copy_lives_degraded_ttl_from_the_start_of_its_load() {
    let world = World::new();
    let instance = world.instance().await;
    (instance.link.state().store, world.source().latency) = (DOWN, 400);
    instance.read(1).await;
    world.commit(1, NEW);
    pass(599).await;
    assert_eq!(instance.read(1).await, OLD);
    pass(1).await;
    assert_eq!(instance.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn without_the_bus_a_copy_lives_degraded_ttl_and_afterwards_as_usual() {
    let world = World::new();
    let (deaf, peer) = world.outdated_pair(|builder| builder).await;
    deaf.link.disconnect();
    assert_eq!((deaf.stats().local_size, deaf.stats().degraded, deaf.stats().resets), (0, true, 2));
    assert_eq!(deaf.read(1).await, OLD);
    peer.evict(&1).await.unwrap();
    deaf.link.disconnect();
    pass(999).await;
    assert_eq!(deaf.read(1).await, OLD, "a failed attempt to reconnect does not reset again");
    pass(1).await;
    assert_eq!(deaf.read(1).await, NEW);

    deaf.link.reconnect().await;
    assert_eq!((deaf.stats().local_size, deaf.stats().degraded), (0, false));
    deaf.read(1).await;
    let hits = deaf.stats().local_hits;
    pass(60_000).await;
    deaf.read(1).await;
    assert_eq!(deaf.stats().local_hits, hits + 1);
}

#[tokio::test(start_paused = true)]
async fn without_the_bus_no_reader_joins_a_load_older_than_degraded_ttl() {
    let world = World::new();
    let (deaf, peer) = (world.instance().await, world.instance().await);
    deaf.link.disconnect();
    world.source().latency = 5000;
    tokio::spawn(deaf.read(1));
    pass(999).await;
    let joined = tokio::spawn(deaf.read(1));
    world.commit(1, NEW);
    peer.evict(&1).await.unwrap();
    pass(1).await;
    assert_eq!((deaf.read(1).await, joined.await.unwrap()), (NEW, OLD));
}

#[tokio::test(start_paused = true)]
async fn a_read_from_before_a_reset_is_not_kept() {
    let world = World::new();
    let (deaf, peer) = world.outdated_pair(|builder| builder).await;
    deaf.link.disconnect();
    deaf.link.state().store = Health::Slow(ms(100));
    let read = tokio::spawn(deaf.read(1));
    pass(1).await;
    peer.evict(&1).await.unwrap();
    deaf.link.reconnect().await;
    assert_eq!((read.await.unwrap(), deaf.read(1).await), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_comes_back_refusing_writes_is_asked_again() {
    let world = World::new();
    let instance = world.instance().await;
    instance.link.state().store = DOWN;
    instance.read(1).await;
    assert!(instance.stats().degraded);
    instance.link.state().store = Health::Failing(ErrorKind::Refused);
    pass(1000).await;
    assert!(!instance.stats().degraded);
}

#[tokio::test(start_paused = true)]
async fn a_read_alone_opens_the_circuit_of_its_own_partition() {
    let state = State { nines: Some(Health::Frozen), ..State::default() };
    let instance = World::new().instance_on(state, |builder| builder).await;
    assert_eq!(timed(instance.read(9)).await, (OLD, 500));
    pass(2000).await;
    assert_eq!(timed(instance.read(19)).await, (OLD, 0));
    assert_eq!((instance.read(1).await, instance.stats().degraded), (OLD, true));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_refuses_writes_is_degraded_until_it_takes_them_again() {
    let instance = World::new().instance().await;
    instance.link.state().leases = Health::Failing(ErrorKind::Refused);
    instance.read(1).await;
    pass(10_000).await;
    let stats = instance.stats();
    assert!(stats.degraded && stats.last_error.unwrap().kind() == ErrorKind::Refused);

    instance.link.state().leases = Health::Up;
    pass(501).await;
    assert!(!instance.stats().degraded);
}
