//! Format version 2, byte for byte, and what tags cost in requests.

use std::{collections::BTreeMap, io};

use cocache_api::{Backend, Stored};
use cocache_core::{CoherentCache, Tag, Tags};
use cocache_redis::Redis;
use testbed::{Logs, Proxy, RedisServer, eventually};

use crate::{cache, connect, named, start, until_copied};

const KEY: &str = "cocache:user:7";
const ID: &str = "000000000000000000000000000000ab";

async fn tagged(redis: &Redis, kinds: &'static [&str]) -> (CoherentCache<u64, String>, Tags) {
    let tags = Tags::builder(redis)
        .store_timeout(std::time::Duration::from_secs(60))
        .build()
        .await
        .unwrap();
    let of_key = |id: &u64| kinds.iter().map(|kind| Tag::new(kind, id)).collect::<Vec<_>>();
    (cache(redis).tags(&tags).key_tags(of_key).source(named).build().await.unwrap(), tags)
}

#[tokio::test]
async fn a_record_and_its_token() {
    let (server, redis) = start().await;
    let (names, _tags) = tagged(&redis, &["a\"\u{e9}"]).await;
    names.get(&7).await.unwrap();
    until_copied(&names, 1).await;

    let token: String = server.query(&["GET", "cocache::tag:a\"\u{e9}:7"]);
    let (token, made) = token.split_once(' ').unwrap();
    let fields: BTreeMap<String, String> = server.query(&["HGETALL", KEY]);
    let number = |name: &str| fields[name].parse::<u64>().unwrap();
    assert_eq!(
        fields.keys().collect::<Vec<_>>(),
        ["fresh_until", "id", "stored_at", "tags", "value", "version"]
    );
    assert_eq!(
        (&*fields["value"], &*fields["version"], fields["id"].len(), token.len()),
        ("\"7\"", "", 32, 32)
    );
    assert_eq!(fields["tags"], format!("{{\"a\\\"\u{e9}:7\":\"{token}\"}}"));
    assert!((3_500_000..3_700_000).contains(&(number("fresh_until") - number("stored_at"))));
    assert!(made.parse::<u64>().unwrap() <= number("stored_at"));

    let [entry, token] =
        [KEY, "cocache::tag:a\"\u{e9}:7"].map(|key| server.query::<i64>(&["PTTL", key]));
    assert!(0 < entry && entry < token, "the token has to outlive its entry, and expire");
}

#[tokio::test]
async fn a_stored_sample_is_read() {
    let (server, redis) = start().await;
    let tags = format!("{{\"a:7\":\"{ID}\"}}");
    server.run(&["SET", "cocache::tag:a:7", &format!("{ID} 1700000000000")]);
    let fields = [
        "id",
        ID,
        "value",
        "\"Ada\"",
        "version",
        "",
        "tags",
        &tags,
        "stored_at",
        "1700000000000",
        "fresh_until",
        "0",
    ];
    server.run(&[&["HSET", KEY][..], &fields, &["from a later release", "1"]].concat());
    assert_eq!(*tagged(&redis, &["a"]).await.0.get(&7).await.unwrap().unwrap(), "Ada");
}

#[tokio::test]
async fn an_entry_without_tags_stays_in_format_one_and_a_version_does_not() {
    let (server, redis) = start().await;
    tagged(&redis, &[]).await.0.set(&7, "Ada".to_owned()).await.unwrap();
    assert_eq!(server.query::<String>(&["GET", KEY]), "\"Ada\"");
    cache::<u8>(&redis).schema_version(3).build().await.unwrap().set(&7, 1).await.unwrap();
    assert_eq!(server.query::<Vec<String>>(&["HMGET", KEY, "version", "tags"]), ["3", "{}"]);
}

