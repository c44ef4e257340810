//! An entry that has only grown old stands in for a source that fails or is slow.

use std::{io, sync::Arc};

use cocache_core::{CoherentCache, Loaded, Provenance};
use futures_util::future::join_all;

use crate::{
    link::Health,
    world::{Builder, Instance, NEW, OLD, World, ms, pass, timed},
};

fn with_grace(builder: Builder) -> Builder {
    builder.ttl(ms(1000)).ttl_amplitude(ms(0)).grace(ms(100_000))
}

/// The keys 1 and 2 have just expired, and the source fails.
async fn expire(world: &World, cache: &CoherentCache<u32, u32>) {
    cache.get_many(&[1, 2]).await.unwrap();
    pass(1000).await;
    world.commit(1, NEW);
    let mut source = world.source();
    (source.failing, source.loads) = (true, 0);
}

/// With a shared tier and without.
async fn both_kinds(configure: fn(Builder) -> Builder) -> [(World, CoherentCache<u32, u32>); 2] {
    let (shared, local) = (World::new(), World::new());
    let caches = (
        shared.instance_with(configure).await.cache,
        configure(local.local_builder()).build().await.unwrap(),
    );
    [(shared, caches.0), (local, caches.1)]
}

async fn outage(world: &World) -> Instance {
    let instance = world.instance_with(with_grace).await;
    expire(world, &instance).await;
    instance
}

#[tokio::test(start_paused = true)]
async fn a_failing_source_is_tried_with_backoff_until_it_is_back() {
    for (world, cache) in both_kinds(with_grace).await {
        expire(&world, &cache).await;
        let mut tries = Vec::new();
        for tenth in 0..400 {
            let loads = world.source().loads;
            assert_eq!(cache.get(&1).await.unwrap(), Some(Arc::new(OLD)));
            tries.extend((world.source().loads > loads).then_some(tenth / 10));
            pass(100).await;
        }
        assert_eq!((tries, cache.stats().grace_answers), (vec![0, 1, 3, 7, 15, 25, 35], 400));
        world.source().failing = false;
        pass(5000).await;
        assert_eq!(cache.get(&1).await.unwrap(), Some(Arc::new(NEW)));
    }
}

