//! Format version 1, byte for byte. Released fleets have these in Redis: never change one.

use std::{io, time::Duration};

use cocache_api::{CacheEvictedEvent, Claim, StoreWrite, Token};
use cocache_core::{Backend, CacheValue, ClientId, CoherentCache, TtlAt};
use cocache_redis::{RawBytes, Text};
use serde::{Deserialize, Serialize};
use testbed::{RedisServer, eventually};

use crate::{cache, named, start, until_copied};

const KEY: &str = "cocache:user:7";
const MINUTE: Duration = Duration::from_secs(60);
const TOKEN: &str = "000000000000000000000000000000ab";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    name: String,
}

fn ada() -> User {
    User { id: 7, name: "Ad\u{e1}".to_owned() }
}

fn stored(server: &RedisServer) -> Vec<u8> {
    server.query(&["GET", KEY])
}

fn members(server: &RedisServer) -> Vec<(String, u64)> {
    server.query(&["ZRANGE", KEY, "0", "-1", "WITHSCORES"])
}

#[track_caller]
fn assert_expires_in(server: &RedisServer, millis: i64) {
    let left: i64 = server.query(&["PTTL", KEY]);
    assert!((millis - 30_000..=millis).contains(&left), "{left} ms are left");
}

#[tokio::test]
async fn a_value_is_plain_json_with_a_relative_ttl() {
    let (server, redis) = start().await;
    let users = cache::<User>(&redis).source(async |_| io::Result::Ok(None)).build().await.unwrap();
    users.set_with_ttl(&7, ada(), MINUTE).await.unwrap();
    assert_eq!(stored(&server), b"{\"id\":7,\"name\":\"Ad\xc3\xa1\"}");
    assert_expires_in(&server, 60_000);

    users.set_with_ttl(&7, ada(), Duration::MAX).await.unwrap();
    assert_expires_in(&server, 100 * 365 * 86_400_000);

    let lasting = cache::<User>(&redis).ttl(Duration::MAX).build().await.unwrap();
    lasting.set(&7, ada()).await.unwrap();
    assert_eq!(server.query::<i64>(&["PTTL", KEY]), -1);
}

