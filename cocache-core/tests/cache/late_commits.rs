//! Commits that arrive after their caller has left or has been given an error.

use std::{future::pending, io, sync::Arc};

use cocache_api::DistributedCache;
use cocache_core::{
    Backend, CoherentCache, Error, MemoryBackend, Tag, carry_transaction, transaction,
};
use tokio::{sync::oneshot, time::timeout};

use crate::{
    link::{DOWN, Health},
    world::{NEW, OLD, World, ms, pass, timed},
};

fn timed_out() -> impl Future<Output = io::Result<()>> {
    std::future::ready(Err(io::ErrorKind::TimedOut.into()))
}

/// Commits `late` ms from now, and returns for how long `reader` goes on serving the old row.
async fn staleness(world: &World, reader: &CoherentCache<u32, u32>, late: u64) -> u64 {
    pass(late).await;
    assert_eq!(reader.get(&1).await.unwrap().as_deref(), Some(&OLD));
    world.commit(1, NEW);
    let mut stale = 0;
    while reader.get(&1).await.unwrap().as_deref() == Some(&OLD) {
        pass(100).await;
        stale += 100;
    }
    stale
}

#[tokio::test(start_paused = true)]
async fn an_old_value_outlives_a_commit_by_no_more_than_the_commit_was_late() {
    for (late, stale) in
        [(1000, 0), (9900, 0), (13_000, 7000), (41_000, 39_000), (700_000, 580_000)]
    {
        for is_cancelled in [true, false] {
            let world = World::new();
            let (writer, peer) = (world.instance().await, world.instance().await);
            if is_cancelled {
                timeout(ms(2000), writer.update(&1, pending::<io::Result<()>>()))
                    .await
                    .unwrap_err();
            } else {
                writer.update(&1, timed_out()).await.unwrap_err();
            }
            let found = staleness(&world, &peer, late).await;
            assert!((stale..=stale + 100).contains(&found), "{found} ms after {late} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn so_it_does_in_a_cache_without_fences() {
    for late in [300, 1000, 13_000] {
        let world = World::new();
        let cache = world.local_builder().build().await.unwrap();
        cache.update(&1, timed_out()).await.unwrap_err();
        assert!(staleness(&world, &cache, late).await <= late, "after {late} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn the_evictions_end_once_the_ttl_does_their_job() {
    let world = World::new();
    let writer = world.instance_with(|it| it.ttl(ms(70_000))).await;
    for _ in 0..3 {
        writer.update(&1, timed_out()).await.unwrap_err();
    }
    let published = writer.stats().events_published;
    assert_eq!(writer.stats().delayed_evictions, 1);
    pass(1_000_000).await;
    // After 10, 20, 40 and 80 s.
    assert_eq!(
        (writer.stats().events_published - published, writer.stats().delayed_evictions),
        (4, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_closes_after_an_error_does_not_wait_and_leaves_nothing_stale() {
    let world = World::new();
    let (writer, peer) = (world.instance().await, world.instance().await);
    writer.update(&1, timed_out()).await.unwrap_err();
    let (closed, took) = timed(writer.close()).await;
    assert_eq!((closed.is_ok(), took), (true, 0));
    assert_eq!(staleness(&world, &peer, 9900).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_keeps_its_fence() {
    let world = World::new();
    let (writer, peer) = (world.instance().await, world.instance().await);
    let write = writer.begin_write([&1]).await;
    assert_eq!(staleness(&world, &peer, 60_000).await, 0);
    write.finish().await;
    pass(60_000).await;
    assert_eq!((peer.read(1).await, peer.stats().local_size), (NEW, 1));
}

#[tokio::test(start_paused = true)]
async fn a_scope_reads_its_own_write_while_a_carried_task_lives_on() {
    let world = World::new();
    let (cache, (go_on, waiting)) = (world.instance().await, oneshot::channel::<()>());
    world.source().latency = 100;
    let scope = transaction(async {
        cache.evict(&1).await?;
        tokio::spawn(carry_transaction(waiting));
        let older = tokio::spawn(cache.read(1));
        pass(50).await;
        world.commit(1, NEW);
        Ok::<_, Error>(older)
    });
    let older = scope.await.unwrap();
    assert_eq!((cache.read(1).await, older.await.unwrap()), (NEW, OLD));
    drop(go_on);
}

#[tokio::test(start_paused = true)]
async fn a_failed_scope_clears_its_kind_of_tag_and_no_other() {
    let world = World::new();
    let (tags, _) = world.tags().await;
    let kind = |key: &u32| [Tag::new(["banner", "product"][*key as usize], key)];
    let cache = world.instance_with(|it| it.tags(&tags).key_tags(kind)).await;
    cache.get_many(&[0, 1]).await.unwrap();
    let scope = transaction(async {
        tags.clear("banner").await.map(drop).and(Err::<(), _>(Error::unavailable("lost")))
    });
    scope.await.unwrap_err();

    cache.read(0).await;
    world.commit(0, NEW);
    world.commit(1, NEW);
    pass(10_100).await;
    assert_eq!((cache.read(0).await, cache.read(1).await), (NEW, OLD));
}

#[tokio::test(start_paused = true)]
async fn a_clear_whose_writer_dies_after_its_commit_is_made_by_a_peer() {
    let world = World::new();
    let backend = MemoryBackend::from(world.store.clone());
    let build = || world.local_builder().backend(&backend).build();
    let (writer, peer) = (build().await.unwrap(), build().await.unwrap());
    let mut scope = Box::pin(transaction(async {
        writer.clear().await?;
        pending::<Result<(), Error>>().await
    }));
    timeout(ms(60_000), &mut scope).await.unwrap_err();
    assert_eq!(peer.stats().resets, 2, "an intent that is being renewed makes nobody clear");

    // The process dies: nothing of the scope runs again, not even its destructors.
    writer.close().await.unwrap();
    std::mem::forget(scope);
    assert!((5000..=15_000).contains(&staleness(&world, &peer, 0).await));
    let store: Arc<dyn DistributedCache<u32>> = backend.store();
    assert_eq!(store.intents().unwrap().lapsed_intents("cocache:row:").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_write_through_whose_fence_lapsed_does_not_replace_a_later_write() {
    let world = World::new();
    let (slow, peer) = (world.instance().await, world.instance().await);
    let write = async {
        world.commit(1, OLD);
        slow.link.state().store = DOWN;
        pass(11_000).await;
        world.commit(1, NEW);
        peer.evict(&1).await.unwrap();
        // A renewal now puts up a fence that knows nothing of that eviction.
        slow.link.state().store = Health::Up;
        pass(8000).await;
        io::Result::Ok(OLD)
    };
    slow.write_through(&1, write).await.unwrap();
    assert_eq!((peer.read(1).await, slow.read(1).await), (NEW, NEW));
}
