//! Tags under outages, lagging replicas and bad input. The TCK has their races.

use std::{io, sync::Arc};

use cocache_api::{Capabilities, ClientSideCache, LocalCopy};
use cocache_core::{
    CoherentCache, ErrorKind, LoadError, LocalCache, MemoryBackend, Tag, Tags, TagsBuilder,
    UpdateError, WriteOutcome,
};
use tokio::time::Instant;

use crate::{
    link::{DOWN, Health, Link, State},
    world::{Builder, Instance, NEW, OLD, World, ms, pass},
};

fn row(key: u32) -> Tag {
    Tag::new("row", key)
}

struct Process {
    cache: Instance,
    tags: Tags,
    link: Link<String>,
}

async fn process(world: &World, configure: impl FnOnce(Builder) -> Builder) -> Process {
    let (tags, link) = world.tags().await;
    let cache =
        world.instance_with(|builder| configure(builder.tags(&tags).key_tags(|key| [row(*key)])));
    Process { cache: cache.await, tags, link }
}

/// Two processes that have [`OLD`] for the key 1, whose row is [`NEW`] by now.
async fn outdated_pair(world: &World) -> (Process, Process) {
    let pair = (process(world, |builder| builder).await, process(world, |builder| builder).await);
    assert_eq!((pair.0.cache.read(1).await, pair.1.cache.read(1).await), (OLD, OLD));
    world.commit(1, NEW);
    pair
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_the_store_missed_counts_here_at_once_and_is_retried() {
    let (writer, peer) = outdated_pair(&World::new()).await;
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    assert_eq!(writer.tags.evict([row(1)]).await.unwrap(), WriteOutcome::Queued);
    writer.link.state().store = Health::Up;
    assert!(writer.cache.stats().degraded);
    assert_eq!((writer.cache.read(1).await, peer.cache.read(1).await), (NEW, OLD));
    pass(1000).await;
    assert_eq!((peer.cache.read(1).await, writer.cache.stats().degraded), (NEW, false));
}

#[tokio::test(start_paused = true)]
async fn a_strict_cache_loads_past_an_eviction_that_is_only_queued() {
    let world = World::new();
    let writer = process(&world, |builder| builder.strict(true)).await;
    assert_eq!(writer.cache.read(1).await, OLD);
    world.commit(1, NEW);
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    assert_eq!(writer.tags.evict([row(1)]).await.unwrap(), WriteOutcome::Queued);
    writer.link.state().store = Health::Up;
    assert_eq!(writer.cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_copy_needs_trust_in_the_tags_as_well_as_in_its_own_bus() {
    let world = World::new();
    let (writer, reader) = outdated_pair(&world).await;
    reader.link.subscriber().on_heartbeat((Instant::now() + ms(3000)).into_std());
    reader.link.deafen();
    writer.tags.evict([row(1)]).await.unwrap();
    pass(2999).await;
    assert_eq!(reader.cache.read(1).await, OLD);
    pass(1).await;
    assert_eq!(reader.cache.read(1).await, NEW);

    world.commit(1, OLD);
    writer.tags.evict([row(1)]).await.unwrap();
    pass(999).await;
    assert_eq!(reader.cache.read(1).await, NEW, "a new copy lives `degraded_ttl`");
    pass(1).await;
    assert_eq!(reader.cache.read(1).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_a_value_with_tags_still_spares_the_source() {
    let world = World::new();
    let one =
        process(&world, |builder| builder.value_tags(|value| vec![Tag::new("value", value)])).await;
    (one.link.state().store, one.cache.link.state().store) = (DOWN, DOWN);
    for _ in 0..250 {
        one.cache.read(1).await;
        pass(10).await;
    }
    assert_eq!(world.source().loads, 1 + 3);
    world.commit(1, NEW);
    one.tags.evict([Tag::new("value", OLD)]).await.unwrap();
    assert_eq!(one.cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_a_shared_tier_has_tags_too() {
    let world = World::new();
    let (tags, _) = world.tags().await;
    let builder =
        world.local_builder().tags(&tags).value_tags(|value| vec![Tag::new("value", value)]);
    let cache = builder.build().await.unwrap();
    cache.set(&2, NEW).await.unwrap();
    for _ in 0..5 {
        assert_eq!(
            cache.get_many(&[1, 2]).await.unwrap(),
            [OLD, NEW].map(|value| Some(Arc::new(value)))
        );
    }
    assert_eq!(world.source().loads, 2);
    tags.evict([Tag::new("value", NEW)]).await.unwrap();
    assert_eq!(cache.get(&2).await.unwrap(), Some(Arc::new(OLD)));
}

#[tokio::test(start_paused = true)]
async fn with_replica_lag_a_token_counts_only_once_it_is_that_old() {
    let world = World::new();
    let one = process(&world, |builder| builder.replica_lag(ms(300))).await;
    one.tags.evict([row(1)]).await.unwrap();
    for _ in 0..3 {
        assert_eq!(one.cache.read(1).await, OLD, "the replica is behind");
        pass(100).await;
    }
    world.commit(1, NEW);
    assert_eq!(
        (one.cache.read(1).await, one.cache.read(1).await, world.source().loads),
        (NEW, NEW, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_failed_or_was_dropped_stays_fenced() {
    let world = World::new();
    let one = process(&world, |builder| builder).await;
    let failed = one.tags.update([row(1)], async { Err::<(), _>("lost") }).await;
    assert!(matches!(failed, Err(UpdateError::Write("lost"))));
    drop(one.cache.begin_write_with_tags([&3], [row(2)]).await.unwrap());
    for key in 1..=3 {
        assert_eq!(one.cache.read(key).await, OLD);
        world.commit(key, NEW);
    }
    assert_eq!(
        [one.cache.read(1).await, one.cache.read(2).await, one.cache.read(3).await],
        [NEW; 3]
    );
    pass(10_001).await;
    assert_eq!(one.cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_set_whose_caller_leaves_during_the_wait_for_tokens_still_finishes() {
    let world = World::new();
    let (_, peer) = outdated_pair(&world).await;
    let writer = process(&world, |builder| builder).await;
    writer.link.state().store = Health::Slow(ms(100));
    tokio::time::timeout(ms(10), writer.cache.set(&1, NEW)).await.unwrap_err();
    pass(100).await;
    assert_eq!(peer.cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_too_long_is_an_error_from_a_write_and_makes_a_read_uncached() {
    let world = World::new();
    let long = || Tag::new("row", "x".repeat(1021));
    let (one, _peer) = outdated_pair(&world).await;
    assert_eq!(one.tags.evict([long(), row(1)]).await.unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(one.cache.read(1).await, NEW);
    one.tags.evict([Tag::new("row", "x".repeat(1020))]).await.unwrap();
    let refused = one.tags.update([long()], std::future::pending::<Result<(), ()>>()).await;
    assert!(
        matches!(refused, Err(UpdateError::Cache(error)) if error.to_string().contains("1025 bytes"))
    );

    for value in [1, 2] {
        let read =
            one.cache.get_with_tags(&2, &[long()], async || io::Result::Ok(Some(value))).await;
        assert_eq!(read.unwrap(), Some(Arc::new(value)));
    }
    assert_eq!(one.cache.stats().uncacheable_values, 2);
}

#[tokio::test(start_paused = true)]
async fn an_entry_has_at_most_a_thousand_tags() {
    let world = World::new();
    let one = process(&world, |builder| {
        builder.value_tags(|count| (0..*count).map(|n| Tag::new("n", n)).collect())
    })
    .await;
    for (key, loads) in [(999, 2), (1000, 5)] {
        world.source().loads = 0;
        world.commit(key, key);
        for _ in 0..5 {
            assert_eq!(one.cache.read(key).await, key);
        }
        assert_eq!(world.source().loads, loads);
    }
    assert_eq!(one.cache.stats().uncacheable_values, 5);
    assert_eq!(one.cache.set(&999, 1000).await.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test(start_paused = true)]
async fn memory_does_not_grow_with_the_tags_ever_seen() {
    let world = World::new();
    let one = process(&world, |builder| builder.local_max_size(100)).await;
    let keys: Vec<u32> = (0..60_000).collect();
    for keys in keys.chunks(1000) {
        one.cache.get_many(keys).await.unwrap();
        assert!(one.tags.stats().local_size <= 23_000);
    }
}

/// A local tier from before tags, which keeps only the parts of a copy that it knows.
struct Forgetful(LocalCache<u32>);

impl ClientSideCache<u32> for Forgetful {
    fn get(&self, key: &str) -> Option<LocalCopy<u32>> {
        self.0.get(key)
    }

    fn set(&self, key: &str, copy: LocalCopy<u32>) {
        self.0.set(key, LocalCopy::new(copy.entry().clone(), copy.deadline()));
    }

    fn evict(&self, key: &str) {
        self.0.evict(key);
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn clear(&self) {
        self.0.clear();
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_without_its_record_of_tags_is_a_miss() {
    let world = World::new();
    let one = process(&world, |builder| builder.local_store(Forgetful(LocalCache::new(10)))).await;
    one.cache.read(1).await;
    world.commit(1, NEW);
    one.tags.evict([row(1)]).await.unwrap();
    assert_eq!(one.cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn what_tags_need_is_named() {
    let (world, foreign) = (World::new(), Tags::new(&MemoryBackend::new()).await.unwrap());
    let (tags, mut link) = world.tags().await;
    link.state =
        Arc::new(State { capabilities: Some(Capabilities::BASIC), ..State::default() }.into());
    let new = || CoherentCache::<u32, String>::builder("row");
    let basic = || new().store(Arc::new(link.clone())).bus(Arc::new(link.clone()));
    for (builder, kind, name) in [
        (new().key_tags(|key| [row(*key)]), ErrorKind::Config, "`key_tags` needs `tags`"),
        (new().value_tags(|_| Vec::new()), ErrorKind::Config, "`value_tags` needs `tags`"),
        (basic().tags(&foreign), ErrorKind::Config, "on another backend"),
        (basic().tags(&tags), ErrorKind::Unsupported, "`tags`"),
        (basic().schema_version(1), ErrorKind::Unsupported, "`schema_version`"),
    ] {
        let error = builder.build().await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(name), "{error}");
    }
    let on_basic = TagsBuilder::new(Arc::new(link.clone()), Arc::new(link.clone())).build().await;
    assert_eq!(on_basic.unwrap_err().kind(), ErrorKind::Unsupported);
    let read = world.instance().await.get_with_tags(&1, &[], async || io::Result::Ok(None)).await;
    assert!(matches!(read, Err(LoadError::Cache(error)) if error.kind() == ErrorKind::Config));
}

#[test]
fn different_tags_have_different_text() {
    assert_eq!(Tag::new("seller", 7).as_str(), "seller:7");
    assert_eq!(Tag::new("a:b", ("c", 1)).as_str(), r"a\:b:c:1");
    assert_ne!(Tag::new("a", "b:c"), Tag::new("a:b", "c"));
}

#[tokio::test(start_paused = true)]
async fn a_token_lasts_as_long_as_an_entry_with_a_ttl_of_its_own() {
    const DAY: u64 = 86_400_000;
    let world = World::new();
    let (tags, _) = world.tags().await;
    let tagged = |it: Builder| it.tags(&tags).key_tags(|key| [Tag::new("row", key)]);
    let cache = world.instance_with(|it| tagged(it).value_ttl(|_| ms(DAY))).await;
    cache.read(1).await;
    cache.set_with_ttl(&2, NEW, ms(DAY)).await.unwrap();

    pass(DAY - 1).await;
    assert_eq!((cache.read(1).await, cache.read(2).await, world.source().loads), (OLD, NEW, 1));
}

#[tokio::test(start_paused = true)]
async fn a_tag_is_cached_again_soon_after_the_end_of_its_write_met_a_pause() {
    let world = World::new();
    let one = process(&world, |builder| builder).await;
    let write = async {
        one.link.state().store = DOWN;
        io::Result::Ok(())
    };
    one.tags.update([row(1)], write).await.unwrap();
    pass(1500).await;
    one.link.state().store = Health::Up;
    pass(2000).await;
    for _ in 0..3 {
        one.cache.read(1).await;
    }
    assert_eq!(world.source().loads, 1);
}
