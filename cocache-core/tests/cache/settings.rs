use std::{io, sync::Arc, time::Duration};

use cocache_core::{CoherentCache, ErrorKind, MemoryStore, NoOpBus, WriteOutcome};

use crate::world::{Builder, NEW, OLD, World, ms, pass};

#[tokio::test]
async fn a_nonsensical_setting_is_named() {
    let new = || CoherentCache::<u32, u32>::builder("row");
    for (builder, name) in [
        (new().name(""), "`name`"),
        (new().name("user:profile"), "`key_prefix`"),
        (new().key_prefix("p".repeat(5000)), "`key_prefix`"),
        (new().store(Arc::new(MemoryStore::new())), "`bus`"),
        (new().ttl(ms(0)), "`ttl`"),
        (new().ttl(ms(10)).ttl_amplitude(ms(10)), "`ttl_amplitude`"),
        (new().lease_ttl(ms(0)), "`lease_ttl`"),
        (new().lease_wait(ms(60_001)), "`lease_wait`"),
        (new().load_timeout(ms(0)), "`load_timeout`"),
        (new().fence_ttl(ms(0)), "`fence_ttl`"),
        (new().store_timeout(ms(0)), "`store_timeout`"),
        (new().local_max_size(0), "`local_max_size`"),
        (new().local_initial_capacity(10_001), "`local_initial_capacity`"),
        (
            new().local_max_size(usize::MAX).local_initial_capacity(1 << 40),
            "`local_initial_capacity`",
        ),
        (new().key_prefix("").clear_after_restore(true), "`clear_after_restore`"),
        (new().max_queued_evictions(0), "`max_queued_evictions`"),
    ] {
        let error = builder.build().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(name), "{error}");
    }
    let sourced = || World::new().local_builder();
    for (builder, names) in [
        (sourced().ttl(ms(100)).refresh_ahead(ms(100)), ["`refresh_ahead`", "`ttl`"]),
        (sourced().soft_timeout(ms(100)), ["`soft_timeout`", "`grace`"]),
        (sourced().grace(ms(1)).soft_timeout(ms(30_000)), ["`soft_timeout`", "`load_timeout`"]),
        (new().refresh_ahead(ms(1)), ["`refresh_ahead`", "`source`"]),
        (new().grace(ms(1)).soft_timeout(ms(1)), ["`soft_timeout`", "`source`"]),
        (new().max_concurrent_loads(0), ["`max_concurrent_loads`", "at least 1"]),
    ] {
        let error = builder.build().await.unwrap_err().to_string();
        assert!(names.iter().all(|name| error.contains(name)), "{error}");
    }
    new()
        .name("a:b")
        .key_prefix("p:")
        .store(Arc::new(MemoryStore::new()))
        .bus(Arc::new(NoOpBus))
        .build()
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_duration_is_too_long() {
    let setters = [
        Builder::ttl,
        Builder::missing_ttl,
        Builder::local_ttl,
        Builder::degraded_ttl,
        Builder::lease_ttl,
        Builder::lease_wait,
        Builder::load_timeout,
        Builder::fence_ttl,
        Builder::replica_lag,
        Builder::store_timeout,
        Builder::close_timeout,
        Builder::grace,
    ];
    let longest =
        |builder| setters.iter().fold(builder, |builder, set| set(builder, Duration::MAX));
    let instance = World::new().instance_with(longest).await;
    assert_eq!(tokio::join!(instance.read(1), instance.read(1)), (OLD, OLD));
    assert!(instance.get_ttl_at(&1).await.unwrap().unwrap().is_forever());
    instance.write_through(&1, async { io::Result::Ok(NEW) }).await.unwrap();
    assert_eq!(instance.evict(&1).await.unwrap(), WriteOutcome::Applied);
    instance.link.disconnect();
    pass(1000).await;
    assert_eq!(instance.read(2).await, OLD);
}

#[tokio::test(start_paused = true)]
async fn a_zero_local_ttl_or_missing_ttl_turns_that_off() {
    let instance =
        World::new().instance_with(|builder| builder.local_ttl(ms(0)).missing_ttl(ms(0))).await;
    for _ in 0..2 {
        instance.read(1).await;
        instance.get_with(&2, || async { io::Result::Ok(None) }).await.unwrap();
    }
    let stats = instance.stats();
    assert_eq!((stats.local_size, stats.shared_hits, stats.source_loads), (0, 1, 3));
}

#[tokio::test(start_paused = true)]
async fn the_default_local_ttl_applies_only_where_events_can_be_lost() {
    let world = World::new();
    let (alone, on_a_bus) =
        (world.local_builder().build().await.unwrap(), world.instance().await.cache);
    for pause in [0, 301_000] {
        pass(pause).await;
        tokio::try_join!(alone.get(&1), on_a_bus.get(&1)).unwrap();
    }
    assert_eq!([alone.stats().local_hits, on_a_bus.stats().local_hits], [1, 0]);
}
