//! A server that comes back from a snapshot, with entries that have been evicted since.

use cocache_redis::RedisConfig;
use testbed::{Cluster, Logs, RedisServer, eventually};

use crate::pair::{Cache, KEY, Source, builder, read};

/// Saves a snapshot with version 0, and then has version 1 written by an instance that leaves. So
/// nobody is there to repeat the eviction.
async fn outdate_snapshot(server: &RedisServer, config: RedisConfig, source: &Source) {
    let writer = source.warm_instance(config).await;
    server.run(&["SAVE"]);
    source.write();
    writer.evict(&7).await.unwrap();
    writer.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_instance_never_serves_the_old_value() {
    let (mut server, source) = (RedisServer::start(), Source::default());
    let reader = source.instance(server.url()).await;
    outdate_snapshot(&server, server.url().into(), &source).await;

    server.restart();
    eventually("it is hitting again", async || {
        reader.clear_local();
        assert_eq!(read(&reader).await, 1);
        reader.stats().shared_hits > 0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_that_restarted_too_clears_once() {
    let (mut server, source) = (RedisServer::start(), Source::default());
    server.run(&["SET", "other", "1"]);
    outdate_snapshot(&server, server.url().into(), &source).await;
    server.restart();
    assert_eq!(server.query::<u64>(&["GET", KEY]), 0, "the old value is back in Redis");

    let fleet = futures_util::future::join_all((0..4).map(|_| source.instance(server.url()))).await;
    for instance in &fleet {
        assert_eq!(read(instance).await, 1);
    }
    eventually("all are healthy", async || fleet.iter().all(|one| !one.stats().degraded)).await;
    assert_eq!(read(&source.instance(server.url()).await).await, 1);
    assert_eq!((server.calls("scan"), server.query::<u8>(&["EXISTS", "other"])), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_master_of_a_cluster() {
    let (mut cluster, source) = (Cluster::start(), Source::default());
    let (config, owner) = (RedisConfig::cluster(cluster.urls()), cluster.first_owner(KEY));
    outdate_snapshot(&cluster.nodes[owner], config.clone(), &source).await;
    cluster.nodes[owner].restart();

    let reader = source.instance(config).await;
    eventually("it is hitting again", async || {
        reader.clear_local();
        assert_eq!(read(&reader).await, 1);
        reader.stats().shared_hits > 0
    })
    .await;
}

#[tokio::test]
async fn a_cache_without_a_source_warns_and_keeps_its_entries_unless_told_otherwise() {
    for clear in [None, Some(true)] {
        let (mut server, logs) = (RedisServer::start(), Logs::capture());
        let instance = async |url: String| match clear {
            Some(clear) => builder(url).await.clear_after_restore(clear).build().await.unwrap(),
            None => builder(url).await.build().await.unwrap(),
        };
        let first = instance(server.url()).await;
        first.set(&7, 1).await.unwrap();
        first.close().await.unwrap();
        server.run(&["SAVE"]);
        server.restart();

        let second = instance(server.url()).await;
        eventually("it is healthy", async || !second.stats().degraded).await;
        assert_eq!(second.get(&7).await.unwrap().is_some(), clear.is_none());
        assert_eq!(logs.count("`clear_after_restore`"), usize::from(clear.is_none()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_that_is_read_with_loaders_clears_too() {
    let mut server = RedisServer::start();
    let instance = async |url: String| builder(url).await.build().await.unwrap();
    let read = async |cache: &Cache, version| {
        *cache.get_with(&7, async || std::io::Result::Ok(Some(version))).await.unwrap().unwrap()
    };
    let (running, writer) = (instance(server.url()).await, instance(server.url()).await);
    assert_eq!(read(&running, 0).await, 0);
    let is_stored =
        async || server.query::<Vec<String>>(&["KEYS", "*:clear:*"]).len() + server.entries() == 2;
    eventually("the entry and the marker are stored", is_stored).await;
    server.run(&["SAVE"]);
    writer.evict(&7).await.unwrap();
    writer.close().await.unwrap();

    server.restart();
    for reader in [instance(server.url()).await, running] {
        eventually("it is hitting again", async || {
            reader.clear_local();
            assert_eq!(read(&reader, 1).await, 1);
            reader.stats().shared_hits > 0
        })
        .await;
    }
}
