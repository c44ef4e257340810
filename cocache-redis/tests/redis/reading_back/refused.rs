//! Values that another instance would read as something else, or not at all.

use std::{any::type_name, collections::HashMap, io};

use cocache_core::{Backend, BoxError, CacheValue, ErrorKind, MemoryBackend, TtlAt};
use cocache_redis::{Codec, CodecExt, Json};
use proptest::{
    collection::{hash_map, vec},
    prelude::*,
    sample::select,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testbed::eventually;

use super::{check, seeded};
use crate::{cache, start};

/// In a value, to show that no error quotes it.
const SECRET: &str = "s3cret";

/// Asks the store and not a cache, since a cache for each of these types takes long to compile.
async fn assert_refused<V: Send + Sync + 'static>(backend: &impl Backend<V>, value: V) {
    let (store, entry) = (backend.store(), CacheValue::new(Some(value), TtlAt::FOREVER));
    let error = store.set("key", entry).await.expect_err(type_name::<V>());
    assert_eq!(error.kind(), ErrorKind::Unencodable, "{error}");
    assert!(error.to_string().contains(type_name::<V>()), "{error}");
    assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
    assert!(store.get("key").await.unwrap().is_none());
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    #[serde(skip)]
    suspended: bool,
}

/// The user 1 is suspended, and no other is.
async fn find_user(id: u64) -> io::Result<Option<User>> {
    Ok(Some(User { name: SECRET.to_owned(), suspended: id == 1 }))
}

/// What two instances on `backend` make of a field that serde skips.
async fn assert_skipped_field_is_never_lost(backend: &impl Backend<User>) {
    let logs = testbed::Logs::capture();
    let instance = async || cache(backend).source(find_user).build().await.unwrap();
    let (a, b) = (instance().await, instance().await);
    for reads in 1..=3 {
        assert!(a.get(&1).await.unwrap().unwrap().suspended);
        eventually("the value is refused", async || a.stats().uncacheable_values >= reads).await;
        a.evict(&1).await.unwrap();
    }
    let logged = logs.text();
    assert_eq!(logged.matches("a value cannot be cached").count(), 1, "{logged}");
    assert!(logged.contains("refused::User") && logged.contains("#[serde(skip)]"), "{logged}");
    assert!(!logged.contains(SECRET), "{logged}");

    assert!(a.get(&1).await.unwrap().unwrap().suspended);
    assert!(b.get(&1).await.unwrap().unwrap().suspended, "on a peer");
    let error = a.set(&1, find_user(1).await.unwrap().unwrap()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unencodable, "{error}");
    assert!(backend.store().get("cocache:user:1").await.unwrap().is_none());

    // With its default in that field, a user comes back equal and is cached as ever.
    a.get(&2).await.unwrap();
    let loads = b.stats().source_loads;
    assert!(!b.get(&2).await.unwrap().unwrap().suspended);
    assert_eq!(b.stats().source_loads, loads);
}

#[tokio::test]
async fn a_skipped_field_is_the_sources_on_every_instance() {
    let (_server, redis) = start().await;
    assert_skipped_field_is_never_lost(&redis).await;
}

#[tokio::test]
async fn a_test_in_memory_sees_what_production_would() {
    assert_skipped_field_is_never_lost(&MemoryBackend::new().with_codec(Json)).await;
}

#[tokio::test]
async fn a_masked_field_and_untagged_variants_of_one_shape() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Login {
        #[serde(skip_serializing)]
        hash: Option<String>,
        #[serde(serialize_with = "mask")]
        card: String,
    }
    #[derive(PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Owner {
        User(u64),
        Team(u64),
    }
    fn mask<S: serde::Serializer>(_: &str, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str("****")
    }

    let (_server, redis) = start().await;
    assert_refused(&redis, Login { hash: Some(SECRET.to_owned()), card: "****".to_owned() }).await;
    assert_refused(&redis, Login { hash: None, card: SECRET.to_owned() }).await;
    assert_refused(&redis, Owner::Team(3)).await;
    check(&Json, &Owner::User(3)).unwrap();
}

#[tokio::test]
async fn a_load_is_returned_uncached_and_counted() {
    let (server, redis) = start().await;
    let source = |_| async { io::Result::Ok(Some(Some(f64::INFINITY))) };
    let limits = cache(&redis).source(source).build().await.unwrap();
    assert_eq!(limits.get(&7).await.unwrap().as_deref(), Some(&Some(f64::INFINITY)));
    assert_eq!((limits.stats().uncacheable_values, limits.stats().local_size), (1, 0));
    eventually("nothing is stored", async || server.entries() == 0).await;
}

