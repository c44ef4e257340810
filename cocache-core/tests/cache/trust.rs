//! A bus that sends heartbeats is trusted only until the latest one runs out.

use tokio::time::Instant;

use crate::world::{Instance, NEW, OLD, World, ms, pass};

fn heartbeat(instance: &Instance) {
    instance.link.subscriber().on_heartbeat((Instant::now() + ms(3000)).into_std());
}

/// A writer, and a reader with an old copy that hears no event and is not told so.
async fn unaware_pair(world: &World) -> (Instance, Instance) {
    let (writer, reader) = world.outdated_pair(|builder| builder).await;
    heartbeat(&reader);
    reader.link.deafen();
    (writer, reader)
}

#[tokio::test(start_paused = true)]
async fn the_first_read_past_the_deadline_refuses_the_copy() {
    let (writer, reader) = unaware_pair(&World::new()).await;
    writer.evict(&1).await.unwrap();
    pass(2999).await;
    assert_eq!((reader.read(1).await, reader.stats().degraded), (OLD, false));
    pass(1).await;
    assert_eq!((reader.read(1).await, reader.stats().degraded), (NEW, true));
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_a_new_copy_lives_degraded_ttl() {
    let (writer, reader) = unaware_pair(&World::new()).await;
    pass(3000).await;
    assert_eq!(reader.read(1).await, OLD);
    writer.evict(&1).await.unwrap();
    pass(999).await;
    assert_eq!(reader.read(1).await, OLD);
    pass(1).await;
    assert_eq!(reader.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_no_reader_joins_an_old_load() {
    let world = World::new();
    let (writer, reader) = unaware_pair(&world).await;
    world.source().latency = 5000;
    tokio::spawn(reader.read(2));
    pass(3000).await;
    world.commit(2, NEW);
    writer.evict(&2).await.unwrap();
    assert_eq!(reader.read(2).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_copy_and_a_bus_without_any_needs_none() {
    let (with, without) = World::new().outdated_pair(|builder| builder).await;
    for _ in 0..60 {
        heartbeat(&with);
        pass(1000).await;
    }
    for instance in [with, without] {
        instance.read(1).await;
        assert_eq!((instance.stats().local_hits, instance.stats().degraded), (1, false));
    }
}
