//! Format version 3, byte for byte, and what values that are made from other cached values cost in requests.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    future::ready,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{Backend, BoxError, CoherentCache, Error, WriteOutcome, cocache};
use cocache_redis::{Bincode, Codec, Json, Redis, RedisConfig};
use serde::{Deserialize, Serialize};
use testbed::{Logs, Proxy, RedisServer, Traffic, eventually};

use crate::{cache, connect, named, start, until_copied};

const PAGE: &str = "cocache:page:7";
/// The start of the SHA-1 of `cocache"7"`.
const DIGEST: &str = "8244f334bb6925ff442946df9ca87814";

type Pages = CoherentCache<u64, usize>;

/// The page `n` counts the rows from 7 up to `n` that exist.
async fn pages_of<V: Send + Sync + 'static>(redis: &Redis, rows: &CoherentCache<u64, V>) -> Pages {
    let rows = rows.clone();
    let render = move |last| {
        let rows = rows.clone();
        async move {
            Ok::<_, Error>(Some(
                rows.get_many(&(7..=last).collect::<Vec<_>>()).await?.iter().flatten().count(),
            ))
        }
    };
    cache(redis).name("page").source(render).build().await.unwrap()
}

async fn process(redis: &Redis) -> (CoherentCache<u64, String>, Pages) {
    let rows = cache(redis).source(named).build().await.unwrap();
    let pages = pages_of(redis, &rows).await;
    (rows, pages)
}

