//! Writes that do not touch the source unless their fence is up.

use std::{io, sync::Arc};

use cocache_core::{ErrorKind, LocalBus, Tag, Tags, TagsBuilder, UpdateError, transaction};

use crate::{
    link::{DOWN, Health, Link},
    world::{Builder, NEW, OLD, World, ms, pass, timed},
};

async fn commit(world: &World) -> io::Result<u32> {
    world.commit(1, NEW);
    std::future::ready(Ok(NEW)).await
}

fn is_unfenced<T>(written: &Result<T, UpdateError<io::Error>>) -> bool {
    matches!(written, Err(UpdateError::Cache(error)) if error.kind() == ErrorKind::Unfenced)
}

async fn requiring_tags(world: &World) -> (Tags, Link<String>) {
    let (_, link) = world.tags().await;
    let builder = TagsBuilder::new(Arc::new(link.clone()), Arc::new(link.clone()));
    (builder.clock(world.clock).require_fences(true).build().await.unwrap(), link)
}

#[tokio::test(start_paused = true)]
async fn a_write_fails_untouched_if_the_store_or_the_bus_lacks_its_fence() {
    for (store, bus) in [(DOWN, Health::Up), (Health::Frozen, Health::Up), (Health::Up, DOWN)] {
        let world = World::new();
        let cache = world.instance_with(|it| it.require_fences(true)).await;
        (cache.link.state().store, cache.link.state().bus) = (store, bus);
        assert!(is_unfenced(&cache.try_update(&1, commit(&world)).await));
        assert!(is_unfenced(&cache.try_write_through(&1, commit(&world)).await));
        assert_eq!(cache.try_begin_write([&1]).await.unwrap_err().kind(), ErrorKind::Unfenced);
        assert_eq!((cache.read(1).await, cache.stats().unfenced_writes), (OLD, 3));

        (cache.link.state().store, cache.link.state().bus) = (Health::Up, Health::Up);
        pass(1000).await;
        cache.try_write_through(&1, commit(&world)).await.unwrap();
        assert_eq!(world.shared(1).await, Some(NEW), "no fence of a refused write is left");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_cache_requires_them_unless_it_is_told_not_to() {
    for (is_fresh, told, requires) in
        [(false, None, false), (true, None, true), (true, Some(false), false)]
    {
        let world = World::new();
        let configure = |it| told.into_iter().fold(it, Builder::require_fences).fresh(is_fresh);
        let cache = world.instance_with(configure).await;
        cache.link.state().store = DOWN;
        assert_eq!(is_unfenced(&cache.try_update(&1, commit(&world)).await), requires);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_cannot_fail_waits_for_its_fence() {
    let world = World::new();
    let cache = world.instance_with(|it| it.require_fences(true)).await;
    cache.link.state().store = DOWN;
    let heal = async {
        pass(5000).await;
        assert_eq!(cache.read(1).await, OLD);
        cache.link.state().store = Health::Up;
    };
    let ((written, took), ()) = tokio::join!(timed(cache.update(&1, commit(&world))), heal);
    assert!(written.is_ok() && (5000..6500).contains(&took), "{took} ms");
}

#[tokio::test(start_paused = true)]
async fn in_a_transaction_an_eviction_is_a_fence_and_fails_too() {
    let cache = World::new().instance_with(|it| it.require_fences(true)).await;
    cache.link.state().store = DOWN;
    assert!(cache.evict(&1).await.is_ok(), "outside one, its commit is behind it");
    for refused in [transaction(cache.evict(&1)).await, transaction(cache.set(&1, NEW)).await] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unfenced);
    }
}

#[tokio::test(start_paused = true)]
async fn tags_can_require_theirs_and_have_to_if_their_cache_does() {
    let (world, tag) = (World::new(), || [Tag::new("t", 1)]);
    let ((lax, _), (tags, link)) = (world.tags().await, requiring_tags(&world).await);
    let refused = world.local_builder().fresh(true).tags(&lax).build().await.unwrap_err();
    assert!(refused.to_string().contains("`Tags::builder`"), "{refused}");

    let cache = world.instance_with(|it| it.fresh(true).tags(&tags)).await;
    link.state().store = DOWN;
    assert!(is_unfenced(&tags.update(tag(), commit(&world)).await));
    let refused = cache.begin_write_with_tags([&1], tag()).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unfenced);
    assert_eq!((cache.read(1).await, world.shared(1).await), (OLD, Some(OLD)));
}

#[tokio::test(start_paused = true)]
async fn a_fence_does_not_count_if_the_master_has_changed_meanwhile() {
    let world = World::new();
    let cache = world.instance_with(|it| it.require_fences(true)).await;
    cache.link.state().store = Health::Slow(ms(10));
    let fail_over = async {
        pass(5).await;
        cache.link.subscriber().on_failover();
    };
    assert!(is_unfenced(&tokio::join!(cache.try_update(&1, commit(&world)), fail_over).0));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_replicas_needs_required_fences_and_a_store_that_can() {
    let world = World::new();
    let waiting = || world.local_builder().wait_for_replicas(1);
    assert_eq!(waiting().build().await.unwrap_err().kind(), ErrorKind::Unsupported);
    let in_memory = || waiting().backend(&cocache_core::MemoryBackend::new());
    assert_eq!(
        in_memory().require_fences(false).build().await.unwrap_err().kind(),
        ErrorKind::Config
    );
    in_memory().build().await.unwrap().try_update(&1, commit(&world)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn instances_that_share_no_fences_cannot_require_them() {
    let builder = || World::new().local_builder().bus(Arc::new(LocalBus::new())).fresh(true);
    let error = builder().build().await.unwrap_err();
    assert!(error.to_string().contains("needs a store with fences"), "{error}");
    builder().require_fences(false).build().await.unwrap();
}