#[tokio::test(start_paused = true)]
async fn grace_ends_with_its_time_and_with_an_eviction() {
    for (world, cache) in both_kinds(with_grace).await {
        expire(&world, &cache).await;
        cache.get_many(&[1, 2]).await.unwrap();
        cache.evict(&2).await.unwrap();
        cache.get(&2).await.unwrap_err();
        pass(99_999).await;
        let entry = cache.get_cache(&1).await.unwrap().unwrap();
        assert_eq!(entry.ttl_at().remaining(world.clock.now()), Some(ms(1)));
        pass(1).await;
        cache.get(&1).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn grace_does_not_extend_a_copy_past_local_ttl() {
    let world = World::new();
    let cache = with_grace(world.local_builder()).local_ttl(ms(1500)).build().await.unwrap();
    expire(&world, &cache).await;
    cache.get(&1).await.unwrap();
    pass(500).await;
    cache.get(&1).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_batch_fails_only_if_some_key_has_nothing_to_stand_in() {
    let world = World::new();
    let instance = outage(&world).await;
    instance.get_many(&[1, 3, 2]).await.unwrap_err();
    let loads = world.source().loads;
    assert_eq!(
        instance.get_many(&[2, 1]).await.unwrap(),
        [OLD, OLD].map(|old| Some(Arc::new(old)))
    );
    assert_eq!(world.source().loads, loads);
}

#[tokio::test(start_paused = true)]
async fn many_callers_with_loaders_of_their_own_try_the_source_once() {
    let world = World::new();
    let instance = outage(&world).await;
    world.source().latency = 10;
    let reads = join_all((0..100).map(|_| instance.get_with(&1, || world.clone().load(1)))).await;
    assert!(reads.into_iter().all(|read| read.unwrap() == Some(Arc::new(OLD))));
    assert_eq!(world.source().loads, 1);
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_is_only_queued_ends_the_grace_of_a_hanging_load() {
    let world = World::new();
    let instance = outage(&world).await;
    world.source().latency = 100;
    let (read, ()) = tokio::join!(instance.get(&1), async {
        pass(90).await;
        instance.link.state().store = Health::Failing(cocache_core::ErrorKind::Refused);
        instance.evict(&1).await.unwrap();
        pass(1).await;
        instance.link.state().store = Health::Up;
    });
    read.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn without_the_bus_grace_is_checked_each_degraded_ttl_or_not_given() {
    let world = World::new();
    let strict = world.instance_with(|builder| with_grace(builder).degraded_ttl(ms(0))).await;
    let deaf = outage(&world).await;
    for instance in [&strict, &deaf] {
        instance.link.disconnect();
    }
    strict.get(&1).await.unwrap_err();
    for _ in 0..4 {
        pass(1000).await;
        assert_eq!(deaf.read(1).await, OLD);
    }
    strict.evict(&1).await.unwrap();
    pass(1000).await;
    deaf.get(&1).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_costs_soft_timeout_and_goes_on() {
    for (world, cache) in both_kinds(|builder| with_grace(builder).soft_timeout(ms(50))).await {
        expire(&world, &cache).await;
        {
            let mut source = world.source();
            (source.failing, source.latency) = (false, 400);
        }
        let read = async |key| timed(async { *cache.get(&key).await.unwrap().unwrap() }).await;
        assert_eq!(tokio::join!(read(1), read(1)), ((OLD, 50), (OLD, 50)));
        assert_eq!((read(1).await, read(3).await), ((OLD, 0), (OLD, 400)));
        assert_eq!((read(1).await, world.source().loads), ((NEW, 0), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_says_where_it_came_from_and_how_old_it_is() {
    let world = World::new();
    let (first, second) =
        (world.instance_with(with_grace).await, world.instance_with(with_grace).await);
    let mut answers = Vec::new();
    for instance in [&first, &first, &second, &second, &second] {
        let answer = instance.get_answer(&1).await.unwrap().unwrap();
        answers.push((answer.provenance(), answer.age().unwrap().as_millis()));
        world.source().failing = true;
        pass(400).await;
    }
    let expected = [
        Provenance::Loaded,
        Provenance::Local,
        Provenance::Shared,
        Provenance::Grace,
        Provenance::Grace,
    ];
    assert_eq!(answers, expected.into_iter().zip([0, 400, 800, 1200, 1600]).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_ttl_can_come_from_the_value_or_the_loader() {
    let world = World::new();
    let instance =
        world.instance_with(|builder| builder.value_ttl(|value| ms((*value).into()))).await;
    let left =
        async |key| instance.get_ttl_at(&key).await.unwrap().unwrap().remaining(world.clock.now());
    world.commit(2, 0);
    instance.set(&3, NEW).await.unwrap();
    assert_eq!([left(1).await, left(3).await], [Some(ms(100)), Some(ms(200))]);
    assert_eq!((instance.read(2).await, world.shared(2).await), (0, None));

    for (key, loaded, stored) in
        [(4, Loaded::new(7).with_ttl(ms(5000)), Some(7)), (5, Loaded::new(7).uncached(), None)]
    {
        let read = instance.get_with_ttl(&key, async || io::Result::Ok(Some(loaded))).await;
        pass(1000).await;
        assert_eq!((read.unwrap(), world.shared(key).await), (Some(Arc::new(7)), stored));
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_answer_that_is_not_cached_ends_grace() {
    let uncached_if_new =
        |builder| with_grace(builder).value_ttl(|row| ms(if *row == NEW { 0 } else { 1000 }));
    for (world, cache) in both_kinds(uncached_if_new).await {
        expire(&world, &cache).await;
        world.source().failing = false;
        assert_eq!(cache.get(&1).await.unwrap().as_deref(), Some(&NEW));
        world.source().failing = true;
        cache.get(&1).await.unwrap_err();
        assert_eq!(cache.get(&2).await.unwrap().as_deref(), Some(&OLD));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_says_not_found_ends_grace() {
    async fn deleted<T>() -> io::Result<T> {
        Err(io::ErrorKind::NotFound.into())
    }
    for (world, cache) in both_kinds(with_grace).await {
        expire(&world, &cache).await;
        cache.get_with(&1, deleted).await.unwrap_err();
        cache.get(&1).await.expect_err("nor does the row come back when the source fails");
        assert_eq!(cache.get(&2).await.unwrap().as_deref(), Some(&OLD));
    }

    let world = World::new();
    outage(&world).await;
    let single = world.instance_with(|builder| with_grace(builder).source(|_| deleted())).await;
    single.get(&1).await.unwrap_err();
    let batch = |builder| with_grace(builder).batch_source(|_| deleted::<Vec<_>>());
    world.instance_with(batch).await.get_many(&[2, 3]).await.unwrap_err();
    world.instance_with(with_grace).await.get(&2).await.unwrap_err();
}
