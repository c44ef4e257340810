//! Streams of one key's value.

use std::{sync::Arc, time::Duration};

use cocache_core::{Error, Watch, watch};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::{
    derived::Process,
    world::{NEW, OLD, World, ms, pass},
};

/// The next value, unless none comes within `millis`.
async fn next(watch: &mut Watch<Option<Arc<u32>>, Error>, millis: u64) -> Option<u32> {
    Some(*timeout(ms(millis), watch.next()).await.ok()?.unwrap().unwrap().unwrap())
}

#[tokio::test(start_paused = true)]
async fn many_watchers_get_each_change_from_another_instance_for_one_load() {
    let world = World::new();
    let (writer, peer) = (world.instance().await, world.instance().await);
    world.source().latency = 5;
    let mut watches: Vec<_> = (0..100).map(|_| peer.watch(&1)).collect();
    for (loads, value) in [(1, OLD), (2, NEW), (3, OLD)] {
        assert_eq!(join_all(watches.iter_mut().map(|it| next(it, 10))).await, [Some(value); 100]);
        assert_eq!(world.source().loads, loads);
        world.commit(1, OLD + NEW - value);
        writer.evict(&1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_watcher_gets_the_newest_value_and_none_twice() {
    let world = World::new();
    let cache = world.instance().await;
    let mut watch = cache.watch(&1);
    assert_eq!(next(&mut watch, 1).await, Some(OLD));
    for values in [[1, 2, 3], [4, 5, 3]] {
        for value in values {
            cache.set(&1, value).await.unwrap();
            pass(1).await;
        }
        assert_eq!(next(&mut watch, 10).await, Some(3).filter(|_| values[0] == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_not_missed_through_an_expiry_a_lost_subscription_or_a_dead_writer() {
    let world = World::new();
    let start =
        async || world.instance_with(|it| it.ttl(ms(60_000)).ttl_amplitude(Duration::ZERO)).await;
    let (writer, peer) = (start().await, start().await);
    let mut watch = peer.watch(&1);
    assert_eq!(next(&mut watch, 1).await, Some(OLD));
    world.commit(1, 1);
    assert_eq!((next(&mut watch, 59_000).await, next(&mut watch, 1200).await), (None, Some(1)));

    peer.link.disconnect();
    pass(1).await;
    writer.set(&1, 2).await.unwrap();
    assert_eq!(next(&mut watch, 1100).await, Some(2));
    peer.link.reconnect().await;
    pass(1).await;
    peer.link.deafen();
    writer.set(&1, 3).await.unwrap();
    peer.link.reconnect().await;
    assert_eq!(next(&mut watch, 1).await, Some(3));

    world.commit(1, 3);
    let _never_finished = writer.begin_write([&1]).await;
    pass(1).await;
    world.commit(1, 4);
    assert_eq!(next(&mut watch, 1100).await, Some(4));
}

#[tokio::test(start_paused = true)]
async fn it_goes_on_after_an_error_and_ends_with_its_cache() {
    let world = World::new();
    let cache = world.instance().await;
    world.source().failing = true;
    let mut watch = cache.watch(&1);
    watch.next().await.unwrap().unwrap_err();
    world.source().failing = false;
    assert_eq!(next(&mut watch, 1100).await, Some(OLD));
    cache.close().await.unwrap();
    assert!(watch.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_dropped_loads_no_more() {
    let world = World::new();
    let cache = world.instance().await;
    assert_eq!(next(&mut cache.watch(&1), 1).await, Some(OLD));
    cache.evict(&1).await.unwrap();
    pass(10_000).await;
    assert_eq!(world.source().loads, 1);
}

#[tokio::test(start_paused = true)]
async fn a_derived_value_and_any_read_of_several_change_with_their_inputs() {
    let world = World::new();
    let (writer, peer) = (Process::start(&world).await, Process::start(&world).await);
    writer.pages.read(1).await;
    let (mut page, rows) = (peer.pages.watch(&1), peer.rows.clone());
    let mut sum = watch(move || {
        let (first, second) = (rows.read(1), rows.read(2));
        async move { Ok::<_, Error>(Some(Arc::new(first.await + second.await))) }
    });
    assert_eq!((next(&mut page, 5).await, next(&mut sum, 5).await), (Some(OLD), Some(2 * OLD)));
    writer.rows.set(&1, NEW).await.unwrap();
    assert_eq!((next(&mut page, 5).await, next(&mut sum, 5).await), (Some(NEW), Some(NEW + OLD)));
    writer.rows.set(&2, NEW).await.unwrap();
    assert_eq!((next(&mut page, 5).await, next(&mut sum, 5).await), (None, Some(2 * NEW)));
}
