//! Plain entries, leases, fences and events.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use cocache_api::{Claim, Token};
use cocache_core::{Backend, CacheValue, CoherentCache, TtlAt};
use cocache_redis::{RawBytes, Text};
use serde::{Deserialize, Serialize};
use testbed::{RedisServer, eventually};

use super::samples::FORMAT_1;
use crate::{cache, named, start, until_copied};

const KEY: &str = "cocache:user:7";
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    name: String,
    score: Option<f64>,
    tags: BTreeMap<u8, bool>,
}

fn ada() -> User {
    User { id: 7, name: "Ad\u{e1}".to_owned(), score: Some(0.1), tags: [(1, true)].into() }
}

/// The entry that a new instance finds once `sample` is planted.
async fn read<V: Send + Sync + 'static>(
    server: &RedisServer,
    backend: &impl Backend<V>,
    sample: &str,
) -> CacheValue<V> {
    FORMAT_1.plant(server, sample);
    cache(backend).build().await.unwrap().get_cache(&7).await.unwrap().expect(sample)
}

fn writers(server: &RedisServer) -> Vec<String> {
    let members: Vec<String> = server.query(&["ZRANGE", KEY, "0", "-1"]);
    members.into_iter().filter(|member| member != "alone").collect()
}

#[tokio::test]
async fn json_is_read_with_its_expiry() {
    let (server, redis) = start().await;
    let entry = read(&server, &redis, "json").await;
    assert_eq!(entry.value(), Some(&ada()));
    let left = entry.ttl_at().remaining(SystemTime::now()).unwrap();
    assert!((8 * MINUTE..=10 * MINUTE).contains(&left), "{left:?}");

    let entry = read(&server, &redis, "json without expiry").await;
    assert_eq!(entry, CacheValue::new(Some(ada()), TtlAt::FOREVER));
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn bincode_is_read() {
    let (server, redis) = start().await;
    let backend = redis.with_codec(cocache_redis::Bincode::new(258));
    assert_eq!(read(&server, &backend, "bincode").await.value(), Some(&ada()));
}

#[tokio::test]
async fn text_is_read() {
    let (server, redis) = start().await;
    assert_eq!(read(&server, &redis.with_codec(Text), "text").await.value(), Some(&ada().name));
}

#[tokio::test]
async fn raw_bytes_are_read_even_if_they_look_like_missing() {
    let (server, redis) = start().await;
    for (sample, bytes) in [
        ("raw bytes", &b"\0\xff\r\n"[..]),
        ("empty bytes", b""),
        ("escaped sentinel", b"_nil_"),
        ("twice escaped sentinel", b"\0_nil_"),
    ] {
        let entry = read(&server, &redis.with_codec(RawBytes), sample).await;
        assert_eq!(entry.value(), Some(&bytes.to_vec()), "{sample}");
    }
}

#[tokio::test]
async fn missing_is_read_as_missing() {
    let (server, redis) = start().await;
    assert_eq!(read::<User>(&server, &redis, "missing").await.value(), None);
    let null = redis.with_missing_sentinel("null");
    assert_eq!(read::<User>(&server, &null, "missing as null").await.value(), None);
}

#[tokio::test]
async fn a_tuple_key_finds_its_entry() {
    let (server, redis) = start().await;
    FORMAT_1.plant(&server, "tuple key");
    let builder = CoherentCache::<(String, Option<i8>), u8>::builder("user").backend(&redis);
    let cache = builder.store_timeout(MINUTE).build().await.unwrap();
    assert_eq!(cache.get(&(r"a:b\c", Some(-1))).await.unwrap().as_deref(), Some(&1));
}

#[tokio::test]
async fn a_lease_is_left_to_its_holder_until_an_eviction_revokes_it() {
    let (server, redis) = start().await;
    let store = Backend::<u8>::store(&redis);
    FORMAT_1.plant(&server, "lease");
    let Claim::Held { token, age } = store.lease(KEY, Token(1), MINUTE).await.unwrap() else {
        panic!("the lease was not recognised");
    };
    assert_eq!(token, Token(0x3403_ecda_137d_ce27_0000_0000_0000_0002));
    assert!((Duration::from_millis(600)..2 * MINUTE).contains(&age), "{age:?}");
    assert!(!store.fill(KEY, Token(1), CacheValue::new(Some(1), TtlAt::FOREVER)).await.unwrap());

    store.evict(KEY).await.unwrap();
    assert_eq!(server.query::<u8>(&["EXISTS", KEY]), 0);
}

#[tokio::test]
async fn a_fence_keeps_values_out_and_outlasts_other_writers() {
    let (server, redis) = start().await;
    for (sample, count) in [("fence alone", 1), ("fence contended", 1), ("fence of two writers", 2)]
    {
        let names = cache(&redis).source(named).build().await.unwrap();
        FORMAT_1.plant(&server, sample);
        let planted = writers(&server);
        assert_eq!(planted.len(), count);

        assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7");
        names.set(&7, "set".to_owned()).await.unwrap();
        names.evict(&7).await.unwrap();
        let write = async { std::io::Result::Ok("written".to_owned()) };
        names.write_through(&7, write).await.unwrap();
        names.close().await.unwrap();
        assert_eq!(writers(&server), planted, "{sample}");
    }
}

#[tokio::test]
async fn only_the_writer_of_an_uncontended_fence_may_store_its_value() {
    let (server, redis) = start().await;
    let store = Backend::<u8>::store(&redis);
    let writer = Token(0xd8d4_57e2_90e1_84b3_0000_0000_0000_0001);
    for (sample, left) in
        [("fence alone", "string"), ("fence contended", "none"), ("fence of two writers", "zset")]
    {
        FORMAT_1.plant(&server, sample);
        store.unfence(KEY, writer, Some(CacheValue::new(Some(1), TtlAt::FOREVER))).await.unwrap();
        assert_eq!(server.query::<String>(&["TYPE", KEY]), left, "{sample}");
    }
}

#[tokio::test]
async fn an_eviction_drops_one_copy_and_a_clear_drops_all() {
    let (server, redis) = start().await;
    let names = cache(&redis).source(named).build().await.unwrap();
    names.get_many(&[7, 8, 9]).await.unwrap();
    until_copied(&names, 3).await;

    FORMAT_1.plant(&server, "eviction");
    eventually("one copy is gone", async || names.stats().local_size == 2).await;
    FORMAT_1.plant(&server, "clear");
    eventually("all copies are gone", async || names.stats().local_size == 0).await;
}
