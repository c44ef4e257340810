//! Two releases, or two clients, whose types differ.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use cocache_core::{
    Backend, Batch, BoxError, CoherentCache, ErrorKind, FieldDiff, Journal, Position, Sink,
    SinkError,
};
use cocache_redis::{Codec, CodecExt, Json, Unchecked};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use testbed::{eventually, within};

use crate::{cache, named, start};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Old {
    id: u64,
    nick: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Sparse {
    id: u64,
    nick: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    banned: bool,
}

/// How a reader of `Reader` finds what a writer has made of `value`.
fn diff<Reader: Serialize + DeserializeOwned + PartialEq>(
    value: &(impl Serialize + DeserializeOwned),
) -> FieldDiff {
    Codec::<Reader>::decode_with_fields(&Json, &Unchecked(Json).encode(value).unwrap()).unwrap().1
}

const SAME: FieldDiff =
    FieldDiff { has_missing: false, may_have_missing: false, has_unknown: false };
const MISSING: FieldDiff = FieldDiff { has_missing: true, ..SAME };
const MAYBE_MISSING: FieldDiff = FieldDiff { may_have_missing: true, ..SAME };
const UNKNOWN: FieldDiff = FieldDiff { has_unknown: true, ..SAME };

#[test]
fn a_field_that_serde_would_make_up_is_missing() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Optional {
        id: u64,
        nick: Option<String>,
        email: Option<String>,
    }
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Defaulted {
        id: u64,
        nick: Option<String>,
        #[serde(default)]
        banned: bool,
    }
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Renamed {
        id: u64,
        alias: Option<String>,
    }

    let old = Old::default();
    assert_eq!(
        [diff::<Optional>(&old), diff::<Defaulted>(&old), diff::<Sparse>(&old)],
        [MISSING, MISSING, MAYBE_MISSING]
    );
    assert_eq!(diff::<Renamed>(&old), FieldDiff { has_missing: true, ..UNKNOWN });
    assert_eq!(diff::<Vec<Option<Sparse>>>(&vec![None, Some(old.clone())]), MAYBE_MISSING);
    assert_eq!(
        diff::<HashMap<u8, Result<Sparse, ()>>>(&HashMap::from([(1, Ok::<_, ()>(old))])),
        MAYBE_MISSING
    );
}

#[test]
fn a_field_that_its_writer_left_out_on_purpose_is_not_missing() {
    let rows = |banned: &[bool]| -> Vec<_> {
        banned.iter().map(|&banned| Sparse { banned, ..Sparse::default() }).collect()
    };
    for banned in [&[false][..], &[true], &[false, true, false], &[]] {
        assert_eq!(diff::<Vec<Sparse>>(&rows(banned)), SAME, "{banned:?}");
    }
    // A map is written in another order each time, so that the bytes differ.
    let by_id: HashMap<_, _> = (0..20_u8).zip(rows(&[false; 20])).collect();
    assert_eq!(diff::<HashMap<u8, Sparse>>(&by_id), SAME);
    // An older reader ignores the trailer, and can tell that the writer knew more.
    assert_eq!([diff::<Vec<Old>>(&rows(&[false])), diff::<Vec<Old>>(&rows(&[true]))], [UNKNOWN; 2]);
}

#[test]
fn a_field_that_a_trailer_does_not_name_is_missing() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Sparser {
        id: u64,
        nick: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        banned: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        email: Option<String>,
    }
    assert_eq!(diff::<Sparser>(&Sparse::default()), MISSING);
    let stamped = (Flat { inner: Old::default() }, Old::default());
    assert!(diff::<(Flat<Old>, Sparse)>(&stamped).has_missing, "a stamp is a trailer too");
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    #[serde(flatten)]
    inner: T,
}

#[test]
fn a_flattened_value_is_trusted_only_from_the_same_program_and_type() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Beside {
        #[serde(flatten)]
        inner: Old,
        #[serde(skip_serializing_if = "Option::is_none")]
        email: Option<String>,
    }
    let old = Flat { inner: Old::default() };
    assert_eq!(diff::<Flat<Old>>(&old), SAME);
    assert_eq!([diff::<Flat<Sparse>>(&old), diff::<Beside>(&old)], [MAYBE_MISSING; 2]);
    assert_eq!(diff::<Flat<Sparse>>(&old.inner), MAYBE_MISSING);
    assert_eq!(diff::<Old>(&old), SAME, "a stamp is no field");

    let both = (old, Sparse::default());
    assert_eq!(diff::<(Flat<Old>, Sparse)>(&both), SAME, "a stamp follows the marks");
}

