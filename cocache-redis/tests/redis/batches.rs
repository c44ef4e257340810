//! When a batch is read with one `MGET`, and that it then gives the same answers.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{Backend, CacheValue, DistributedCache, ErrorKind, TtlAt};
use cocache_core::CoherentCache;
use testbed::{Behaviour, Managed, Proxy, RedisServer, Traffic, eventually};

use crate::{cache, connect};

type Store = Arc<dyn DistributedCache<String>>;

fn keys() -> Vec<Arc<str>> {
    (0..100).map(|id| format!("cocache:user:{id}").into()).collect()
}

/// A store reads by script until a heartbeat has passed, and only a cache makes those run.
async fn open(url: String) -> (Store, CoherentCache<u64, String>) {
    let redis = connect(url).await;
    (redis.store(), cache(&redis).build().await.unwrap())
}

/// Each key holds its own name.
async fn filled(url: String) -> (Store, CoherentCache<u64, String>) {
    let (store, cache) = open(url).await;
    for key in keys() {
        store.set(&key, CacheValue::new(Some(key.to_string()), TtlAt::FOREVER)).await.unwrap();
    }
    (store, cache)
}

async fn read(store: &Store) -> Vec<Option<CacheValue<String>>> {
    store.get_many(&keys()).await.into_iter().map(Result::unwrap).collect()
}

async fn has_all(store: &Store) -> bool {
    let names = read(store).await.into_iter().map(|entry| entry?.value().cloned());
    names.eq(keys().iter().map(|key| Some(key.to_string())))
}

async fn is_read_plainly(server: &RedisServer, store: &Store) -> bool {
    let calls = || ["getrange", "evalsha"].map(|command| server.calls(command));
    let [reads, scripts] = calls();
    read(store).await;
    let [more_reads, more_scripts] = calls();
    more_reads - reads > more_scripts - scripts
}

async fn until_mget(server: &RedisServer, store: &Store) {
    eventually("it uses MGET", async || has_all(store).await && server.calls("mget") > 0).await;
}

#[tokio::test]
async fn each_key_of_an_mget_has_its_own_value_and_expiry() {
    let server = RedisServer::start();
    let (store, _cache) = filled(server.url()).await;
    until_mget(&server, &store).await;

    server.run(&["DEL", "cocache:user:0", "cocache:user:1"]);
    server.run(&["ZADD", "cocache:user:1", "1", "as a lease is"]);
    server.run(&["SET", "cocache:user:2", "_nil_"]);
    server.run(&["EXPIRE", "cocache:user:3", "100"]);
    let (before, entries) = (server.calls("mget"), read(&store).await);
    assert_eq!(server.calls("mget"), before + 1);

    assert!(matches!(entries[..3], [None, None, Some(CacheValue::Missing { .. })]));
    let left = |at: usize| entries[at].as_ref().unwrap().ttl_at().remaining(SystemTime::now());
    assert!(left(3).is_some_and(|left| left <= Duration::from_secs(100) && !left.is_zero()));
    assert_eq!(left(4), None);
    assert_eq!(entries[99].as_ref().unwrap().value().unwrap(), "cocache:user:99");
}

#[tokio::test]
async fn no_mget_is_sent_before_small_values_have_been_seen_or_after_a_large_one() {
    let server = RedisServer::start();
    let (cold, _cache) = open(server.url()).await;
    eventually("it reads without scripts", async || is_read_plainly(&server, &cold).await).await;
    for key in keys() {
        server.run(&["SET", &key, "_nil_"]);
    }
    read(&cold).await;
    read(&cold).await;
    assert_eq!(server.calls("mget"), 0, "misses and missing entries say nothing of sizes");

    let large = "x".repeat(100_000);
    for first_reader in ["a batch", "a get", "a load"] {
        let (store, _cache) = filled(server.url()).await;
        server.run(&["CONFIG", "RESETSTAT"]);
        until_mget(&server, &store).await;
        server.run(&["SET", "cocache:user:0", &format!("{large:?}")]);
        match first_reader {
            "a get" => drop(store.get("cocache:user:0").await.unwrap()),
            "a load" => drop(store.digests().unwrap().get_digested(&keys()[..1], None).await),
            _ => {}
        }
        let before = server.calls("mget");
        for _ in 0..3 {
            assert_eq!(read(&store).await[0].as_ref().unwrap().value(), Some(&large));
        }
        assert_eq!(server.calls("mget") - before, u64::from(first_reader == "a batch"));
    }
}

#[tokio::test]
async fn a_user_without_the_right_to_mget_tries_it_once() {
    let server = RedisServer::start();
    server.run(&["ACL", "SETUSER", "default", "-mget"]);
    let (store, _cache) = filled(server.url()).await;
    let refusals = || server.info("errorstat_NOPERM");
    eventually("it has tried", async || has_all(&store).await && refusals().is_some()).await;
    assert!(has_all(&store).await);
    assert_eq!(refusals().unwrap(), "count=1");
}

#[tokio::test]
async fn a_batch_finds_its_keys_on_all_shards_behind_a_proxy() {
    let service = Managed::start(Behaviour::HidesShards);
    let (store, _cache) = filled(service.url()).await;
    let has_tried = async || has_all(&store).await && service.refused_across_slots() > 0;
    eventually("it has tried MGET", has_tried).await;
    assert!(has_all(&store).await);
    assert_eq!(service.refused_across_slots(), 1);
}

#[tokio::test]
async fn a_large_value_that_does_not_arrive_stops_mget_too() {
    for is_in_load in [false, true] {
        let server = RedisServer::start();
        let proxy = Proxy::start(&server).await;
        let (store, _cache) = filled(proxy.url()).await;
        until_mget(&server, &store).await;
        server.run(&["SET", "large", &format!("{:?}", "x".repeat(100_000))]);
        proxy.black_hole(Traffic::LargeReads);

        let (timed, key) =
            (store.self_timed(Duration::from_millis(500)).unwrap(), ["large".into()]);
        eventually("it is too large to arrive", async || {
            let error = if is_in_load {
                timed.digests().unwrap().get_digested(&key, None).await.remove(0).err()
            } else {
                timed.get(&key[0]).await.err()
            };
            error.unwrap().kind() == ErrorKind::TooLarge
        })
        .await;
        let before = server.calls("mget");
        assert!(has_all(&store).await);
        assert_eq!(server.calls("mget"), before);
    }
}
