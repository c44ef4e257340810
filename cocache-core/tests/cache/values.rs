//! Values that the store cannot take or give back.

use std::io;

use cocache_core::ErrorKind;

use crate::{
    link::Health,
    world::{NEW, OLD, World, pass, timed},
};

#[tokio::test(start_paused = true)]
async fn a_set_that_is_too_large_is_an_error_and_evicts() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().too_large = true;
    assert_eq!(writer.set(&1, NEW).await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!((peer.read(1).await, writer.stats().degraded), (NEW, false));
}

#[tokio::test(start_paused = true)]
async fn a_write_through_that_is_too_large_ends_its_fence() {
    let world = World::new();
    let (writer, peer) = world.outdated_pair(|builder| builder).await;
    writer.link.state().too_large = true;
    writer.write_through(&1, async { io::Result::Ok(NEW) }).await.unwrap();
    assert_eq!((peer.read(1).await, world.shared(1).await), (NEW, Some(NEW)));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_too_large_is_not_kept_and_frees_its_lease() {
    let world = World::new();
    let (instance, peer) = (world.instance().await, world.instance().await);
    instance.link.state().too_large = true;
    assert_eq!((instance.read(1).await, instance.stats().local_size), (OLD, 0));
    pass(1).await;
    assert_eq!(timed(peer.read(1)).await, (OLD, 0));
}

#[tokio::test(start_paused = true)]
async fn garbage_is_a_miss_that_fills_the_shared_tier_even_when_strict() {
    let world = World::new();
    let instance = world.instance_with(|builder| builder.strict(true)).await;
    instance.link.state().reads = Health::Failing(ErrorKind::Undecodable);
    assert_eq!((instance.read(1).await, world.shared(1).await), (OLD, Some(OLD)));

    instance.link.state().reads = Health::Failing(ErrorKind::Refused);
    assert_eq!(instance.get(&2).await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_gives_too_few_answers_is_a_miss() {
    let instance = World::new().instance().await;
    instance.link.state().short_answers = true;
    assert_eq!(instance.read(1).await, OLD);
    let error = instance.stats().last_error.unwrap().to_string();
    assert!(error.contains("0 answers for 1 keys"), "{error}");
}
