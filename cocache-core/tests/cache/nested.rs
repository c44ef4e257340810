//! Pages whose loads read another cache, on a store without digests. A deaf instance stands for one whose events are late.

use std::io;

use cocache_api::CacheStore;
use cocache_core::{CoherentCache, Error, Tag, transaction};
use futures_util::future::join_all;

use crate::{
    link::{DOWN, Health},
    world::{Builder, Instance, NEW, OLD, World, ms, pass},
};

/// A process's rows, and its pages, each of which is a copy of one row.
struct Process {
    rows: Instance,
    pages: Instance,
}

impl Process {
    async fn start(world: &World, configure: impl FnOnce(Builder) -> Builder) -> Self {
        let rows = world.instance_with(configure).await;
        let inner = rows.cache.clone();
        let render = move |key| {
            let rows = inner.clone();
            async move { Ok::<_, Error>(rows.get(&key).await?.map(|row| *row)) }
        };
        Self { rows, pages: world.instance_with(|it| it.name("page").source(render)).await }
    }

    async fn write(&self, world: &World) {
        let scope = transaction(async {
            self.rows.evict(&1).await?;
            self.pages.evict(&1).await?;
            world.commit(1, NEW);
            Ok::<_, Error>(())
        });
        scope.await.unwrap();
    }
}

async fn shared_page(world: &World) -> Option<u32> {
    pass(1).await;
    world.store.get("cocache:page:1").await.unwrap()?.value().copied()
}

