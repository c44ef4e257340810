//! Reads that see every write which has returned on any instance.

use std::{io, sync::Arc};

use cocache_core::{
    BloomKeyFilter, CoherentCache, ErrorKind, LoadError, NoOpBus, Provenance, Tag, fresh,
    track_writes,
};
use futures_util::future::join_all;

use crate::{
    link::{DOWN, Health},
    world::{Builder, Instance, NEW, OLD, World, ms, pass, timed},
};

/// Two instances with copies of the key 1. The second hears events only when it catches up.
async fn pair(world: &World, configure: impl Fn(Builder) -> Builder) -> (Instance, Instance) {
    let (writer, reader) = world.outdated_pair(configure).await;
    reader.link.hold_events().await;
    (writer, reader)
}

#[tokio::test(start_paused = true)]
async fn a_scope_sees_a_write_whose_event_is_late_and_waits_once() {
    let world = World::new();
    let (writer, reader) = pair(&world, |it| it).await;
    reader.read(2).await;
    reader.link.state().pings = Health::Slow(ms(5));
    writer.evict(&1).await.unwrap();
    assert_eq!(reader.read(1).await, OLD);

    let before = reader.stats();
    let reads = async { [reader.read(1).await, reader.read(2).await, reader.read(2).await] };
    assert_eq!(timed(fresh(reads)).await, ([NEW, OLD, OLD], 5));
    let stats = reader.stats();
    assert_eq!((stats.fresh_reads, stats.fresh_waits, stats.fresh_pings), (3, 1, 1));
    assert_eq!(stats.local_hits - before.local_hits, 2);
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_read_is_covered_in_a_scope_and_in_a_fresh_cache() {
    for is_declared in [false, true] {
        let world = World::new();
        let (writer, reader) = pair(&world, |it| it.fresh(is_declared)).await;
        for kind in 0..4 {
            world.commit(1, NEW + kind);
            writer.evict(&1).await.unwrap();
            let read = async {
                match kind {
                    0 => reader.get(&1).await.unwrap(),
                    1 => reader.get_many(&[1, 2]).await.unwrap().remove(0),
                    2 => reader.get_answer(&1).await.unwrap().unwrap().into_value(),
                    _ => reader.get_with(&1, || world.clone().load(1)).await.unwrap(),
                }
            };
            let value = if is_declared { read.await } else { fresh(read).await };
            assert_eq!(value, Some(Arc::new(NEW + kind)), "{is_declared} {kind}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_evictions_of_tags_are_waited_for_too() {
    let world = World::new();
    let ((far, _), (near, link)) = (world.tags().await, world.tags().await);
    let reader = world.instance_with(|it| it.tags(&near).key_tags(|_| [Tag::new("t", 1)])).await;
    reader.read(1).await;
    link.hold_events().await;
    world.commit(1, NEW);
    far.evict([Tag::new("t", 1)]).await.unwrap();
    assert_eq!((reader.read(1).await, fresh(reader.read(1)).await), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn the_key_filter_answers_only_after_it_has_heard_of_a_new_key() {
    let world = World::new();
    let filtered = |it: Builder| {
        let filter = BloomKeyFilter::new(100, 0.001).unwrap();
        it.key_filter(filter).key_listing(|| async { io::Result::Ok([1]) })
    };
    let (writer, reader) = pair(&world, filtered).await;
    writer.evict(&7).await.unwrap();
    assert_eq!(reader.get(&7).await.unwrap(), None);
    assert_eq!(fresh(reader.get_many(&[7, 8])).await.unwrap(), [Some(OLD.into()), None]);
}

#[tokio::test(start_paused = true)]
async fn it_refuses_a_load_that_was_running_under_a_fence_and_shares_the_next() {
    let world = World::new();
    let (writer, reader) = (world.instance().await, world.instance().await);
    let _write = writer.begin_write([&1]).await;
    world.source().latency = 100;
    let before_commit = tokio::spawn(reader.read(1));
    pass(10).await;
    world.commit(1, NEW);
    let (plain, many) =
        tokio::join!(reader.read(1), join_all((0..50).map(|_| fresh(reader.read(1)))));
    assert_eq!((before_commit.await.unwrap(), plain, many), (OLD, OLD, vec![NEW; 50]));
    assert_eq!(world.source().loads, 2);
}

#[tokio::test(start_paused = true)]
async fn it_shares_a_running_load_that_has_a_lease() {
    let world = World::new();
    let reader = world.instance().await;
    world.source().latency = 100;
    let first = tokio::spawn(reader.read(1));
    pass(10).await;
    assert_eq!((timed(fresh(reader.read(1))).await, first.await.unwrap()), ((OLD, 90), OLD));
    assert_eq!(world.source().loads, 1);
}

#[tokio::test(start_paused = true)]
async fn it_takes_no_error_from_a_load_that_was_running() {
    let world = World::new();
    let reader = world.instance().await;
    (world.source().latency, world.source().failing) = (100, true);
    let first = reader.cache.clone();
    let first = tokio::spawn(async move { first.get(&1).await });
    pass(10).await;
    world.source().failing = false;
    assert_eq!(fresh(reader.read(1)).await, OLD);
    assert!(first.await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn it_refuses_a_copy_that_was_made_without_the_store() {
    let world = World::new();
    let (writer, reader) = (world.instance().await, world.instance().await);
    let _write = writer.begin_write([&1]).await;
    reader.link.state().store = DOWN;
    reader.read(1).await;
    world.commit(1, NEW);
    assert_eq!((reader.read(1).await, fresh(reader.read(1)).await), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn without_an_answer_from_the_bus_it_goes_to_the_source_after_one_timeout() {
    let world = World::new();
    let (_, reader) = pair(&world, |it| it.grace(ms(60_000))).await;
    reader.link.state().pings = Health::Frozen;
    let reads = async { [reader.read(1).await, reader.read(1).await] };
    assert_eq!(timed(fresh(reads)).await, ([NEW; 2], 500));
    assert_eq!(reader.stats().fresh_bypasses, 2);
    let newcomer = world.instance_with(|it| it.grace(ms(60_000))).await;
    assert_eq!(newcomer.read(1).await, OLD, "a load without a lease must not reach the store");

    world.source().failing = true;
    assert_eq!(fresh(reader.get(&1)).await.unwrap_err().kind(), ErrorKind::Source);
}

#[tokio::test(start_paused = true)]
async fn so_do_the_reads_inside_its_load() {
    let world = World::new();
    let (_, rows) = pair(&world, |it| it).await;
    let pages = world.sourceless_instance(|it| it.name("page").fresh(true)).await;
    (rows.link.state().pings, pages.link.state().pings) = (DOWN, DOWN);
    assert_eq!(
        pages
            .get_with(&1, || async { rows.get(&1).await.map(|it| it.map(|it| *it)) })
            .await
            .unwrap(),
        Some(NEW.into())
    );
}

#[tokio::test(start_paused = true)]
async fn reads_that_go_to_the_source_keep_to_the_limit_on_loads() {
    let world = World::new();
    let reader = world.instance_with(|it| it.max_concurrent_loads(2)).await;
    (reader.link.state().pings, world.source().latency) = (DOWN, 100);
    let (_, took) = timed(join_all((1..=6).map(|key| fresh(reader.read(key))))).await;
    assert_eq!((reader.stats().fresh_bypasses, took), (6, 300));
}

#[tokio::test(start_paused = true)]
async fn a_flood_without_the_bus_keeps_one_load_running() {
    let world = World::new();
    let reader = world.instance().await;
    reader.link.disconnect();
    // Longer than `degraded_ttl`, after which a plain read would start another.
    (reader.link.state().pings, world.source().latency) = (DOWN, 2000);
    let arrivals = (0..600).map(|number| {
        let reader = reader.clone();
        tokio::spawn(async move {
            pass(number * 10).await;
            fresh(reader.read(1)).await
        })
    });
    let (_, took) = timed(join_all(arrivals.collect::<Vec<_>>())).await;
    assert_eq!((world.source().loads, took), (4, 8000));
}

#[tokio::test(start_paused = true)]
async fn so_does_one_whose_loads_fail_and_keep_their_errors() {
    let world = World::new();
    let reader = world.instance().await;
    reader.link.state().pings = DOWN;
    (world.source().latency, world.source().failing) = (100, true);
    let reads = (0..10).map(|_| fresh(reader.get_with(&1, || world.clone().load(1))));
    assert_eq!(timed(join_all(reads)).await.1, 1000);
}

#[tokio::test(start_paused = true)]
async fn nobody_queues_behind_such_loads_for_longer_than_the_load_timeout() {
    let world = World::new();
    let reader = world.instance_with(|it| it.load_timeout(ms(450))).await;
    reader.link.state().pings = DOWN;
    (world.source().latency, world.source().failing) = (100, true);
    let reads = (0..10).map(|_| fresh(reader.get_with(&1, || world.clone().load(1))));
    let (results, took) = timed(join_all(reads)).await;
    let is_late =
        |it: &_| matches!(it, Err(LoadError::Cache(it)) if it.kind() == ErrorKind::Timeout);
    assert_eq!((results.into_iter().filter(is_late).count(), took), (5, 500));
}

/// A cache whose source reads `rows`, after 100 ms.
async fn pages_of(world: &World, rows: Instance) -> Instance {
    let page = move |key| {
        let rows = rows.clone();
        async move {
            pass(100).await;
            rows.get(&key).await.map(|row| row.map(|row| *row))
        }
    };
    world.sourceless_instance(|it| it.name("page").source(page)).await
}

#[tokio::test(start_paused = true)]
async fn its_error_is_not_given_to_a_plain_read_that_has_grace() {
    let world = World::new();
    let rows = world.instance_with(|it| it.ttl(ms(1000)).grace(ms(60_000))).await;
    rows.read(1).await;
    pass(2000).await;
    world.source().failing = true;
    let pages = pages_of(&world, rows).await;
    let plain = async {
        pass(10).await;
        pages.read(1).await
    };
    let (of_fresh, of_plain) = tokio::join!(fresh(pages.get(&1)), plain);
    assert_eq!((of_fresh.is_err(), of_plain), (true, OLD));
}

#[tokio::test(start_paused = true)]
async fn plain_reads_behind_failing_fresh_ones_do_not_load_each_for_itself() {
    let world = World::new();
    let reader = world.instance().await;
    (world.source().latency, world.source().failing) = (100, true);
    let arrivals = (0..20).map(|number| {
        let reader = reader.clone();
        tokio::spawn(async move {
            pass(number).await;
            if number < 2 { fresh(reader.get(&1)).await } else { reader.get(&1).await }
        })
    });
    let results = join_all(arrivals.collect::<Vec<_>>()).await;
    assert!(results.into_iter().all(|read| read.unwrap().is_err()));
    assert_eq!(world.source().loads, 2);
}

#[tokio::test(start_paused = true)]
async fn a_scope_waits_for_a_silent_bus_once_though_its_loads_renew_it() {
    let world = World::new();
    let rows = world.instance().await;
    let pages = pages_of(&world, rows.clone()).await;
    (rows.link.state().pings, pages.link.state().pings) = (Health::Frozen, DOWN);
    let reads = fresh(async { [pages.read(1).await, pages.read(2).await] });
    assert_eq!(timed(reads).await, ([OLD; 2], 100 + 500 + 100));
}

#[tokio::test(start_paused = true)]
async fn a_load_without_the_bus_does_not_rest_on_what_its_leaders_scope_has_heard() {
    let world = World::new();
    let rows = world.instance().await;
    let pages = pages_of(&world, rows.clone()).await;
    let read = fresh(async {
        rows.read(1).await;
        // The store is a master that has been replaced, and has not seen this write.
        (rows.link.state().pings, pages.link.state().pings) = (DOWN, DOWN);
        world.commit(1, NEW);
        pages.read(1).await
    });
    assert_eq!(read.await, NEW);
}

#[tokio::test(start_paused = true)]
async fn the_load_of_a_fresh_cache_takes_no_input_under_grace() {
    let world = World::new();
    let (writer, rows) = pair(&world, |it| it.grace(ms(60_000))).await;
    writer.evict(&1).await.unwrap();
    world.source().failing = true;
    let pages = world.sourceless_instance(|it| it.name("page").fresh(true)).await;
    let page = || async { rows.get(&1).await.map(|row| row.map(|row| *row)) };
    assert!(pages.get_with(&1, page).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_a_source_fails_when_it_cannot_know() {
    let world = World::new();
    let notes = world.sourceless_instance(|it| it).await;
    notes.set(&1, OLD).await.unwrap();
    notes.link.state().pings = DOWN;
    assert_eq!(fresh(notes.get(&1)).await.unwrap_err().kind(), ErrorKind::Unavailable);
    (notes.link.state().pings, notes.link.state().store) = (Health::Up, DOWN);
    assert_eq!(fresh(notes.get(&1)).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn grace_answers_it_unless_an_eviction_has_ended_that() {
    let world = World::new();
    let (writer, reader) = pair(&world, |it| it.ttl(ms(1000)).grace(ms(60_000))).await;
    pass(2000).await;
    world.source().failing = true;
    let answer = fresh(reader.get_answer(&1)).await.unwrap().unwrap();
    assert_eq!(answer.provenance(), Provenance::Grace);
    writer.evict(&1).await.unwrap();
    assert_eq!(reader.read(1).await, OLD);
    assert_eq!(fresh(reader.get(&1)).await.unwrap_err().kind(), ErrorKind::Source);
}

#[tokio::test(start_paused = true)]
async fn on_a_bus_that_cannot_catch_up_it_skips_the_local_tier() {
    let world = World::new();
    let (writer, reader) = world.outdated_pair(|it| it.bus(Arc::new(NoOpBus))).await;
    writer.set(&1, NEW).await.unwrap();
    assert_eq!((reader.read(1).await, fresh(reader.read(1)).await), (OLD, NEW));
    assert_eq!(world.source().loads, 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_with_no_peers_needs_no_wait() {
    let cache: CoherentCache<u32, u32> = World::new().local_builder().build().await.unwrap();
    fresh(async { cache.get(&1).await.and(cache.get(&1).await) }).await.unwrap();
    let stats = cache.stats();
    assert_eq!((stats.local_hits, stats.fresh_waits), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_write_is_tracked_and_no_read() {
    let world = World::new();
    let (cache, (tags, _)) = (world.instance().await, world.tags().await);
    let nested = async { track_writes(cache.evict(&1)).await.1 };
    let tracked = [
        track_writes(cache.read(1)).await.1,
        track_writes(cache.set(&1, 1)).await.1,
        track_writes(cache.update(&1, async { Err::<(), ()>(()) })).await.1,
        track_writes(cache.clear()).await.1,
        track_writes(tags.evict([Tag::new("t", 1)])).await.1,
        track_writes(nested).await.1,
    ];
    assert_eq!(tracked, [false, true, true, true, true, true]);
}
