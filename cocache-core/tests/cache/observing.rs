use std::io;

use cocache_core::{CacheRegistry, CoherentCache, ErrorKind};
use testbed::Logs;

use crate::{
    link::{DOWN, Health},
    world::{NEW, World, ms, pass},
};

#[tokio::test(start_paused = true)]
async fn stats_count_what_each_tier_did() {
    let world = World::new();
    let (instance, peer) = (world.instance().await, world.instance().await);
    world.source().latency = 7;
    tokio::join!(instance.read(1), instance.read(1));
    instance.get_with(&2, || async { io::Result::Ok(None) }).await.unwrap();
    for cache in [&instance, &peer, &peer] {
        cache.get_many(&[1, 2]).await.unwrap();
    }
    instance.evict(&1).await.unwrap();

    let (own, other) = (instance.stats(), peer.stats());
    assert_eq!(
        (own.source_loads, own.coalesced_reads, own.load_time, own.load_errors),
        (2, 1, ms(7), 0)
    );
    assert_eq!(
        (own.local_hits, own.shared_hits, own.missing_hits, own.decode_failures),
        (2, 0, 1, 0)
    );
    assert_eq!((other.local_hits, other.shared_hits, other.missing_hits), (2, 2, 2));
    assert_eq!((own.events_published, own.events_received, other.events_received), (1, 0, 1));
    assert_eq!((own.local_size, own.resets, own.degraded, own.queued_writes), (1, 1, false, 0));
}

#[tokio::test(start_paused = true)]
async fn an_outage_logs_twice_a_minute_and_never_a_key_or_a_value() {
    let (world, logs) = (World::new(), Logs::capture());
    let instance = world.instance().await;
    world.commit(31_337, 424_242_424);
    instance.link.state().store = DOWN;
    for _ in 0..650 {
        instance.read(31_337).await;
        instance.set(&31_337, 424_242_424).await.unwrap();
        pass(100).await;
    }
    instance.link.state().store = Health::Up;
    pass(1000).await;
    assert_eq!((logs.count("WARN"), logs.count("the shared tier is back")), (3, 1));
    assert!(logs.count("cocache.load") > 0 && logs.count("cocache.change") > 0);
    assert_eq!((logs.count(":31337"), logs.count("424242424")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_hit_is_not_traced() {
    let instance = World::new().instance().await;
    instance.read(1).await;
    let logs = Logs::capture();
    instance.read(1).await;
    instance.clear_local();
    instance.read(1).await;
    assert_eq!(logs.text(), "");
}

#[tokio::test(start_paused = true)]
async fn a_registry_manages_caches_without_knowing_their_types() {
    let (world, registry) = (World::new(), CacheRegistry::new());
    let (rows, peer) =
        (world.instance_with(|builder| builder.registry(&registry)).await, world.instance().await);
    let names =
        CoherentCache::<String, String>::builder("name").registry(&registry).build().await.unwrap();
    let listed =
        || registry.caches().iter().map(|cache| cache.name().to_owned()).collect::<Vec<_>>();
    assert_eq!(listed(), ["name", "row"]);
    assert_eq!(
        world.local_builder().registry(&registry).build().await.unwrap_err().kind(),
        ErrorKind::Config
    );

    let managed = registry.get("row").unwrap();
    let tiers = async |key| {
        let found = managed.inspect(key).await.unwrap();
        assert_eq!(found.storage_key, format!("cocache:row:{key}"));
        [found.local, found.shared].map(|entry| entry.is_some_and(|entry| !entry.missing))
    };
    rows.read(1).await;
    peer.set(&2, NEW).await.unwrap();
    assert_eq!([tiers("1").await, tiers("2").await], [[true, true], [false, true]]);
    managed.evict("1").await.unwrap();
    assert_eq!([tiers("1").await, tiers("2").await], [[false, false], [false, true]]);
    managed.clear().await.unwrap();
    assert_eq!((tiers("2").await, managed.stats().source_loads), ([false, false], 1));

    managed.close().await.unwrap();
    drop(names);
    assert!(listed().is_empty() && registry.get("row").is_none());
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn stats_reach_the_metrics_recorder() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _local = metrics::set_default_local_recorder(&recorder);
    let instance = World::new().instance_with(|it| it.require_fences(true)).await;
    instance.read(1).await;
    instance.link.state().pings = Health::Slow(ms(5));
    cocache_core::fresh(async { (instance.read(1).await, instance.read(1).await) }).await;
    (instance.link.state().pings, instance.link.state().store) = (DOWN, DOWN);
    cocache_core::fresh(instance.read(1)).await;
    instance.try_begin_write([&2]).await.unwrap_err();
    pass(1001).await;
    let page = recorder.handle().render();
    for (series, value) in [
        ("local_hits_total", 2),
        ("local_entries", 1),
        ("fresh_reads_total", 3),
        ("fresh_waits_total", 1),
        ("fresh_pings_total", 1),
        ("fresh_bypasses_total", 1),
        ("unfenced_writes_total", 1),
    ] {
        let line = format!("cocache_{series}{{cache=\"row\"}} {value}\n");
        assert!(page.contains(&line), "no {line} in {page}");
    }
}
