use std::{
    future::{Ready, pending, ready},
    io,
    panic::AssertUnwindSafe,
};

use cocache_core::{
    BloomKeyFilter, CoherentCache, Provenance, Tag, carry_transaction, transaction,
};
use futures_util::FutureExt;
use tokio::{runtime::Handle, sync::oneshot, time::timeout};

use crate::{
    link::{DOWN, Health},
    world::{Instance, NEW, OLD, World, ms, pass, timed},
};

/// A row that only its own transaction sees.
const UNCOMMITTED: u32 = 666;

fn statement() -> Ready<io::Result<()>> {
    ready(Ok(()))
}

/// Whether a second read of `key` is a hit.
async fn caches(world: &World, instance: &Instance, key: u32) -> bool {
    instance.read(key).await;
    let loads = world.source().loads;
    instance.read(key).await;
    world.source().loads == loads
}

/// Two instances that have [`OLD`] for the key 1.
async fn pair() -> (World, Instance, Instance) {
    let world = World::new();
    let (writer, peer) = (world.instance().await, world.instance().await);
    assert_eq!((writer.read(1).await, peer.read(1).await), (OLD, OLD));
    (world, writer, peer)
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_write_keeps_its_fence_until_the_scope_ends_and_stores_nothing() {
    let (world, writer, peer) = pair().await;
    transaction(async {
        writer.update(&1, statement()).await?;
        writer.write_through(&2, async { io::Result::Ok(UNCOMMITTED) }).await?;
        writer.begin_write([&3]).await.finish().await;
        writer.evict(&4).await.unwrap();
        writer.evict_many([&5]).await.unwrap();
        writer.set(&6, UNCOMMITTED).await.unwrap();
        writer.set_many([(7, UNCOMMITTED)]).await.unwrap();
        for key in 1..=7 {
            let (world, peer) = (world.clone(), peer.clone());
            let outside = async move { (peer.read(key).await, caches(&world, &peer, key).await) };
            assert_eq!(tokio::spawn(outside).await?, (OLD, false), "key {key}");
        }
        (1..=7).for_each(|key| world.commit(key, NEW));
        statement().await
    })
    .await
    .unwrap();
    for key in 1..=7 {
        assert_eq!((peer.read(key).await, writer.read(key).await), (NEW, NEW));
        assert!(caches(&world, &peer, key).await);
    }
    assert_eq!(writer.stats().delayed_evictions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_tag_stays_fenced_beside_the_keys_of_other_caches() {
    let world = World::new();
    let (tags, peer_tags) = (world.tags().await.0, world.tags().await.0);
    let peer = world
        .instance_with(|cache| cache.tags(&peer_tags).key_tags(|key| [Tag::new("row", key)]))
        .await;
    assert!(caches(&world, &peer, 1).await && caches(&world, &peer, 2).await);
    let (checked, committed) = (oneshot::channel(), oneshot::channel());
    let write = transaction(async {
        tags.update([Tag::new("row", 1)], statement()).await.unwrap();
        tags.evict([Tag::new("row", 2)]).await.unwrap();
        checked.0.send(()).unwrap();
        committed.1.await
    });
    let read = async {
        checked.1.await.unwrap();
        assert!(!caches(&world, &peer, 1).await && !caches(&world, &peer, 2).await);
        world.commit(1, NEW);
        committed.0.send(()).unwrap();
    };
    tokio::join!(write, read).0.unwrap();
    assert_eq!(peer.read(1).await, NEW);
    assert!(caches(&world, &peer, 1).await && caches(&world, &peer, 2).await);
}

#[tokio::test(start_paused = true)]
async fn a_read_sees_the_transactions_own_row_and_caches_nothing() {
    let (world, writer, peer) = pair().await;
    let own_row = || async { io::Result::Ok(Some(UNCOMMITTED)) };
    let rolled_back = transaction(async {
        for key in [1, 2] {
            assert_eq!(*writer.get_with(&key, own_row).await.unwrap().unwrap(), UNCOMMITTED);
        }
        let loads = world.source().loads;
        assert_eq!(writer.get_many([&1, &2, &1]).await.unwrap().len(), 3);
        let answer = writer.get_answer(&1).await.unwrap().unwrap();
        assert_eq!((answer.provenance(), world.source().loads - loads), (Provenance::Loaded, 3));
        statement().await
    });
    rolled_back.await.unwrap();
    assert_eq!((world.shared(2).await, writer.stats().local_size), (None, 1));
    for key in [1, 2] {
        assert_eq!((writer.read(key).await, peer.read(key).await), (OLD, OLD));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_neither_shares_its_load_nor_joins_anothers_nor_waits_for_its_turn() {
    let world = World::new();
    world.source().latency = 100;
    let cache = world.instance_with(|cache| cache.max_concurrent_loads(1)).await;
    let own_row = || async {
        pass(50).await;
        io::Result::Ok(Some(UNCOMMITTED))
    };
    for (key, inside_waits, outside_waits) in [(1, 0, 10), (2, 10, 0)] {
        let inside = async {
            pass(inside_waits).await;
            timed(transaction(cache.get_with(&key, own_row))).await
        };
        let outside = async {
            pass(outside_waits).await;
            cache.read(key).await
        };
        let ((inside, took), outside) = tokio::join!(inside, outside);
        assert_eq!((*inside.unwrap().unwrap(), took, outside), (UNCOMMITTED, 50, OLD));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_passes_the_key_filter_and_a_cache_without_a_source_still_answers() {
    let filter = BloomKeyFilter::new(10, 0.01).unwrap();
    let listing = || async { io::Result::Ok([2]) };
    let filtered =
        World::new().instance_with(|cache| cache.key_filter(filter).key_listing(listing)).await;
    let sessions = CoherentCache::<u32, u32>::builder("session").build().await.unwrap();
    sessions.set(&1, NEW).await.unwrap();
    assert_eq!(filtered.get(&1).await.unwrap(), None);
    let read = transaction(async {
        Ok::<_, ()>((filtered.read(1).await, sessions.get(&1).await.unwrap()))
    });
    assert_eq!(read.await.unwrap(), (OLD, Some(NEW.into())));
}

#[tokio::test(start_paused = true)]
async fn nested_scopes_and_carried_tasks_end_with_the_last_of_them() {
    let (world, writer, peer) = pair().await;
    let (commit, committed) = oneshot::channel();
    let task = transaction(async {
        transaction(writer.update(&1, statement())).await?;
        let (inside, outside) = (writer.clone(), writer.clone());
        tokio::spawn(async move { outside.update(&3, statement()).await }).await??;
        io::Result::Ok(tokio::spawn(carry_transaction(async move {
            inside.update(&2, statement()).await.unwrap();
            committed.await.unwrap();
        })))
    });
    let task = task.await.unwrap();
    pass(1).await;
    let cached = async || {
        [
            caches(&world, &peer, 1).await,
            caches(&world, &peer, 2).await,
            caches(&world, &peer, 3).await,
        ]
    };
    assert_eq!(cached().await, [false, false, true]);
    commit.send(()).unwrap();
    task.await.unwrap();
    assert_eq!(cached().await, [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_leaves_its_scope_keeps_its_fence() {
    let (world, writer, peer) = pair().await;
    let guard = transaction(async { Ok::<_, ()>(writer.begin_write([&1]).await) }).await.unwrap();
    assert!(!caches(&world, &peer, 1).await);
    guard.finish().await;
    assert!(caches(&world, &peer, 1).await);
}

#[tokio::test(start_paused = true)]
async fn an_error_anywhere_leaves_the_fences_up_for_a_late_commit() {
    let fail = || async { Err::<(), ()>(()) };
    for failing in ["the scope", "an inner scope", "a write"] {
        let (world, writer, peer) = pair().await;
        let result = transaction(async {
            let _ = writer
                .update(&1, async { if failing == "a write" { Err(()) } else { Ok(()) } })
                .await;
            match failing {
                "the scope" => fail().await,
                "an inner scope" => transaction(fail()).await.or(Ok(())),
                _ => Ok(()),
            }
        });
        assert_eq!(result.await.is_err(), failing == "the scope");
        assert!(!caches(&world, &peer, 1).await, "{failing}");
        world.commit(1, NEW);
        assert_eq!(peer.read(1).await, NEW, "{failing}");
        pass(10_001).await;
        assert!(caches(&world, &peer, 1).await, "{failing}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_or_a_panic_leaves_the_fences_standing_and_stops_their_renewal() {
    for mishap in ["cancelled", "a write is cancelled", "panics"] {
        let (world, writer, peer) = pair().await;
        let tasks = Handle::current().metrics().num_alive_tasks();
        let scope = transaction(async {
            writer.update(&1, statement()).await?;
            match mishap {
                "cancelled" => pending().await,
                "panics" => std::panic::resume_unwind(Box::new(())),
                _ => timeout(ms(1), writer.update(&2, pending()))
                    .await
                    .unwrap_or(Ok::<_, io::Error>(())),
            }
        });
        let _ = timeout(ms(10), AssertUnwindSafe(scope).catch_unwind()).await;
        pass(9000).await;
        assert!(!caches(&world, &peer, 1).await, "{mishap}");
        assert!(Handle::current().metrics().num_alive_tasks() <= tasks, "{mishap}");
        world.commit(1, NEW);
        pass(1100).await;
        assert_eq!((peer.read(1).await, caches(&world, &peer, 1).await), (NEW, true), "{mishap}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_transaction_keeps_its_fence_even_while_it_is_not_polled() {
    let (world, writer, peer) = pair().await;
    let mut scope = Box::pin(transaction(async {
        writer.update(&1, statement()).await?;
        pending::<io::Result<()>>().await
    }));
    assert!(timeout(ms(1), &mut scope).await.is_err());
    for _ in 0..60 {
        pass(1000).await;
        assert!(!caches(&world, &peer, 1).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_removes_what_was_cached_while_the_fence_had_lapsed() {
    let (world, writer, peer) = pair().await;
    let mut scope = Box::pin(transaction(async {
        writer.update(&1, statement()).await?;
        pending::<io::Result<()>>().await
    }));
    assert!(timeout(ms(1), &mut scope).await.is_err());
    writer.link.state().store = DOWN;
    pass(11_000).await;
    assert!(caches(&world, &peer, 1).await);
    writer.link.state().store = Health::Up;
    pass(4000).await;
    assert!(!caches(&world, &peer, 1).await);
    // It commits, and dies.
    world.commit(1, NEW);
    writer.link.state().store = DOWN;
    pass(20_000).await;
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn fences_end_side_by_side_and_those_of_one_cache_in_one_request() {
    let instances = [
        World::new().instance().await,
        World::new().instance().await,
        World::new().instance().await,
    ];
    let (ended, took) = timed(transaction(async {
        for instance in &instances {
            for key in [1, 2, 2, 3] {
                instance.update(&key, statement()).await?;
            }
            instance.link.state().store = Health::Slow(ms(100));
        }
        statement().await
    }))
    .await;
    assert_eq!((ended.is_ok(), took), (true, 100));
    assert!(instances.iter().all(|instance| instance.link.state().requests.last() == Some(&3)));
}

#[tokio::test(start_paused = true)]
async fn an_end_waits_for_a_renewal_and_finishes_without_its_caller() {
    let (world, writer, peer) = pair().await;
    let scope = transaction(async {
        writer.update(&1, statement()).await?;
        writer.link.state().store = Health::Slow(ms(200));
        pass(3400).await;
        statement().await
    });
    assert!(timeout(ms(3450), scope).await.is_err());
    pass(400).await;
    assert!(caches(&world, &peer, 1).await);
    assert_eq!(writer.stats().delayed_evictions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_clear_is_repeated_at_the_end_and_after_a_cancellation() {
    for is_cancelled in [false, true] {
        let (world, writer, peer) = pair().await;
        let scope = transaction(async {
            writer.clear().await.unwrap();
            assert_eq!(tokio::spawn(peer.read(1)).await?, OLD);
            if is_cancelled {
                pending::<()>().await;
            }
            world.commit(1, NEW);
            statement().await
        });
        if timeout(ms(10), scope).await.is_err() {
            pass(1000).await;
            assert_eq!(peer.read(1).await, OLD);
            world.commit(1, NEW);
            pass(9100).await;
        }
        assert_eq!(peer.read(1).await, NEW);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_a_shared_tier_is_right_on_return_even_if_a_carried_task_goes_on() {
    for is_carried in [false, true] {
        let world = World::new();
        let cache = world.local_builder().build().await.unwrap();
        transaction(async {
            cache.update(&1, statement()).await?;
            if is_carried {
                tokio::spawn(carry_transaction(pending::<()>()));
            }
            let outside = cache.clone();
            tokio::spawn(async move { outside.get(&1).await.unwrap() }).await?;
            world.commit(1, NEW);
            statement().await
        })
        .await
        .unwrap();
        assert_eq!(cache.get(&1).await.unwrap(), Some(NEW.into()), "carried: {is_carried}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_in_doubt_is_safe_though_its_cache_has_closed() {
    let (world, writer, peer) = pair().await;
    let in_doubt = transaction(async {
        writer.update(&1, statement()).await?;
        writer.close().await.unwrap();
        Err::<(), _>(io::Error::other("the commit has timed out"))
    });
    in_doubt.await.unwrap_err();
    assert_eq!(peer.read(1).await, OLD);
    world.commit(1, NEW);
    assert_eq!(peer.read(1).await, NEW);
}
