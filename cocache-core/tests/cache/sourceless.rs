//! A cache without a source keeps what was `set`.

use std::{collections::BTreeMap, io};

use cocache_api::{CacheStore, CacheValue, Capabilities, TtlAt};
use cocache_core::{CoherentCache, ErrorKind, WriteOutcome, transaction};

use crate::{
    link::{DOWN, Health, State},
    world::{NEW, OLD, World, ms, pass},
};

#[tokio::test(start_paused = true)]
async fn a_set_inside_a_scope_is_an_error_and_changes_nothing() {
    let world = World::new();
    let cache = world.sourceless_instance(|it| it).await;
    cache.set(&1, OLD).await.unwrap();
    let error = transaction(cache.set(&1, NEW)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("call `set` after the scope"), "{error}");
    assert_eq!(cache.read(1).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_large_batch_that_meets_a_short_pause_leaves_the_other_entries() {
    let world = World::new();
    let cache = world.sourceless_instance(|it| it.max_queued_evictions(1000)).await;
    cache.set(&0, OLD).await.unwrap();
    cache.link.state().store = Health::Frozen;
    let outcome = cache.set_many((1..=1500).map(|key| (key, NEW))).await.unwrap();
    assert_eq!(outcome, WriteOutcome::Queued);

    assert_eq!(cache.evict(&1501).await.unwrap(), WriteOutcome::Queued);
    assert_eq!(cache.set(&0, NEW).await.unwrap_err().kind(), ErrorKind::Unavailable);
    pass(200).await;
    cache.link.state().store = Health::Up;
    pass(2000).await;
    assert_eq!((cache.stats().degraded, cache.link.state().clears), (false, 0));
    assert_eq!(cache.read(0).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_set_says_applied_only_if_no_eviction_is_left_to_undo_it() {
    let world = World::new();
    let cache = world.sourceless_instance(|it| it).await;
    cache.link.state().bus = DOWN;
    cache.evict(&1).await.unwrap();
    cache.link.state().bus = Health::Up;
    while cache.set(&1, NEW).await.unwrap() != WriteOutcome::Applied {
        pass(10).await;
    }
    pass(60_000).await;
    assert_eq!(cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_set_does_not_end_the_evictions_for_a_commit_in_doubt_and_says_so() {
    let world = World::new();
    let (worker, reader) = (world.sourceless_instance(|it| it).await, world.instance().await);
    worker.set(&1, OLD).await.unwrap();
    worker.update(&1, async { Err::<(), _>(io::Error::other("timed out")) }).await.unwrap_err();
    pass(12_000).await;
    assert_eq!(worker.set(&1, OLD).await.unwrap(), WriteOutcome::Queued);
    assert_eq!(worker.set(&2, OLD).await.unwrap(), WriteOutcome::Applied);
    world.commit(1, NEW);
    pass(12_000).await;
    assert_eq!(reader.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_set_inside_a_scope_evicts_once_the_cache_is_read_with_a_loader() {
    let cache = World::new().sourceless_instance(|it| it).await;
    let read = async |row| cache.get_with(&1, async || io::Result::Ok(Some(row))).await.unwrap();
    read(OLD).await;
    transaction(cache.set(&1, NEW)).await.unwrap();
    assert_eq!(read(NEW).await.as_deref(), Some(&NEW));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_failed_does_not_make_a_failover_evict_a_later_set() {
    let with_markers = State { markers: Some(BTreeMap::new()), ..State::default() };
    let cache = World::new().sourceless_instance_on(with_markers, |it| it).await;
    cache.link.state().store = DOWN;
    cache.set(&1, OLD).await.unwrap();
    cache.clear().await.unwrap();
    cache.link.state().store = Health::Up;
    pass(2000).await;
    assert_eq!(cache.set(&1, NEW).await.unwrap(), WriteOutcome::Applied);
    cache.link.subscriber().on_failover();
    pass(2000).await;
    assert_eq!(cache.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn the_probe_of_a_store_without_leases_leaves_the_key_that_failed() {
    let world = World::new();
    let basic = State { capabilities: Some(Capabilities::BASIC), ..State::default() };
    let cache = world.sourceless_instance_on(basic, |it| it).await;
    cache.set(&1, OLD).await.unwrap();
    cache.link.state().store = DOWN;
    assert_eq!(cache.get(&1).await.ok().flatten(), None);
    cache.link.state().store = Health::Up;
    pass(2000).await;
    assert_eq!((cache.stats().degraded, cache.read(1).await), (false, OLD));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_waits_for_the_check_of_a_new_master_misses_a_set_that_was_lost() {
    let world = World::new();
    let with_markers = State { markers: Some(BTreeMap::new()), ..State::default() };
    let cache = world.sourceless_instance_on(with_markers, |it| it).await;
    cache.set(&1, OLD).await.unwrap();
    let (entry, markers) =
        (world.store.get("cocache:row:1").await, cache.link.state().markers.clone());
    cache.set(&1, NEW).await.unwrap();

    // The new master lacks the second `set`, and the eviction that makes up for it is held off.
    world.store.set("cocache:row:1", entry.unwrap().unwrap()).await.unwrap();
    cache.link.state().markers = markers;
    cache.link.state().writes = Health::Failing(ErrorKind::Refused);
    cache.link.subscriber().on_failover();
    assert_eq!(cache.get(&1).await.ok().flatten(), None);
}

#[tokio::test(start_paused = true)]
async fn a_scope_with_a_carried_task_does_not_go_on_evicting_what_is_set_later() {
    let world = World::new();
    let (writer, peer) =
        (world.sourceless_instance(|it| it).await, world.sourceless_instance(|it| it).await);
    transaction(async { cocache_core::carry_transaction(writer.evict(&1)).await }).await.unwrap();
    pass(11_000).await;
    peer.set(&1, NEW).await.unwrap();
    pass(100_000).await;
    assert_eq!(peer.get(&1).await.unwrap().as_deref(), Some(&NEW));
}

/// As a checkout does that empties the cart, and then finds that the card is declined.
async fn evict_in_a_scope_that_fails(cache: &CoherentCache<u32, u32>) {
    let declined = transaction(async {
        cache.evict(&1).await.unwrap();
        Err::<(), _>(io::Error::other("declined"))
    });
    declined.await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_fails_takes_nothing_that_is_set_after_its_fence() {
    for is_set_before in [true, false] {
        let world = World::new();
        let (failing, peer) =
            (world.sourceless_instance(|it| it).await, world.sourceless_instance(|it| it).await);
        if is_set_before {
            peer.set(&2, OLD).await.unwrap();
            pass(1).await;
        }
        evict_in_a_scope_that_fails(&failing).await;
        pass(11_000).await;
        peer.set(&1, NEW).await.unwrap();
        pass(100_000).await;
        assert_eq!((peer.read(1).await, failing.stats().delayed_evictions), (NEW, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn without_fences_its_last_eviction_comes_when_a_fence_would_end() {
    let cache = CoherentCache::<u32, u32>::builder("row").build().await.unwrap();
    cache.set(&1, OLD).await.unwrap();
    evict_in_a_scope_that_fails(&cache).await;
    for (set_after, is_kept) in [(9000, false), (0, true)] {
        pass(set_after).await;
        cache.set(&1, NEW).await.unwrap();
        pass(30_000).await;
        assert_eq!(cache.get(&1).await.unwrap().is_some(), is_kept);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_closes_after_such_a_scope_leaves_what_was_set() {
    let world = World::new();
    let (failing, peer) =
        (world.sourceless_instance(|it| it).await, world.sourceless_instance(|it| it).await);
    evict_in_a_scope_that_fails(&failing).await;
    pass(11_000).await;
    peer.set(&1, NEW).await.unwrap();
    pass(1).await;
    failing.close().await.unwrap();
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_set_by_hand_does_not_outlast_a_commit_in_doubt() {
    for (is_fenced_write, late_by) in [(false, 5000), (true, 15_000)] {
        let cache = World::new().sourceless_instance(|it| it).await;
        cache.set(&1, OLD).await.unwrap();
        if is_fenced_write {
            cache.update(&1, async { Err::<(), _>("timed out") }).await.unwrap_err();
        } else {
            evict_in_a_scope_that_fails(&cache).await;
        }
        pass(late_by).await;
        assert_eq!(cache.set(&1, OLD).await.unwrap(), WriteOutcome::Queued);
        pass(late_by).await;
        assert_eq!(cache.get(&1).await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn the_evictions_after_a_scope_go_on_if_another_instance_loads_the_cache() {
    let world = World::new();
    let (failing, reader) = (world.sourceless_instance(|it| it).await, world.instance().await);
    failing.set(&1, OLD).await.unwrap();
    pass(1).await;
    evict_in_a_scope_that_fails(&failing).await;
    pass(12_000).await;
    assert_eq!(reader.read(1).await, OLD);
    world.commit(1, NEW);
    pass(12_000).await;
    assert_eq!(reader.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_close_without_time_still_evicts_for_a_commit_in_doubt() {
    let world = World::new();
    let failing = world.sourceless_instance(|it| it.close_timeout(ms(0))).await;
    evict_in_a_scope_that_fails(&failing).await;
    pass(11_000).await;
    world.store.set("cocache:row:1", CacheValue::new(Some(OLD), TtlAt::FOREVER)).await.unwrap();
    failing.link.state().catalog = Health::Slow(ms(100));
    failing.close().await.unwrap();
    assert_eq!(world.shared(1).await, None);
}
