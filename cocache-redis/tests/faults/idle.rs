//! Connections that are closed behind an instance's back, while the server stays the same.

use std::io;

use cocache_core::WriteOutcome;
use testbed::{Proxy, RedisServer, eventually};

use crate::pair::{Cache, KEY, Source, builder, read};

/// Runs a read, a `set` and a fenced write, each right after `close` has done its work.
async fn assert_costs_nothing(cache: &Cache, server: &RedisServer, close: impl AsyncFn()) {
    close().await;
    cache.clear_local();
    assert_eq!((read(cache).await, cache.stats().shared_hits), (0, 1));

    close().await;
    assert_eq!(cache.set(&7, 5).await.unwrap(), WriteOutcome::Applied);
    assert_eq!(server.query::<u64>(&["GET", KEY]), 5);

    close().await;
    let during = async { io::Result::Ok(server.query::<String>(&["TYPE", KEY])) };
    assert_eq!(cache.update(&7, during).await.unwrap(), "zset");
    assert_eq!((cache.stats().store_errors, cache.stats().queued_writes), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn closed_by_the_servers_timeout() {
    let server = RedisServer::with_args(&["--timeout", "2"]);
    let cache = Source::default().warm_instance(server.url()).await;
    let close = async || eventually("only the bus is left", async || server.clients() <= 2).await;
    assert_costs_nothing(&cache, &server, close).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn forgotten_by_a_firewall() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let cache = Source::default().warm_instance(proxy.url()).await;
    assert_costs_nothing(&cache, &server, async || proxy.forget_connections()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconnect_to_the_same_server_repeats_nothing() {
    let server = RedisServer::start();
    let cache = builder(server.url()).await.build().await.unwrap();
    cache.set_many((0..10_000).map(|key| (key, key))).await.unwrap();

    // With its first replica, a master draws a new replication id.
    let replica = RedisServer::with_args(&["--replicaof", "127.0.0.1", &server.port().to_string()]);
    eventually("it is in sync", async || replica.info("master_link_status").unwrap() == "up").await;
    for kind in ["pubsub", "normal"] {
        server.run(&["CLIENT", "KILL", "TYPE", kind]);
    }
    eventually("it is back", async || cache.stats().resets >= 3 && !cache.stats().degraded).await;
    assert_eq!((server.entries(), cache.stats().events_published), (10_000, 10_000));
}
