//! Entries that are loaded again ahead of their expiry.

use crate::world::{Builder, NEW, OLD, World, ms, pass, timed};

fn with_refresh(builder: Builder) -> Builder {
    builder.ttl(ms(10_000)).ttl_amplitude(ms(0)).refresh_ahead(ms(3000))
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_makes_only_its_first_reader_wait_and_costs_the_fleet_one_load_each_time() {
    let (shared, local) = (World::new(), World::new());
    let mut fleet = Vec::new();
    for _ in 0..4 {
        fleet.push(shared.instance_with(with_refresh).await.cache);
    }
    let alone = vec![with_refresh(local.local_builder()).build().await.unwrap()];
    for (world, caches) in [(shared, fleet), (local, alone)] {
        world.source().latency = 1500;
        let mut waits = Vec::new();
        for cache in caches.iter().cycle().take(600) {
            waits.extend(Some(timed(cache.get(&1)).await.1).filter(|wait| *wait > 0));
            pass(100).await;
        }
        let refreshes: u64 = caches.iter().map(|cache| cache.stats().refreshes).sum();
        assert_eq!((waits, world.source().loads, refreshes), (vec![1500], 8, 7));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_fails_is_tried_again_each_second_and_harms_nobody() {
    let world = World::new();
    let instance = world.instance_with(with_refresh).await;
    instance.read(1).await;
    world.commit(1, NEW);
    world.source().failing = true;
    pass(7000).await;
    for _ in 0..20 {
        assert_eq!(instance.read(1).await, OLD);
        pass(100).await;
    }
    assert_eq!(instance.stats().load_errors, 2);
    world.source().failing = false;
    instance.read(1).await;
    pass(1).await;
    assert_eq!(instance.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_nobody_reads_is_not_refreshed_and_a_short_lived_one_only_halfway() {
    let world = World::new();
    let instance = world.instance_with(with_refresh).await;
    instance.read(1).await;
    instance.set_with_ttl(&2, NEW, ms(2000)).await.unwrap();
    for (pause, refreshes) in [(0, 0), (998, 0), (0, 1), (60_000, 1)] {
        instance.read(2).await;
        pass(pause + 1).await;
        assert_eq!(instance.stats().refreshes, refreshes);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_store_a_copy_whose_refresh_is_long_overdue_lasts_through_its_ttl_and_grace() {
    for idle in [50_000, 69_000] {
        let world = World::new();
        let builder = world.local_builder().ttl(ms(60_000)).ttl_amplitude(ms(0));
        let cache = builder.refresh_ahead(ms(30_000)).grace(ms(10_000)).build().await.unwrap();
        cache.get(&1).await.unwrap();
        world.source().failing = true;
        pass(idle).await;
        assert_eq!(cache.get(&1).await.unwrap().as_deref(), Some(&OLD));
    }
}