#[tokio::test]
async fn a_damaged_or_foreign_record_or_token_is_a_miss_that_heals() {
    let (server, redis) = start().await;
    let token = "cocache::tag:a:7";
    let damages: [&[&[&str]]; 14] = [
        &[&["HSET", KEY, "value", "{"]],
        &[&["HSET", KEY, "tags", "["]],
        &[&["HSET", KEY, "tags", "{\"a:7\":\"no token\"}"]],
        &[&["HSET", KEY, "tags", "{}"]],
        &[&["HSET", KEY, "id", "ABC"]],
        &[&["HSET", KEY, "fresh_until", "soon"]],
        &[&["HSET", KEY, "fresh_until", "nan"]],
        &[&["HSET", KEY, "version", "x", "lease", "garbage"]],
        &[&["HDEL", KEY, "value"]],
        &[&["DEL", KEY], &["HSET", KEY, "name", "foreign"]],
        &[&["DEL", KEY], &["RPUSH", KEY, "foreign"]],
        &[&["SET", token, "garbage"]],
        &[&["DEL", token], &["HSET", token, "name", "foreign"]],
        &[&["DEL", token], &["ZADD", token, "1", "foreign"]],
    ];
    tagged(&redis, &["a"]).await.0.set(&7, "damaged".to_owned()).await.unwrap();
    for damage in damages {
        for command in damage {
            server.run(command);
        }
        for loads in [1, 0] {
            let (names, _tags) = tagged(&redis, &["a"]).await;
            assert_eq!(*names.get(&7).await.unwrap().unwrap(), "7", "{damage:?}");
            until_copied(&names, 1).await;
            assert_eq!(
                (names.stats().source_loads, names.stats().store_errors),
                (loads, 0),
                "{damage:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_shared_hit_takes_a_second_trip_only_for_tokens_that_are_not_known() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let (first, _tags) = tagged(&connect(server.url()).await, &["a", "b", "c"]).await;
    first.get_many(&[7, 8]).await.unwrap();
    until_copied(&first, 2).await;

    let (names, _tags) = tagged(&connect(proxy.url()).await, &["a", "b", "c"]).await;
    names.get(&8).await.unwrap();
    for trips in [2, 1] {
        names.clear_local();
        let before = proxy.round_trips();
        names.get(&7).await.unwrap();
        assert_eq!((proxy.round_trips() - before, names.stats().source_loads), (trips, 0));
    }
}

#[tokio::test]
async fn evicting_a_tag_is_one_request_however_many_entries_have_it() {
    let (server, redis) = start().await;
    let tags = Tags::new(&redis).await.unwrap();
    let builder = cache::<u8>(&redis).tags(&tags).key_tags(|_| [Tag::new("all", ())]);
    let values = builder.build().await.unwrap();
    values.set_many((0..5000).map(|id| (id, 1))).await.unwrap();
    let before = server.calls("evalsha");
    tags.evict([Tag::new("all", ())]).await.unwrap();
    assert_eq!((server.calls("evalsha") - before, values.get(&4999).await.unwrap()), (1, None));
}

#[tokio::test]
async fn a_full_server_takes_a_tags_fence_and_refuses_records() {
    let (server, redis) = start().await;
    let (names, tags) = tagged(&redis, &["a"]).await;
    names.get_many(&[7, 8]).await.unwrap();
    until_copied(&names, 2).await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let kind = async { io::Result::Ok(server.query::<String>(&["TYPE", "cocache::tag:a:7"])) };
    assert_eq!(tags.update([Tag::new("a", 7)], kind).await.unwrap(), "zset");
    names.set(&8, "new".to_owned()).await.unwrap();
    eventually("it is evicted instead", async || {
        !server.query::<bool>(&["EXISTS", "cocache:user:8"])
    })
    .await;
}

#[tokio::test]
async fn a_token_that_a_restore_brings_back_is_cleared() {
    let (mut server, redis) = start().await;
    let tags = Tags::new(&redis).await.unwrap();
    let build = async |redis: &Redis, tags: &Tags| {
        cache::<u8>(redis).tags(tags).key_tags(|id| [Tag::new("a", id)]).build().await.unwrap()
    };
    build(&redis, &tags).await.set(&7, 1).await.unwrap();
    server.run(&["SAVE"]);
    tags.evict([Tag::new("a", 7)]).await.unwrap();
    tags.close().await.unwrap();
    server.restart();

    let redis = connect(server.url()).await;
    let tags = Tags::new(&redis).await.unwrap();
    let values = build(&redis, &tags).await;
    assert_eq!(values.get(&7).await.unwrap(), None);
    eventually("it is cleared", async || !tags.stats().degraded).await;
    assert_eq!(values.get(&7).await.unwrap(), None);
}

#[tokio::test]
async fn a_record_is_read_without_a_script() {
    let (server, redis) = start().await;
    let grace = std::time::Duration::from_secs(60);
    let names = cache::<String>(&redis).grace(grace).source(crate::named).build().await.unwrap();
    let loaded = names.get_ttl_at(&7).await.unwrap().unwrap();
    crate::until_copied(&names, 1).await;
    names.clear_local();
    server.run(&["ACL", "SETUSER", "default", "-evalsha"]);
    let read = names.get_ttl_at(&7).await.unwrap().unwrap();
    assert_eq!(names.stats().shared_hits, 1);
    assert!(
        read.epoch_millis().abs_diff(loaded.epoch_millis()) < 30_000,
        "its grace is not its life"
    );
}

#[tokio::test]
async fn no_script_takes_the_whole_of_a_large_entry_unless_it_may_not_measure_it() {
    for (rights, by_script, warnings) in [("+hstrlen", 0, 0), ("-hstrlen", 1, 1)] {
        let ((server, redis), logs) = (start().await, Logs::capture());
        server.run(&["ACL", "SETUSER", "default", rights]);
        let value = "x".repeat(100_000);
        let writer = cache::<String>(&redis).schema_version(1).build().await.unwrap();
        writer.set(&1, value.clone()).await.unwrap();
        server.run(&["SET", "cocache:user:2", &format!("{value:?}")]);

        let store = Backend::<String>::store(&redis);
        let read = async |key: &str, version| {
            store.records().unwrap().get_records(&[key.into()], version).await.remove(0).unwrap()
        };
        server.run(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
        // A key that has just changed is read by script, until a heartbeat has passed.
        eventually("no script reads a whole entry", async || {
            server.run(&["SLOWLOG", "RESET"]);
            let record = read("cocache:user:1", Some(1)).await;
            assert!(matches!(record, Stored::Record(it) if it.entry.value() == Some(&value)));
            let plain = read("cocache:user:2", None).await;
            assert!(matches!(plain, Stored::Plain(entry) if entry.value() == Some(&value)));
            let commands = format!("{:?}", server.query::<redis::Value>(&["SLOWLOG", "GET", "-1"]));
            commands.contains("HMGET") && !commands.contains("read_whole")
        })
        .await;

        let before = server.calls("hmget");
        read("cocache:user:1", Some(1)).await;
        assert_eq!(server.calls("hmget") - before, 1 + by_script, "{rights}");
        assert_eq!(logs.count("`+hstrlen`"), warnings, "{}", logs.text());
    }
}