#[tokio::test]
async fn floats_that_json_lacks() {
    let (_server, redis) = start().await;
    for float in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
        assert_refused(&redis, float).await;
        assert_refused(&redis, (SECRET.to_owned(), Some(float))).await;
    }
    assert_refused(&redis, vec![Some(f32::NAN)]).await;
}

#[tokio::test]
async fn some_around_what_json_writes_as_null() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Marker;

    let (_server, redis) = start().await;
    assert_refused(&redis, Some(None::<u8>)).await;
    assert_refused(&redis, Some(())).await;
    assert_refused(&redis, Some(Marker)).await;
    assert_refused(&redis, Some(Value::Null)).await;
}

#[tokio::test]
async fn nesting_deeper_than_json_is_read() {
    let (_server, redis) = start().await;
    let nested = |depth| (0..depth).fold(json!(SECRET), |inner, _| json!([inner]));
    check(&Json, &nested(127)).unwrap();
    assert_refused(&redis, nested(128)).await;
}

#[tokio::test]
async fn a_field_that_is_skipped_one_way_only() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct NeverWritten {
        #[serde(skip_serializing)]
        name: String,
    }
    #[derive(PartialEq, Serialize, Deserialize)]
    struct NeverRead {
        #[serde(skip_deserializing)]
        name: String,
    }

    let (_server, redis) = start().await;
    assert_refused(&redis, NeverWritten { name: SECRET.to_owned() }).await;
    assert_refused(&redis, NeverRead { name: SECRET.to_owned() }).await;
}

#[tokio::test]
async fn an_untagged_variant_that_reads_as_an_earlier_one() {
    #[derive(PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Small(u8),
        Large(u64),
        Brief { id: u8 },
        Full { id: u8, name: String },
    }

    let (_server, redis) = start().await;
    assert_refused(&redis, Untagged::Large(1)).await;
    assert_refused(&redis, Untagged::Full { id: 1, name: SECRET.to_owned() }).await;
    check(&Json, &Untagged::Large(256)).unwrap();
}

#[tokio::test]
async fn values_that_change_places() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Crossed {
        #[serde(rename(deserialize = "to"))]
        from: u8,
        #[serde(rename(deserialize = "from"))]
        to: u8,
    }

    let (_server, redis) = start().await;
    assert_refused(&redis, Crossed { from: 1, to: 2 }).await;
    assert!(Json.verify(&(1, 2), b"[2,1]").is_err());
    assert!(Json.verify(&HashMap::from([(1, 1), (2, 2)]), br#"{"1":2,"2":1}"#).is_err());
}

#[tokio::test]
async fn what_a_users_codec_cannot_decode() {
    struct Lopsided;

    impl Codec<u32> for Lopsided {
        fn encode(&self, value: &u32) -> Result<Vec<u8>, BoxError> {
            Ok(value.to_string().into_bytes())
        }

        fn decode(&self, bytes: &[u8]) -> Result<u32, BoxError> {
            Ok(str::from_utf8(bytes)?.parse::<u8>()?.into())
        }

        fn verify(&self, value: &u32, bytes: &[u8]) -> Result<(), BoxError> {
            self.reads_back(value, bytes)
        }
    }

    let (_server, redis) = start().await;
    assert_refused(&redis.with_codec(Lopsided), 256).await;
    check(&Lopsided, &255).unwrap();
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn types_that_bincode_cannot_carry() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        second: Option<u8>,
    }
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        rest: HashMap<String, u8>,
    }

    let (_server, redis) = start().await;
    let redis = redis.with_codec(cocache_redis::Bincode::new(1));
    assert_refused(&redis, Sparse { first: None, second: None }).await;
    assert_refused(&redis, Sparse { first: None, second: Some(1) }).await;
    assert_refused(&redis, Flat { rest: [(SECRET.to_owned(), 1)].into() }).await;
    assert_refused(&redis, json!({ "name": SECRET })).await;
}

type Readings = HashMap<u8, Vec<Option<Option<f64>>>>;

fn readings() -> impl Strategy<Value = Readings> {
    let floats = [0.0, 0.1, -1.5, 1e300, f64::INFINITY, f64::NAN].map(|float| Some(Some(float)));
    let reading = select([&floats[..], &[None, Some(None)]].concat());
    hash_map(any::<u8>(), vec(reading, 0..3), 0..4)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_is_refused_exactly_if_it_reads_back_unequal(value in readings()) {
        let read: Readings = Json.decode(&Json.encode(&value).unwrap()).unwrap();
        prop_assert_eq!(check(&Json, &value).is_ok(), read == value);
    }
}