#[tokio::test]
async fn a_record_with_dependencies_leaves_its_rows_as_they_were() {
    let (server, redis) = start().await;
    let (_rows, pages) = process(&redis).await;
    pages.get(&7).await.unwrap();
    until_copied(&pages, 1).await;

    let fields: BTreeMap<String, String> = server.query(&["HGETALL", PAGE]);
    assert!(fields.keys().eq(["fresh_until", "id", "stored_at", "tags", "value", "version"]));
    assert_eq!(
        fields["tags"],
        format!(r#"[{{}},[{{"prefix":"cocache:user:","keys":{{"7":"{DIGEST}"}}}}]]"#)
    );
    assert_eq!(server.query::<String>(&["GET", "cocache:user:7"]), "\"7\"");
    assert!(
        server.query::<i64>(&["PTTL", PAGE])
            <= server.query::<i64>(&["PTTL", "cocache:user:7"]) + 1000
    );
}

#[tokio::test]
async fn a_stored_sample_is_read_while_its_row_is_the_same_and_a_damaged_one_is_a_miss() {
    let (server, redis) = start().await;
    let inputs = format!(r#"{{"prefix":"cocache:user:","keys":{{"7":"{DIGEST}"}},"later":1}}"#);
    let miss = r#"{"prefix":"cocache:note:","keys":{"8":null}}"#;
    let _notes = cache::<String>(&redis).name("note").build().await.unwrap();
    let (sample, elsewhere) = (
        format!("[{{}},[{miss},{inputs}]]"),
        format!("[{{}},[{}]]", inputs.replace("later\":1", "store\":\"x\"")),
    );
    for (tags, row, page) in [
        (&*sample, "\"7\"", 99),
        (&sample, "\"Ada\"", 1),
        (&elsewhere, "\"7\"", 1),
        ("[", "\"7\"", 1),
    ] {
        server.run(&["SET", "cocache:user:7", row, "EX", "600"]);
        let fields = [
            "id",
            DIGEST,
            "value",
            "99",
            "version",
            "",
            "tags",
            tags,
            "stored_at",
            "1",
            "fresh_until",
            "0",
        ];
        server.run(&[&["HSET", PAGE][..], &fields].concat());
        let (rows, pages) = process(&redis).await;
        assert_eq!(*pages.get(&7).await.unwrap().unwrap(), page, "{tags} {row}");
        pages.close().await.and(rows.close().await).unwrap();
    }
}

#[tokio::test]
async fn a_shared_hit_takes_one_round_trip_if_the_rows_are_local_and_otherwise_two() {
    let (server, redis) = start().await;
    let (_rows, pages) = process(&redis).await;
    pages.get(&16).await.unwrap();
    until_copied(&pages, 1).await;

    let proxy = Proxy::start(&server).await;
    let quiet = RedisConfig::new(proxy.url())
        .heartbeat(Duration::from_secs(600), Duration::from_secs(1200));
    let (rows, pages) = process(&Redis::connect(quiet).await.unwrap()).await;
    for expected in [2, 1] {
        // A marker may be renewed meanwhile, and the first read opens a connection.
        let mut least = usize::MAX;
        for _ in 0..5 {
            let before = (pages.clear_local(), proxy.round_trips()).1;
            assert_eq!(*pages.get(&16).await.unwrap().unwrap(), 10);
            least = least.min(proxy.round_trips() - before);
        }
        assert_eq!(least, expected);
        rows.get_many(&(7..=16).collect::<Vec<_>>()).await.unwrap();
    }
    assert_eq!(pages.stats().source_loads, 0);
}

#[tokio::test]
async fn a_row_that_encodes_differently_each_time_still_has_one_digest() {
    let server = RedisServer::start();
    let mut fleet = Vec::new();
    for _ in 0..3 {
        let proxy = Proxy::start(&server).await;
        let redis = connect(proxy.url()).await;
        let map = |_| async {
            io::Result::Ok(Some((0..50).map(|n| (n, n)).collect::<HashMap<u8, u8>>()))
        };
        let rows = cache(&redis).source(map).build().await.unwrap();
        rows.get(&7).await.unwrap();
        until_copied(&rows, 1).await;
        fleet.push((pages_of(&redis, &rows).await, proxy));
    }
    for (pages, _) in fleet.iter().rev() {
        pages.get(&7).await.unwrap();
        until_copied(pages, 1).await;
    }
    assert_eq!(fleet.iter().map(|(pages, _)| pages.stats().source_loads).sum::<u64>(), 1);
}

/// Starts a release whose rows all are `row`, and reads the page that shows row 7. It leaves both in Redis.
async fn page_of_release<V, C>(
    server: &RedisServer,
    codec: C,
    version: Option<u32>,
    row: V,
) -> String
where
    V: Clone + Debug + Send + Sync + 'static,
    C: Codec<V>,
{
    let redis = connect(server.url()).await;
    let mut rows = CoherentCache::<u64, V>::builder("user").backend(&redis.with_codec(codec));
    if let Some(version) = version {
        rows = rows.schema_version(version);
    }
    let rows = rows
        .store_timeout(Duration::from_secs(60))
        .source(move |_| std::future::ready(io::Result::Ok(Some(row.clone()))));
    let rows = rows.build().await.unwrap();
    let pages = cache::<String>(&redis).name("page").build().await.unwrap();
    let render = async || Ok::<_, Error>(rows.get(&7).await?.map(|row| format!("{row:?}")));
    let page = pages.get_with(&7, render).await.unwrap().unwrap();
    until_copied(&pages, 1).await;
    assert!(server.query::<bool>(&["HEXISTS", PAGE, "value"]));
    pages.close().await.and(rows.close().await).unwrap();
    page.to_string()
}

#[tokio::test]
async fn a_page_is_a_miss_for_a_release_that_would_not_read_its_row() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Before {
        id: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct After {
        id: u8,
        is_banned: Option<bool>,
    }

    let server = RedisServer::start();
    // An estimate goes from minutes to seconds and back, and on to milliseconds.
    for (version, estimate) in
        [(None, 5), (Some(2), 300), (None, 5), (Some(2), 300), (Some(3), 300_000)]
    {
        assert_eq!(page_of_release(&server, Json, version, estimate).await, estimate.to_string());
    }
    assert_eq!(page_of_release(&server, Bincode::new(1), None, 5).await, "5");
    assert_eq!(page_of_release(&server, Bincode::new(2), None, 300).await, "300");

    assert_eq!(page_of_release(&server, Json, None, Before { id: 7 }).await, "Before { id: 7 }");
    let grown = page_of_release(&server, Json, None, After { id: 7, is_banned: Some(true) }).await;
    assert_eq!(grown, "After { id: 7, is_banned: Some(true) }");
    let again = page_of_release(&server, Json, None, After { id: 0, is_banned: None }).await;
    assert_eq!(again, grown, "the same release takes the stored page");
}

#[tokio::test]
async fn rows_in_another_namespace_or_database_are_not_taken_for_these() {
    let (server, redis) = start().await;
    let (_rows, _pages) = process(&redis).await;
    server.run(&["SET", "cocache:user:7", "\"7\""]);
    for (last, other) in
        [(7, redis.with_namespace("other").unwrap()), (8, connect(server.url() + "/1").await)]
    {
        let rows = cache(&other).source(named).build().await.unwrap();
        let pages = pages_of(&redis, &rows).await;
        pages.get(&last).await.unwrap();
        until_copied(&pages, 1).await;
        pages.clear_local();
        pages.get(&last).await.unwrap();
        rows.set_cache(&7, cocache_core::CacheValue::new(None, cocache_core::TtlAt::FOREVER))
            .await
            .unwrap();
        assert_eq!(
            (pages.stats().shared_hits, *pages.get(&last).await.unwrap().unwrap() as u64),
            (1, last - 7)
        );
    }
}

#[tokio::test]
async fn an_instance_that_never_loads_reads_a_derived_value_too() {
    let (server, redis) = start().await;
    let (_rows, pages) = process(&redis).await;
    pages.get(&7).await.unwrap();
    let is_announced = async || {
        server
            .query::<Vec<String>>(&["ZRANGE", "cocache::catalog", "0", "-1"])
            .concat()
            .contains("derived")
    };
    eventually("it is announced", is_announced).await;
    until_copied(&pages, 1).await;
    let reader = cache::<usize>(&redis).name("page").build().await.unwrap();
    assert_eq!(reader.get(&7).await.unwrap().as_deref(), Some(&1));
}

#[tokio::test]
async fn without_the_rights_to_records_a_page_is_uncached_and_that_is_no_outage() {
    let ((server, redis), logs) = (start().await, Logs::capture());
    server.run(&["ACL", "SETUSER", "default", "-hmget", "-hset", "-hdel"]);
    let (rows, pages) = process(&redis).await;
    eventually("it has been loaded three times", async || {
        assert_eq!(*pages.get(&8).await.unwrap().unwrap(), 2);
        pages.stats().uncacheable_values >= 3
    })
    .await;
    assert_eq!(
        (rows.stats().source_loads, pages.stats().store_errors, pages.stats().degraded),
        (2, 0, false)
    );
    assert_eq!(logs.count("needs the rights `+hmget +hset +hdel`"), 1);
}

#[cocache(name = "name", value = String)]
trait Names {
    #[cache(get, ignore(in_tx), in_transaction = in_tx)]
    async fn find(&self, in_tx: bool, id: u64) -> Result<Option<String>, BoxError>;

    #[cache(evict)]
    async fn touch(&self, id: u64) -> Result<(), BoxError>;
}

impl Names for () {
    async fn find(&self, _: bool, id: u64) -> Result<Option<String>, BoxError> {
        Ok(named(id).await?)
    }

    async fn touch(&self, _: u64) -> Result<(), BoxError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_repositorys_read_is_an_input_and_one_that_passes_its_cache_by_keeps_the_page_uncached() {
    let (_server, redis) = start().await;
    let names = CachedNames::builder(()).backend(&redis).build().await.unwrap();
    let pages = cache(&redis).name("page").build().await.unwrap();
    for (id, in_tx, loads) in [(1, false, 2), (2, true, 5)] {
        let page = || pages.get_with(&id, || names.find(in_tx, id));
        page().await.and(page().await).unwrap();
        names.touch(id).await.unwrap();
        assert_eq!((page().await.unwrap().is_some(), pages.stats().source_loads), (true, loads));
    }
}

#[cocache(name = "user", value = String)]
trait Writer {
    #[cache(evict)]
    async fn save(&self, id: u64) -> Result<(), BoxError>;
}

impl Writer for () {
    async fn save(&self, _: u64) -> Result<(), BoxError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_repository_that_only_writes_has_no_say_in_whether_a_page_counts() {
    let (_server, redis) = start().await;
    let rows = cache(&redis).schema_version(2).source(named).build().await.unwrap();
    let without_version = CachedWriter::builder(()).backend(&redis).build().await.unwrap();
    let pages = pages_of(&redis, &rows).await;
    for _ in 0..2 {
        pages.clear_local();
        pages.get(&7).await.unwrap();
        until_copied(&pages, 1).await;
    }
    assert_eq!((pages.stats().source_loads, pages.stats().shared_hits), (1, 1));

    without_version.save(7).await.unwrap();
    pages.get(&7).await.unwrap();
    assert_eq!(pages.stats().source_loads, 2, "its write ends the page");
}

#[tokio::test]
async fn a_process_reads_what_its_repository_that_only_writes_has_written_without_the_event() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let redis = connect(proxy.url()).await;
    let exists = Arc::new(AtomicBool::new(true));
    let load = {
        let exists = Arc::clone(&exists);
        move |_| ready(io::Result::Ok(exists.load(SeqCst).then(String::new)))
    };
    let rows = cache(&redis).source(load).build().await.unwrap();
    let writer = CachedWriter::builder(()).backend(&redis).build().await.unwrap();
    let pages = pages_of(&redis, &rows).await;
    proxy.black_hole(Traffic::Subscriptions);

    for clears in [false, true] {
        // The second time, the page comes from Redis.
        for _ in 0..2 {
            pages.clear_local();
            assert_eq!(*pages.get(&7).await.unwrap().unwrap(), usize::from(!clears));
            until_copied(&pages, 1).await;
        }
        exists.store(clears, SeqCst);
        if clears {
            writer.cache().clear().await.unwrap();
        } else {
            writer.save(7).await.unwrap();
        }
        assert_eq!(*pages.get(&7).await.unwrap().unwrap(), usize::from(clears));
        assert_eq!(rows.get(&7).await.unwrap().is_some(), clears);
    }
}

#[tokio::test]
async fn a_process_keeps_off_an_entry_whose_eviction_its_writing_repository_still_owes() {
    let (server, redis) = start().await;
    server.run(&["SET", "cocache:user:7", r#""old""#, "EX", "600"]);
    server.run(&["ACL", "SETUSER", "writer", "on", ">s3cret", "~*", "&*", "+@all"]);
    let other = connect(server.url().replace("://", "://writer:s3cret@")).await;
    let rows = cache(&redis).source(named).build().await.unwrap();
    let writer = CachedWriter::builder(()).backend(&other).build().await.unwrap();
    assert_eq!(*rows.get(&7).await.unwrap().unwrap(), "old");

    server.run(&["ACL", "SETUSER", "writer", "-eval", "-evalsha"]);
    writer.save(7).await.unwrap();
    assert_eq!(*rows.get(&7).await.unwrap().unwrap(), "7");
    assert_eq!(server.query::<String>(&["GET", "cocache:user:7"]), r#""old""#);

    let sourceless = cache::<String>(&redis).build().await.unwrap();
    assert_eq!(sourceless.set(&7, "new".to_owned()).await.unwrap(), WriteOutcome::Queued);
    let elsewhere = cache::<String>(&connect(format!("{}/1", server.url())).await);
    let elsewhere = elsewhere.build().await.unwrap();
    assert_eq!(elsewhere.set(&7, "new".to_owned()).await.unwrap(), WriteOutcome::Applied);
    assert!(elsewhere.get(&7).await.unwrap().is_some(), "nothing is owed in another database");
}

#[tokio::test]
async fn a_repository_that_only_writes_is_not_taken_for_a_loader() {
    let (server, redis) = start().await;
    server.run(&["SET", "cocache:user:7", r#""the only copy""#]);
    let _writer = CachedWriter::builder(()).backend(&redis).build().await.unwrap();
    let rows = cache::<String>(&redis).build().await.unwrap();
    assert!(rows.get_ttl_at(&7).await.unwrap().unwrap().is_forever());
}

#[tokio::test]
async fn a_repository_that_only_writes_ends_the_copies_of_a_reader_without_a_store() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let redis = connect(proxy.url()).await;
    let rows = CoherentCache::builder("user").bus(Backend::<String>::bus(&redis)).source(named);
    let rows = rows.build().await.unwrap();
    let writer = CachedWriter::builder(()).backend(&redis).build().await.unwrap();
    proxy.black_hole(Traffic::Subscriptions);

    rows.get(&7).await.unwrap();
    assert_eq!(rows.stats().local_size, 1);
    writer.save(7).await.unwrap();
    assert_eq!(rows.stats().local_size, 0);
}
