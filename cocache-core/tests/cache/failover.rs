//! A new master may lack the latest changes.

use cocache_api::{CacheStore, Capabilities};
use cocache_core::{CacheValue, TtlAt};

use crate::{
    link::{Health, State},
    world::{NEW, OLD, World, ms, pass},
};

#[tokio::test(start_paused = true)]
async fn a_failover_repeats_the_changes_of_the_last_thirty_seconds() {
    let world = World::new();
    let (writer, peer) = (world.instance().await, world.instance().await);
    writer.evict(&1).await.unwrap();
    pass(20_000).await;
    writer.evict(&2).await.unwrap();
    pass(10_001).await;
    peer.get_many(&[1, 2]).await.unwrap();

    // The window stands still while there is no master.
    writer.link.disconnect();
    pass(60_000).await;
    writer.link.subscriber().on_failover();
    writer.link.reconnect().await;
    pass(1).await;
    assert_eq!(
        (world.shared(1).await, world.shared(2).await, peer.stats().local_size),
        (Some(OLD), None, 1)
    );

    peer.read(2).await;
    writer.link.subscriber().on_failover();
    pass(1).await;
    assert_eq!(world.shared(2).await, Some(OLD), "the window has moved on");
}

#[tokio::test(start_paused = true)]
async fn a_failover_clears_after_a_recent_clear_or_more_changes_than_it_remembers() {
    for (cleared, changed, first) in
        [(false, &[2, 3][..], Some(OLD)), (true, &[], None), (false, &[2, 3, 4], None)]
    {
        let world = World::new();
        let writer = world.instance_with(|builder| builder.max_queued_evictions(2)).await;
        if cleared {
            writer.clear().await.unwrap();
        }
        for key in changed {
            writer.evict(key).await.unwrap();
        }
        writer.get_many(&[1, 2, 3]).await.unwrap();
        writer.link.subscriber().on_failover();
        assert_eq!(writer.stats().local_size, 0);
        pass(1).await;
        let left = [world.shared(1).await, world.shared(2).await, world.shared(3).await];
        assert_eq!(left, [first, None, None]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_spans_a_failover_does_not_hide_an_own_write() {
    let world = World::new();
    let (writer, _) = world.outdated_pair(|builder| builder).await;
    writer.evict(&1).await.unwrap();
    let forgotten = CacheValue::new(Some(OLD), TtlAt::FOREVER);
    world.store.set("cocache:row:1", forgotten).await.unwrap();

    writer.link.state().reads = Health::Slow(ms(100));
    let read = tokio::spawn(writer.read(1));
    pass(50).await;
    writer.link.subscriber().on_failover();
    assert_eq!(read.await.unwrap(), NEW);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_spans_a_failover_does_not_load_what_the_shared_tier_holds() {
    let world = World::new();
    let (reader, peer) = (world.instance().await, world.instance().await);
    peer.read(1).await;
    reader.evict(&2).await.unwrap();

    reader.link.state().reads = Health::Slow(ms(100));
    let read = tokio::spawn(reader.read(1));
    pass(50).await;
    reader.link.subscriber().on_failover();
    assert_eq!(read.await.unwrap(), OLD);
    assert_eq!((reader.stats().shared_hits, reader.stats().source_loads), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_read_without_leases_looks_again_after_each_failover() {
    let world = World::new();
    world.instance().await.read(1).await;
    let (capabilities, reads) = (Some(Capabilities::BASIC), Health::Slow(ms(100)));
    let state = State { reads, capabilities, ..State::default() };
    let reader = world.instance_on(state, |builder| builder).await;

    let read = tokio::spawn(reader.read(1));
    for delay in [50, 100] {
        pass(delay).await;
        reader.link.subscriber().on_failover();
    }
    assert_eq!(read.await.unwrap(), OLD);
    assert_eq!((reader.link.state().requests.len(), reader.stats().source_loads), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn changes_that_were_too_many_to_remember_are_covered_by_a_clear() {
    for (changes, clears) in [(10, 0), (11, 1)] {
        let world = World::new();
        let writer = world.instance_with(|builder| builder.max_queued_evictions(10)).await;
        world.commit(1, NEW);
        for key in 1..=changes {
            writer.evict(&key).await.unwrap();
        }
        let forgotten = CacheValue::new(Some(OLD), TtlAt::FOREVER);
        world.store.set("cocache:row:1", forgotten).await.unwrap();

        writer.link.subscriber().on_failover();
        pass(100).await;
        assert_eq!((world.shared(1).await, writer.link.state().clears.min(1)), (None, clears));
    }
}
