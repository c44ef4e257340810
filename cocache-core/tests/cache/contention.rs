//! Loads that come to nothing, that are too many, or that wait for each other.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use cocache_core::{BoxError, CoherentCache, ErrorKind};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::world::{Instance, OLD, World, ms, pass, timed};

async fn fleet(world: &World) -> Vec<Instance> {
    join_all((0..4).map(|_| world.instance())).await
}

/// The longest of 200 reads of the key 1 on each instance, one after the other.
async fn slowest_read(fleet: &[Instance]) -> u128 {
    let reads = async |instance: &Instance| {
        let mut slowest = 0;
        for _ in 0..200 {
            slowest = slowest.max(timed(instance.get(&1)).await.1);
            pass(1).await;
        }
        slowest
    };
    join_all(fleet.iter().map(reads)).await.into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_key_that_keeps_being_evicted_keeps_nobody_waiting_long() {
    let world = World::new();
    let (fleet, writer) = (fleet(&world).await, world.instance().await);
    world.source().latency = 20;
    tokio::spawn(async move {
        loop {
            writer.evict(&1).await.unwrap();
            pass(10).await;
        }
    });
    assert!(slowest_read(&fleet).await < 5 * 20);
}

#[tokio::test(start_paused = true)]
async fn instances_do_not_take_turns_at_a_value_that_is_too_large_or_a_source_that_fails() {
    for fails in [true, false] {
        let world = World::new();
        let fleet = fleet(&world).await;
        world.source().latency = 20;
        world.source().failing = fails;
        for instance in &fleet {
            instance.link.state().too_large = true;
        }
        assert!(slowest_read(&fleet).await < 5 * 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_cold_batch_is_loaded_once_for_the_fleet() {
    let world = World::new();
    let (fleet, keys) = (fleet(&world).await, (0..50_000).collect::<Vec<_>>());
    world.source().latency = 1;
    join_all(fleet.iter().map(async |instance| instance.get_many(&keys).await.unwrap())).await;
    assert_eq!(world.source().loads, keys.len());
}

#[tokio::test(start_paused = true)]
async fn loads_past_the_limit_wait_their_turn_within_load_timeout() {
    let world = World::new();
    let instance =
        world.instance_with(|builder| builder.max_concurrent_loads(2).load_timeout(ms(250))).await;
    world.source().latency = 100;
    let with_loader =
        timed(async { instance.get_with(&9, || world.clone().load(9)).await.is_ok() });
    let plain =
        join_all((1..=5).map(async |key| timed(async { instance.get(&key).await.is_ok() }).await));
    let (with_loader, plain) = tokio::join!(biased; with_loader, plain);
    assert_eq!(
        (with_loader, &plain[..]),
        ((true, 100), &[(true, 100), (true, 200), (true, 200), (false, 250), (false, 250)][..])
    );
    assert_eq!(instance.stats().throttled_loads, 4);
}

/// Each key below 2 is loaded from the other, after a pause. Each higher one from the next, up to 9.
async fn linked(limit: usize) -> CoherentCache<u32, u32> {
    let slot = Arc::new(OnceLock::<CoherentCache<u32, u32>>::new());
    let own = Arc::clone(&slot);
    let source = move |key| {
        let cache = own.get().unwrap().clone();
        async move {
            pass(10).await;
            let next = if key < 2 { 1 - key } else { key + 1 };
            Ok::<_, BoxError>(if key == 9 {
                Some(OLD)
            } else {
                cache.get(&next).await?.as_deref().copied()
            })
        }
    };
    let cache = CoherentCache::builder("row").source(source).max_concurrent_loads(limit).build();
    let cache = cache.await.unwrap();
    slot.get_or_init(|| cache).clone()
}

#[tokio::test(start_paused = true)]
async fn a_circle_that_is_begun_from_both_ends_is_an_error_at_once() {
    let cache = linked(10).await;
    let reads = [0, 1].map(|key| {
        let cache = cache.clone();
        tokio::spawn(async move { cache.get(&key).await })
    });
    let (reads, took) = timed(join_all(reads)).await;
    for read in reads {
        let error = read.unwrap().unwrap_err();
        assert!(error.to_string().contains(&ErrorKind::Reentrant.to_string()), "{error}");
    }
    assert!(took < 100, "{took} ms");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_reads_its_own_cache_needs_no_second_turn() {
    assert_eq!(linked(1).await.get(&2).await.unwrap(), Some(Arc::new(OLD)));
}

tokio::task_local! {
    static TENANT: u32;
}

#[tokio::test(start_paused = true)]
async fn a_task_local_is_carried_into_a_load_that_outlives_its_caller() {
    let source = |_| async {
        pass(400).await;
        io::Result::Ok(TENANT.try_get().ok())
    };
    let cache = CoherentCache::<u32, u32>::builder("row").source(source).carry_task_local(&TENANT);
    let cache = cache.build().await.unwrap();
    TENANT.scope(7, timeout(ms(250), cache.get(&1))).await.unwrap_err();
    pass(200).await;
    assert_eq!(timed(async { cache.get(&1).await.unwrap() }).await, (Some(Arc::new(7)), 0));
}