#[tokio::test]
async fn what_another_client_wrote_is_read() {
    let (server, redis) = start().await;
    let users = cache::<User>(&redis).build().await.unwrap();
    server.run(&["SET", KEY, r#"{"name": "Ad\u00e1", "id": 7, "added": true}"#]);
    server.run(&["SET", "cocache:user:8", "_nil_", "PX", "60000"]);

    assert_eq!(
        users.get_cache(&7).await.unwrap(),
        Some(CacheValue::new(Some(ada()), TtlAt::FOREVER))
    );
    assert!(matches!(users.get_cache(&8).await.unwrap(), Some(CacheValue::Missing { .. })));
}

#[tokio::test]
async fn missing_is_the_sentinel_and_a_payload_like_it_gains_a_zero_byte() {
    let (server, redis) = start().await;
    let nil = redis.with_codec(RawBytes);
    let null = nil.with_missing_sentinel("null");
    for (backend, value, bytes) in [
        (&nil, None, &b"_nil_"[..]),
        (&nil, Some(&b"_nil_"[..]), b"\0_nil_"),
        (&nil, Some(b"\0_nil_"), b"\0\0_nil_"),
        (&nil, Some(b"\0other"), b"\0other"),
        (&nil, Some(b"x_nil_"), b"x_nil_"),
        (&nil, Some(b""), b""),
        (&null, None, b"null"),
        (&null, Some(b"null"), b"\0null"),
        (&null, Some(b"_nil_"), b"_nil_"),
    ] {
        let (store, entry) =
            (backend.store(), CacheValue::new(value.map(Vec::from), TtlAt::FOREVER));
        store.set(KEY, entry.clone()).await.unwrap();
        assert_eq!(stored(&server), bytes);
        assert_eq!(store.get(KEY).await.unwrap(), Some(entry));
    }
}

#[tokio::test]
async fn text_is_its_own_bytes() {
    let (server, redis) = start().await;
    let names = cache::<String>(&redis.with_codec(Text)).build().await.unwrap();
    names.set(&7, ada().name).await.unwrap();
    assert_eq!(stored(&server), b"Ad\xc3\xa1");
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn bincode_follows_a_magic_byte_and_the_schema_version() {
    let (server, redis) = start().await;
    let backend = redis.with_codec(cocache_redis::Bincode::new(258));
    cache::<User>(&backend).build().await.unwrap().set(&7, ada()).await.unwrap();
    assert_eq!(stored(&server), b"\xbc\0\0\x01\x02\x07\x04Ad\xc3\xa1");
}

#[tokio::test]
async fn a_tuple_key_joins_its_escaped_parts() {
    let (server, redis) = start().await;
    let cache = CoherentCache::<(String, Option<i8>), u8>::builder("user").backend(&redis);
    cache.build().await.unwrap().set(&(r"a:b\c", Some(-1)), 1).await.unwrap();
    assert_eq!(
        server.query::<Vec<String>>(&["KEYS", "cocache:user:*"]),
        [r"cocache:user:a\:b\\c:+-1"]
    );
}

#[tokio::test]
async fn a_lease_is_a_sorted_set_of_one_token_and_its_life() {
    let (server, redis) = start().await;
    let store = Backend::<String>::store(&redis);
    assert_eq!(store.lease(KEY, Token(0xab), MINUTE).await.unwrap(), Claim::Granted);
    assert_eq!(members(&server), [(format!("lease:{TOKEN}"), 60_000)]);
    assert_expires_in(&server, 60_000);
}

#[tokio::test]
async fn a_fence_is_a_sorted_set_of_writers_and_their_deadlines() {
    let (server, redis) = start().await;
    let store = Backend::<String>::store(&redis);
    store.fence(KEY, Token(0xab), MINUTE).await.unwrap();
    let [alone, (writer, deadline)] = members(&server).try_into().unwrap();
    assert_eq!((alone, &writer), (("alone".to_owned(), 0), &format!("write:{TOKEN}")));
    assert!(deadline.abs_diff(TtlAt::after(MINUTE).epoch_millis()) < 30_000);
    assert_expires_in(&server, 60_000);

    store.evict(KEY).await.unwrap();
    assert_eq!(members(&server), [(writer, deadline)]);
}

#[tokio::test]
async fn a_plain_del_or_set_from_any_client_revokes_a_lease() {
    let (server, redis) = start().await;
    let store = Backend::<u8>::store(&redis);
    for (token, command) in [(Token(1), &["DEL", KEY][..]), (Token(2), &["SET", KEY, "2"])] {
        assert_eq!(store.lease(KEY, token, MINUTE).await.unwrap(), Claim::Granted);
        server.run(command);
        assert!(!store.fill(KEY, token, CacheValue::new(Some(1), TtlAt::FOREVER)).await.unwrap());
    }
}

#[tokio::test]
async fn an_event_is_the_key_and_the_publisher_on_the_caches_channel() {
    let (server, redis) = start().await;
    let mut connection = server.connection().unwrap();
    let mut pubsub = connection.as_pubsub();
    pubsub.subscribe(&["user", "cocache:clear"]).unwrap();

    let (bus, id) = (Backend::<u8>::bus(&redis), ClientId::new("peer").unwrap());
    bus.publish(&[CacheEvictedEvent::new("user", "cocache:user:a@@b", id.clone())]).await.unwrap();
    bus.publish_clear("user", &id).await.unwrap();
    for expected in [("user", &b"cocache:user:a@@b@@peer"[..]), ("cocache:clear", b"user@@peer")] {
        let message = pubsub.get_message().unwrap();
        assert_eq!((message.get_channel_name(), message.get_payload_bytes()), expected);
    }
}

#[tokio::test]
async fn a_change_publishes_the_same_event_itself() {
    let (server, redis) = start().await;
    let mut connection = server.connection().unwrap();
    let mut pubsub = connection.as_pubsub();
    pubsub.subscribe("user").unwrap();

    let (store, id) = (Backend::<u8>::store(&redis), ClientId::new("peer").unwrap());
    let eviction = [(KEY.into(), StoreWrite::Evict)];
    assert!(
        store
            .publishing()
            .unwrap()
            .write_and_publish(&eviction, "user", &id)
            .await
            .remove(0)
            .unwrap()
    );
    assert_eq!(pubsub.get_message().unwrap().get_payload_bytes(), b"cocache:user:7@@peer");
}

#[tokio::test]
async fn a_marker_is_the_run_id_and_two_times_outside_the_caches_prefix() {
    let (server, redis) = start().await;
    let names = cache(&redis).key_prefix("cocache:").source(named).build().await.unwrap();
    names.clear().await.unwrap();
    let marker: String = server.query(&["GET", "cocache::server:{0}:clear:cocache:"]);
    let [run_id, written, expires] = marker.split(' ').collect::<Vec<_>>().try_into().unwrap();
    let (written, expires): (u64, u64) = (written.parse().unwrap(), expires.parse().unwrap());
    assert_eq!(
        (run_id, expires - written),
        (&*server.info("run_id").unwrap(), (86_400 + 3660) * 1000)
    );
    assert!(written.abs_diff(TtlAt::after(Duration::ZERO).epoch_millis()) < 30_000);
}

#[tokio::test]
async fn events_from_another_client_are_heard() {
    let (server, redis) = start().await;
    let names = cache(&redis).source(named).build().await.unwrap();
    names.get_many(&[7, 8, 9]).await.unwrap();
    until_copied(&names, 3).await;

    server.run(&["PUBLISH", "user", "cocache:user:7@@0123:4567@10.0.0.1"]);
    eventually("one copy is gone", async || names.stats().local_size == 2).await;
    server.run(&["PUBLISH", "cocache:clear", "user@@peer"]);
    eventually("all copies are gone", async || names.stats().local_size == 0).await;
}
