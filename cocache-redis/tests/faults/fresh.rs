//! Fresh reads and required fences on real servers.

use std::{io, time::Duration};

use cocache_core::{CoherentCache, ErrorKind, Tag, Tags, UpdateError, fresh, transaction};
use cocache_redis::Redis;
use futures_util::future::join_all;
use testbed::{Port, Proxy, RedisServer, Traffic, eventually};
use tokio::task::coop;

use crate::pair::{Cache, KEY, Source, builder, read, without_heartbeats};

#[tokio::test(flavor = "multi_thread")]
async fn with_events_held_back_plain_reads_are_stale_and_ten_thousand_fresh_ones_are_not() {
    let (server, source) = (RedisServer::start(), Source::default());
    let proxy = Proxy::start(&server).await;
    let writer = source.instance(server.url()).await;
    let reader = source.warm_instance(without_heartbeats(proxy.url())).await;
    proxy.delay_events(Duration::from_millis(100));
    let (mut stale_plain, mut stale_fresh) = (0, 0);
    for _ in 0..20 {
        eventually("it has a copy", async || reader.stats().local_size == 1).await;
        let version = writer.update(&7, async { io::Result::Ok(source.write()) }).await.unwrap();
        stale_plain += usize::from(read(&reader).await < version);
        let reads = join_all((0..500).map(|_| fresh(read(&reader)))).await;
        stale_fresh += reads.into_iter().filter(|read| *read < version).count();
    }
    let stats = reader.stats();
    assert!(stale_plain > 0, "the events were not late");
    assert_eq!((stale_fresh, stats.fresh_reads, stats.fresh_bypasses), (0, 10_000, 0));
}

#[tokio::test]
async fn one_ping_serves_all_caches_and_tags_of_a_scope_and_all_who_wait() {
    let server = RedisServer::start();
    let redis = Redis::connect(without_heartbeats(server.url())).await.unwrap();
    let tags = Tags::new(&redis).await.unwrap();
    let build = async |name: &str| {
        let builder = CoherentCache::<u64, u64>::builder(name).backend(&redis).tags(&tags);
        builder.store_timeout(Duration::from_secs(30)).build().await.unwrap()
    };
    let caches = [build("first").await, build("second").await];
    for cache in &caches {
        cache.set(&7, 1).await.unwrap();
        fresh(read(cache)).await;
    }
    let pings = server.calls("pexpire");
    fresh(async {
        for cache in caches.iter().cycle().take(10) {
            read(cache).await;
        }
    })
    .await;
    assert_eq!(server.calls("pexpire") - pings, 1);

    // Two pings are held up until all have asked, and the others share the third.
    let before = caches[0].stats().fresh_pings;
    server.freeze();
    let reads = join_all((0..200).map(|_| tokio::task::unconstrained(fresh(read(&caches[0])))));
    let mut reads = std::pin::pin!(reads);
    while caches[0].stats().fresh_reads < 206 {
        assert!(futures_util::FutureExt::now_or_never(&mut reads).is_none());
    }
    server.thaw();
    reads.await;
    assert!(server.calls("pexpire") - pings <= 4);
    assert_eq!(caches[0].stats().fresh_pings - before, 3);
    assert_eq!(caches[0].stats().local_hits, 205);
}