#[tokio::test(start_paused = true)]
async fn a_late_event_does_not_become_a_lasting_page() {
    let world = World::new();
    let (writer, peer) =
        (Process::start(&world, |it| it).await, Process::start(&world, |it| it).await);
    peer.rows.read(1).await;
    peer.rows.link.deafen();
    writer.write(&world).await;

    assert_eq!(peer.rows.read(1).await, OLD, "its event is still on its way");
    assert_eq!((peer.pages.read(1).await, shared_page(&world).await), (NEW, Some(NEW)));
    assert_eq!(writer.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn nor_does_the_late_event_of_a_tag() {
    let world = World::new();
    let ((tags, _), (peer_tags, peer_link)) = (world.tags().await, world.tags().await);
    let peer =
        Process::start(&world, |it| it.tags(&peer_tags).key_tags(|key| [Tag::new("row", key)]))
            .await;
    peer.rows.read(1).await;
    pass(1).await;
    peer_link.deafen();
    world.commit(1, NEW);
    tags.evict([Tag::new("row", 1)]).await.unwrap();

    assert_eq!((peer.rows.read(1).await, peer.pages.read(1).await), (OLD, NEW));
}

#[tokio::test(start_paused = true)]
async fn a_page_joins_no_load_from_before_the_commit() {
    let world = World::new();
    let (writer, peer) =
        (Process::start(&world, |it| it).await, Process::start(&world, |it| it).await);
    peer.rows.link.deafen();
    world.source().latency = 100;
    let older = tokio::spawn(peer.rows.read(1));
    pass(50).await;
    writer.write(&world).await;

    assert_eq!((peer.pages.read(1).await, older.await.unwrap()), (NEW, OLD));
    assert_eq!(shared_page(&world).await, Some(NEW));
}

#[tokio::test(start_paused = true)]
async fn pages_that_read_one_cold_row_share_its_load() {
    let world = World::new();
    let rows = world.instance().await;
    let pages =
        CoherentCache::<u32, u32>::builder("page").clock(world.clock).build().await.unwrap();
    world.source().latency = 100;
    let render = async || Ok::<_, Error>(rows.get(&1).await?.map(|row| *row));
    let keys: Vec<_> = (0..50).collect();
    for page in join_all(keys.iter().map(|key| pages.get_with(key, render))).await {
        assert_eq!(page.unwrap().as_deref(), Some(&OLD));
    }
    assert_eq!((world.source().loads, pages.stats().local_size), (1, 50));
}

#[tokio::test(start_paused = true)]
async fn a_page_does_not_outlive_its_row() {
    let world = World::new();
    let process = Process::start(&world, |it| it.ttl(ms(10_000)).ttl_amplitude(ms(0))).await;
    process.rows.read(1).await;
    pass(4000).await;
    process.pages.read(1).await;
    world.commit(1, NEW);
    pass(5999).await;
    assert_eq!(process.pages.read(1).await, OLD);
    pass(1).await;
    assert_eq!(process.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_page_is_not_cached_while_its_row_is_being_written() {
    let world = World::new();
    let process = Process::start(&world, |it| it).await;
    let write = process.rows.begin_write([&1]).await;
    assert_eq!((process.pages.read(1).await, shared_page(&world).await), (OLD, None));
    world.commit(1, NEW);
    write.finish().await;
    assert_eq!((process.pages.read(1).await, shared_page(&world).await), (NEW, Some(NEW)));
}

#[tokio::test(start_paused = true)]
async fn a_page_is_not_cached_from_a_row_under_grace_or_from_an_error() {
    let world = World::new();
    let process = Process::start(&world, |it| it.ttl(ms(1000)).grace(ms(100_000))).await;
    process.rows.read(1).await;
    pass(2000).await;
    world.source().failing = true;
    assert_eq!((process.pages.read(1).await, shared_page(&world).await), (OLD, None));

    let fallback = async || io::Result::Ok(Some(process.rows.get(&2).await.map_or(0, |_| 1)));
    assert_eq!(process.pages.get_with(&2, fallback).await.unwrap().as_deref(), Some(&0));
    pass(1).await;
    assert_eq!(process.pages.stats().local_size, 0);
}

#[tokio::test(start_paused = true)]
async fn a_page_from_a_degraded_row_is_kept_as_briefly() {
    let world = World::new();
    let process = Process::start(&world, |it| it).await;
    process.rows.link.state().store = DOWN;
    assert_eq!((process.pages.read(1).await, shared_page(&world).await), (OLD, None));
    world.commit(1, NEW);
    assert_eq!(process.pages.read(1).await, OLD);
    pass(1000).await;
    assert_eq!(process.pages.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_no_event_concerns_still_answers_from_its_local_tier() {
    let world = World::new();
    let (rows, pages) = (world.local_builder().build().await.unwrap(), world.instance().await);
    rows.get(&1).await.unwrap();
    let render = async || Ok::<_, Error>(rows.get(&1).await?.map(|row| *row));
    pages.get_with(&1, render).await.unwrap();
    assert_eq!((world.source().loads, rows.stats().local_hits), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_page_is_not_cached_from_a_miss_that_the_store_did_not_give() {
    let world = World::new();
    let blocked = world.sourceless_instance(|it| it.name("blocked")).await;
    let pages = world.instance_with(|it| it.name("page")).await;
    let render = async || Ok::<_, Error>(Some(blocked.get(&1).await?.map_or(OLD, |_| NEW)));
    for (health, stored) in [(DOWN, None), (Health::Up, Some(OLD))] {
        blocked.link.state().store = health;
        pass(2000).await;
        assert_eq!(pages.get_with(&1, render).await.unwrap().as_deref(), Some(&OLD));
        assert_eq!(shared_page(&world).await, stored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pages_fence_outlasts_the_clear_of_its_rows() {
    let world = World::new();
    let (writer, peer) =
        (Process::start(&world, |it| it).await, Process::start(&world, |it| it).await);
    let scope = transaction(async {
        writer.rows.clear().await?;
        writer.pages.evict(&1).await?;
        tokio::spawn(peer.rows.read(1)).await.unwrap();
        pass(1).await;
        world.commit(1, NEW);
        writer.rows.link.state().clear_delay = 100;
        Ok::<_, Error>(())
    });
    let during_the_clear = async {
        pass(50).await;
        peer.pages.read(1).await
    };
    let (scope, during_the_clear) = tokio::join!(scope, during_the_clear);
    scope.unwrap();
    assert_eq!((during_the_clear, peer.pages.read(1).await), (OLD, NEW));
}