#[tokio::test]
async fn a_new_field_in_a_flatten_is_loaded_and_then_shared() {
    let (server, redis) = start().await;
    let old = cache::<Flat<Old>>(&redis).build().await.unwrap();
    old.set(&1, Flat { inner: Old { id: 1, nick: None } }).await.unwrap();
    // As format 2 stored it.
    server.run(&["SET", "cocache:user:2", r#"{"id":2,"nick":null}"#]);
    assert_eq!(old.get(&2).await.unwrap().unwrap().inner.id, 2, "it has no source to ask");

    let banned = |id| async move {
        io::Result::Ok(Some(Flat { inner: Sparse { id, nick: None, banned: true } }))
    };
    let new = cache(&redis).source(banned).build().await.unwrap();
    for _ in 0..2 {
        for id in [1, 2] {
            assert!(new.get(&id).await.unwrap().unwrap().inner.banned);
        }
        new.clear_local();
    }
    assert_eq!(new.stats().source_loads, 2, "its own entries are hits");
}

#[tokio::test]
async fn a_loader_is_not_given_the_copy_of_an_entry_that_may_lack_a_field() {
    let (server, redis) = start().await;
    server.run(&["SET", "cocache:user:1", r#"{"id":1,"nick":null}"#]);
    let rows = cache::<Flat<Sparse>>(&redis).build().await.unwrap();
    assert!(!rows.get(&1).await.unwrap().unwrap().inner.banned, "it has no loader to ask");
    assert_eq!(rows.stats().local_size, 1);

    let banned = Flat { inner: Sparse { id: 1, nick: None, banned: true } };
    let row = rows.get_with(&1, async || io::Result::Ok(Some(banned))).await;
    assert!(row.unwrap().unwrap().inner.banned);
}

#[tokio::test]
async fn a_page_is_loaded_again_if_its_row_may_lack_a_field_and_only_loaders_fill_that_cache() {
    async fn page<V>(redis: &cocache_redis::Redis, row: V, render: fn(&V) -> bool) -> bool
    where
        V: PartialEq + Serialize + serde::de::DeserializeOwned + Send + Sync + 'static,
    {
        let rows = cache::<V>(redis).build().await.unwrap();
        let pages = cache::<bool>(redis).name("page").build().await.unwrap();
        let row = || rows.get_with(&1, async || io::Result::Ok(Some(row)));
        let page = pages.get_with(&1, async || row().await.map(|row| row.as_deref().map(render)));
        let page = *page.await.unwrap().unwrap();
        crate::until_copied(&pages, 1).await;
        pages.close().await.and(rows.close().await).unwrap();
        page
    }

    let (server, redis) = start().await;
    assert!(!page(&redis, Flat { inner: Old::default() }, |_| false).await);
    server.run(&[
        "ZADD",
        "cocache::catalog",
        "99999999999999",
        r#"{"loads":"user","prefix":"cocache:user:"}"#,
    ]);
    let banned = Flat { inner: Sparse { banned: true, ..Sparse::default() } };
    assert!(page(&crate::connect(server.url()).await, banned, |row| row.inner.banned).await);
}

/// Fleets of mixed versions depend on these bytes.
#[test]
fn the_trailer_is_white_space_after_the_document() {
    let bytes = Json.encode(&Sparse::default()).unwrap();
    assert_eq!(
        str::from_utf8(&bytes).unwrap(),
        "{\"id\":0,\"nick\":null}\n\t\t\t\n\n\r \t\r\n\r\t\n\n\n"
    );
    assert_eq!(Json.encode(&Old::default()).unwrap(), br#"{"id":0,"nick":null}"#);
}

#[test]
fn order_white_space_and_extra_fields_do_not_matter() {
    let jackson =
        "{\r\n  \"@class\" : \"User\",\r\n  \"nick\" : null,\r\n  \"\\u0069d\" : 7\r\n}\r\n";
    let read: Old = Json.decode_checked(jackson.as_bytes()).unwrap();
    assert_eq!(read, Old { id: 7, nick: None });
}

#[tokio::test]
async fn an_entry_of_the_older_release_is_a_miss_and_both_read_what_replaces_it() {
    let (_server, redis) = start().await;
    let banned =
        |id| async move { io::Result::Ok(Some(Sparse { id, nick: None, banned: id == 1 })) };
    for version in [None, Some(1)] {
        let (mut old, mut new) = (cache::<Old>(&redis), cache(&redis).source(banned));
        if let Some(version) = version {
            (old, new) = (old.schema_version(version), new.schema_version(version));
        }
        let (old, new) = (old.build().await.unwrap(), new.build().await.unwrap());
        for id in [1, 2] {
            old.set(&id, Old { id, nick: None }).await.unwrap();
            assert_eq!(new.get(&id).await.unwrap().unwrap().banned, id == 1);
            eventually("the older release reads it", async || {
                old.get(&id).await.unwrap().is_some()
            })
            .await;
        }
        new.clear_local();
        new.get_many(&[1, 2]).await.unwrap();
        assert_eq!(new.stats().source_loads, 2, "its own entries are hits");
    }
}

/// The first of these is how format 2 stored a `Sparse` that is not banned.
#[tokio::test]
async fn a_cache_that_cannot_load_keeps_an_entry_without_a_trailer() {
    let (server, redis) = start().await;
    server.run(&["SET", "cocache:user:1", r#"{"id":1,"nick":null}"#]);
    server.run(&["SET", "cocache:user:2", r#"{"id":2}"#]);
    let users = cache::<Sparse>(&redis).build().await.unwrap();
    assert_eq!(*users.get(&1).await.unwrap().unwrap(), Sparse { id: 1, ..Sparse::default() });
    assert_eq!(users.get(&2).await.unwrap(), None, "the reader would have written `nick`");

    let users = cache::<Sparse>(&redis).build().await.unwrap();
    let load = || async { io::Result::Ok(Some(Sparse { id: 1, nick: None, banned: true })) };
    assert!(users.get_with(&1, load).await.unwrap().unwrap().banned, "a loader knows better");
}

#[tokio::test]
async fn a_cache_that_cannot_load_misses_what_was_set_before_its_type_had_a_field() {
    let (server, redis) = start().await;
    let old = cache::<Vec<Old>>(&redis).build().await.unwrap();
    old.set(&1, vec![Old::default()]).await.unwrap();
    assert_eq!(server.query::<String>(&["GET", "cocache:user:1"]), r#"[{"id":0,"nick":null}] "#);
    assert_eq!(*old.get(&1).await.unwrap().unwrap(), [Old::default()]);

    let new = cache::<Vec<Sparse>>(&redis).build().await.unwrap();
    assert_eq!(new.get(&1).await.unwrap(), None);
    new.set(&1, vec![Sparse::default()]).await.unwrap();
    assert_eq!(*new.get(&1).await.unwrap().unwrap(), [Sparse::default()]);
}

#[tokio::test]
async fn a_copy_that_may_lack_a_field_goes_when_another_instance_first_loads_its_cache() {
    let (server, redis) = start().await;
    server.run(&["SET", "cocache:user:1", r#"{"id":1,"nick":null}"#]);
    let reader = cache::<Sparse>(&redis).build().await.unwrap();
    assert!(reader.get(&1).await.unwrap().is_some());

    let loader = cache::<Old>(&crate::connect(server.url()).await).build().await.unwrap();
    loader.get_with(&2, async || io::Result::Ok(None)).await.unwrap();
    let is_miss = async || reader.get(&1).await.unwrap().is_none();
    within(Duration::from_secs(20), "it is a miss before the catalog's renewal", is_miss).await;
}

#[tokio::test]
async fn an_entry_that_may_lack_a_field_is_a_miss_for_all_if_any_instance_loads_its_cache() {
    let (server, redis) = start().await;
    let load = |id| async move { io::Result::Ok(Some(Old { id, nick: None })) };
    let old = cache(&redis).source(load).build().await.unwrap();
    old.get(&1).await.unwrap();
    crate::until_copied(&old, 1).await;
    assert_eq!(server.query::<String>(&["GET", "cocache:user:1"]), r#"{"id":1,"nick":null}"#);

    assert_eq!(cache::<Sparse>(&redis).build().await.unwrap().get(&1).await.unwrap(), None);
    assert_eq!(cache::<Flat<Sparse>>(&redis).build().await.unwrap().get(&1).await.unwrap(), None);
    assert!(cache::<Old>(&redis).build().await.unwrap().get(&1).await.unwrap().is_some());

    server.run(&["SET", "other:1", r#"{"id":1,"nick":null}"#]);
    let of_same_name = cache::<Sparse>(&redis).key_prefix("other:").build().await.unwrap();
    assert!(of_same_name.get(&1).await.unwrap().is_some(), "nobody loads these entries");
    let of_same_prefix = cache::<Sparse>(&redis).name("other").key_prefix("cocache:user:");
    assert!(of_same_prefix.build().await.unwrap().get(&1).await.unwrap().is_some());
}

#[tokio::test]
async fn an_entry_with_no_expiry_gets_the_ttl_of_a_reader_that_can_load_it() {
    for has_leases in [true, false] {
        let (server, redis) = start().await;
        let redis = if has_leases { redis } else { redis.without_leases() };
        let left = |id: u64| server.query::<i64>(&["TTL", &format!("cocache:user:{id}")]);
        server.run(&["MSET", "cocache:user:1", "\"old\"", "cocache:user:2", "_nil_"]);
        let sourceless = cache::<String>(&redis).build().await.unwrap();
        assert!(sourceless.get_ttl_at(&1).await.unwrap().unwrap().is_forever());

        let names = cache(&redis).source(named).build().await.unwrap();
        for (id, ttl) in [(1, 3500..=3660), (2, 1..=60)] {
            assert!(!names.get_ttl_at(&id).await.unwrap().unwrap().is_forever());
            eventually("the entry expires", async || ttl.contains(&left(id))).await;
        }
        assert_eq!((names.stats().shared_hits, names.stats().source_loads), (2, 0));

        names.set_with_ttl(&3, "own".to_owned(), Duration::MAX).await.unwrap();
        names.get(&3).await.unwrap();
        assert!(left(3) > 99 * 365 * 86_400, "an entry of our own lasts");

        server.run(&["SET", "cocache:user:4", "\"old\""]);
        let later = cache::<String>(&redis).build().await.unwrap();
        let is_forever = later.get_ttl_at(&4).await.unwrap().unwrap().is_forever();
        assert_eq!(
            is_forever, !has_leases,
            "the catalog, which needs scripts, tells of the source"
        );
        eventually("Redis has the same", async || (left(4) < 0) == is_forever).await;
    }
}

type Positions = HashMap<String, Position>;

/// Keeps each update as JSON.
#[derive(Clone, Default)]
struct Database(Arc<Mutex<(Positions, Vec<serde_json::Value>)>>);

impl<U: Serialize + Send + 'static> Sink<u64, U> for Database {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        Ok(self.0.lock().unwrap().0.get(stream).copied())
    }

    async fn write(&self, batch: Batch<u64, U>) -> Result<(), SinkError> {
        let (positions, rows) = &mut *self.0.lock().unwrap();
        if positions.get(&batch.stream).copied().unwrap_or(Position::START) != batch.from {
            return Err(SinkError::moved());
        }
        positions.insert(batch.stream, batch.to);
        rows.extend(batch.updates.iter().map(|(_, update)| serde_json::to_value(update).unwrap()));
        Ok(())
    }
}

#[tokio::test]
async fn an_update_with_a_new_field_waits_for_a_release_that_knows_it() {
    let (_server, redis) = start().await;
    let (users, database): (CoherentCache<u64, String>, _) =
        (cache(&redis).build().await.unwrap(), Database::default());
    let update = Sparse { id: 7, nick: None, banned: true };
    let stream = cocache_api::StreamId::new("edits", 0, 1);
    let journal = Backend::<(u64, Sparse)>::store(&redis).journal(stream).unwrap();
    let append = cocache_api::Append::new(Arc::new((7, update.clone())), 0);
    journal.append(vec![append], cocache_api::AppendLimits::new(10, u64::MAX, 0)).await.unwrap();

    let old = Journal::<_, _, Old>::latest(&users)
        .name("edits")
        .accept_loss(cocache_core::Loss::OnRestart)
        .streams(1);
    let old = old.start(&redis, database.clone()).await.unwrap();
    let error = old.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("a field that this release lacks"), "{error}");
    assert!(database.0.lock().unwrap().1.is_empty());
    drop(old);

    let new = Journal::<_, _, Sparse>::latest(&users)
        .name("edits")
        .accept_loss(cocache_core::Loss::OnRestart)
        .streams(1);
    new.start(&redis, database.clone()).await.unwrap().flush().await.unwrap();
    assert_eq!(database.0.lock().unwrap().1, [serde_json::to_value(update).unwrap()]);
}