#[tokio::test]
async fn the_ping_of_a_task_that_has_spent_its_budget_does_not_wait_for_its_thread() {
    let (server, source) = (RedisServer::start(), Source::default());
    let reader = source.warm_instance(without_heartbeats(server.url())).await;
    let (pings, mut read) = (server.calls("pexpire"), Box::pin(fresh(read(&reader))));
    while coop::has_budget_remaining() {
        coop::consume_budget().await;
    }
    assert!(futures_util::FutureExt::now_or_never(&mut read).is_none());
    // This thread stays busy.
    assert!((0..10_000).any(|_| server.calls("pexpire") > pings));
    assert_eq!(read.await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_has_been_demoted_vouches_for_nothing() {
    for rights in ["+incr", "-incr"] {
        let (server, source, absent) = (RedisServer::start(), Source::default(), Port::reserve());
        server.run(&["ACL", "SETUSER", "default", rights]);
        let reader = source.warm_instance(without_heartbeats(server.url())).await;
        server.run(&["REPLICAOF", "127.0.0.1", &absent.number().to_string()]);
        source.write();
        assert_eq!((read(&reader).await, fresh(read(&reader)).await), (0, 1), "{rights}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_subscription_sends_it_to_the_source_and_it_hits_again_afterwards() {
    let (server, source) = (RedisServer::start(), Source::default());
    let proxy = Proxy::start(&server).await;
    let reader = source.warm_instance(proxy.url()).await;
    proxy.black_hole(Traffic::Subscriptions);
    source.write();
    assert_eq!((fresh(read(&reader)).await, reader.stats().fresh_bypasses), (1, 1));
    proxy.heal();
    eventually("it is a local hit", async || {
        let hits = reader.stats().local_hits;
        fresh(read(&reader)).await;
        reader.stats().local_hits > hits
    })
    .await;
}

async fn try_write(cache: &Cache, source: &Source) -> Result<u64, ErrorKind> {
    let written = cache.try_update(&7, async { io::Result::Ok(source.write()) }).await;
    written.map_err(|error| match error {
        UpdateError::Cache(error) => error.kind(),
        UpdateError::Write(error) => panic!("{error}"),
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_required_fence_keeps_a_write_from_the_source_while_redis_is_down() {
    let (mut server, source) = (RedisServer::start(), Source::default());
    let cache = builder(server.url()).await.require_fences(true).build().await.unwrap();
    server.stop();
    assert_eq!(try_write(&cache, &source).await, Err(ErrorKind::Unfenced));
    server.restart();
    eventually("it writes again", async || try_write(&cache, &source).await == Ok(1)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_has_the_fence_before_the_source_is_touched() {
    let (server, source) = (RedisServer::start(), Source::default());
    let builder = builder(server.url()).await.store_timeout(Duration::from_secs(2));
    let cache = builder.wait_for_replicas(1).build().await.unwrap();
    assert_eq!(try_write(&cache, &source).await, Err(ErrorKind::Unfenced), "it has none");
    server.run(&["SET", "cocache:row:8", "0"]);
    assert_eq!(transaction(cache.clear()).await.unwrap_err().kind(), ErrorKind::Unfenced);
    assert_eq!(server.entries(), 1, "a refused clear is not made");

    let replica = RedisServer::with_args(&["--replicaof", "127.0.0.1", &server.port().to_string()]);
    eventually("the replica is there", async || try_write(&cache, &source).await == Ok(1)).await;
    let (waits, writes) = (server.calls("wait"), 50);
    let look = async { io::Result::Ok(replica.query::<String>(&["TYPE", KEY])) };
    assert_eq!(cache.try_update(&7, look).await.unwrap(), "zset");
    let all = join_all((0..writes).map(|_| try_write(&cache, &source))).await;
    assert!(all.iter().all(Result::is_ok) && server.calls("wait") - waits < writes, "they share");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_has_the_fence_of_a_tag_too() {
    let server = RedisServer::start();
    let redis = Redis::connect(server.url()).await.unwrap();
    let tags = Tags::builder(&redis).store_timeout(Duration::from_secs(2));
    let tags = tags.wait_for_replicas(1).build().await.unwrap();
    let begin = async || tags.begin_write([Tag::new("team", 1)]).await;
    assert_eq!(begin().await.unwrap_err().kind(), ErrorKind::Unfenced, "it has none");

    let replica = RedisServer::with_args(&["--replicaof", "127.0.0.1", &server.port().to_string()]);
    eventually("the replica has the fence", async || {
        let Ok(guard) = begin().await else { return false };
        assert_eq!(replica.query::<String>(&["TYPE", "cocache::tag:team:1"]), "zset");
        guard.finish().await;
        true
    })
    .await;
}
