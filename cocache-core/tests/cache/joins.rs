use std::{io, sync::Arc};

use cocache_core::{
    CacheGetter, CacheSetter, CacheValue, CoherentCache, Join, JoinCache, JoinValue, fresh,
};

use crate::world::{Instance, NEW, OLD, World, ms, pass};

type Cache = CoherentCache<u32, u32>;

/// A cache in which each key holds ten times itself, and 0 and those from 1,000 on are absent.
async fn tens(world: &World, name: &str) -> Instance {
    let source =
        |key: u32| async move { io::Result::Ok((1..1000).contains(&key).then_some(key * 10)) };
    world.instance_with(|builder| builder.name(name).source(source)).await
}

async fn start(world: &World) -> (Instance, Instance, Join<Cache, Cache, u32, u32>) {
    let (first, second) = (tens(world, "first").await, tens(world, "second").await);
    let join = Join::new(first.cache.clone(), second.cache.clone(), |value: &u32| {
        (*value != 70).then_some(*value)
    });
    (first, second, join)
}

fn parts(pair: Option<Arc<JoinValue<u32, u32>>>) -> Option<(u32, Option<u32>)> {
    pair.map(|pair| (**pair.first(), pair.second().map(|second| **second)))
}

#[tokio::test(start_paused = true)]
async fn a_batch_join_costs_two_batch_reads_and_agrees_with_single_reads() {
    let (first, second, join) = start(&World::new()).await;
    let keys = [1, 0, 7, 100, 2, 1];
    let expected = [
        Some((10, Some(100))),
        None,
        Some((70, None)),
        Some((1000, None)),
        Some((20, Some(200))),
        Some((10, Some(100))),
    ];
    assert_eq!(
        join.get_many(&keys).await.unwrap().into_iter().map(parts).collect::<Vec<_>>(),
        expected
    );
    assert_eq!([&first, &second].map(|side| side.link.state().requests.clone()), [[5; 3], [3; 3]]);
    for (key, expected) in keys.iter().zip(expected) {
        assert_eq!(parts(join.get(key).await.unwrap()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_either_side_shows_at_once_and_the_earlier_expiry_counts() {
    let world = World::new();
    let (first, second, join) = start(&world).await;
    let life = async || join.get_ttl_at(&1).await.unwrap().unwrap().remaining(world.clock.now());
    join.get(&1).await.unwrap();
    second.set_with_ttl(&10, 5, ms(2000)).await.unwrap();
    assert_eq!(
        (parts(join.get(&1).await.unwrap()), life().await),
        (Some((10, Some(5))), Some(ms(2000)))
    );
    first.set_with_ttl(&1, 30, ms(1000)).await.unwrap();
    assert_eq!(
        (parts(join.get(&1).await.unwrap()), life().await),
        (Some((30, Some(300))), Some(ms(1000)))
    );
}

#[tokio::test(start_paused = true)]
async fn set_writes_both_sides_and_evict_loads_nothing() {
    let (first, second, join) = start(&World::new()).await;
    let pair = |first: u32, second: u32| JoinValue::new(first.into(), Some(second.into()));
    join.set(&1, pair(2, 3)).await.unwrap();
    join.set_cache(&4, CacheValue::new(Some(pair(5, 6)), cocache_core::TtlAt::FOREVER))
        .await
        .unwrap();
    assert_eq!(
        [first.read(1).await, second.read(2).await, first.read(4).await, second.read(5).await],
        [2, 3, 5, 6]
    );

    join.evict(&1).await.unwrap();
    join.evict_both(&4, &5).await.unwrap();
    assert_eq!(first.stats().source_loads + second.stats().source_loads, 0);
    assert_eq!(
        [first.read(1).await, second.read(2).await, first.read(4).await, second.read(5).await],
        [10, 3, 40, 50]
    );
}

#[tokio::test(start_paused = true)]
async fn joins_nest() {
    let world = World::new();
    let (.., join) = start(&world).await;
    let by_second = |pair: &JoinValue<u32, u32>| pair.second().map(|second| **second);
    let nested: Join<_, _, _, u32> = Join::new(join, tens(&world, "third").await.cache, by_second);
    let all = nested.get(&1).await.unwrap().unwrap();
    assert_eq!(
        (parts(Some(Arc::clone(all.first()))), **all.second().unwrap()),
        (Some((10, Some(100))), 1000)
    );
}

#[tokio::test(start_paused = true)]
async fn a_fresh_scope_covers_both_sides_of_a_join() {
    let world = World::new();
    let ((writer, second), first) =
        (world.outdated_pair(|it| it).await, tens(&world, "first").await);
    let join: Join<Cache, Cache, u32, u32> =
        Join::new(first.cache, second.cache, |_: &u32| Some(1));
    second.link.hold_events().await;
    writer.evict(&1).await.unwrap();
    assert_eq!(parts(join.get(&2).await.unwrap()), Some((20, Some(OLD))));
    assert_eq!(parts(fresh(join.get(&2)).await.unwrap()), Some((20, Some(NEW))));
}

#[tokio::test(start_paused = true)]
async fn a_page_ends_with_either_side_of_a_join() {
    let world = World::new().process();
    let (first, second, join) = start(&world).await;
    let pages = world.sourceless_instance(|it| it.name("page")).await;
    let render = async || join.get(&1).await.map(|pair| parts(pair)?.1);
    let page = async || (*pages.get_with(&1, render).await.unwrap().unwrap(), pass(1).await).0;
    assert_eq!((page().await, page().await, pages.stats().source_loads), (100, 100, 1));
    second.set(&10, 5).await.unwrap();
    assert_eq!(page().await, 5);
    first.set(&1, 2).await.unwrap();
    assert_eq!(page().await, 20);
}
