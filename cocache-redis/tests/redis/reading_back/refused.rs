//! Values that another instance would read as something else, or not at all.

use std::{collections::HashMap, io};

use cocache_core::{Backend, BoxError, ErrorKind};
use cocache_redis::{Codec, Json};
use proptest::{
    collection::{hash_map, vec},
    prelude::*,
    sample::select,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{check, seeded};
use crate::{cache, start};

/// In a value, to show that no error quotes it.
const SECRET: &str = "s3cret";

async fn assert_refused<V: Send + Sync + 'static>(backend: &impl Backend<V>, value: V) {
    let cache = cache(backend).build().await.unwrap();
    let error = cache.set(&7, value).await.expect_err(std::any::type_name::<V>());
    assert_eq!(error.kind(), ErrorKind::Unencodable, "{error}");
    assert!(!format!("{error} {error:?}").contains(SECRET), "{error}");
    assert!(cache.get_cache(&7).await.unwrap().is_none());
}

#[tokio::test]
async fn a_load_is_returned_uncached_and_counted() {
    let (server, redis) = start().await;
    let source = |_| async { io::Result::Ok(Some(Some(f64::INFINITY))) };
    let limits = cache(&redis).source(source).build().await.unwrap();
    assert_eq!(limits.get(&7).await.unwrap().as_deref(), Some(&Some(f64::INFINITY)));
    assert_eq!((limits.stats().uncacheable_values, limits.stats().local_size), (1, 0));
    testbed::eventually("nothing is stored", async || server.entries() == 0).await;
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
    #[derive(Serialize, Deserialize)]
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
    #[derive(Serialize, Deserialize)]
    struct NeverWritten {
        #[serde(skip_serializing)]
        _name: String,
    }
    #[derive(Serialize, Deserialize)]
    struct NeverRead {
        #[serde(skip_deserializing)]
        name: String,
    }

    let (_server, redis) = start().await;
    assert_refused(&redis, NeverWritten { _name: SECRET.to_owned() }).await;
    assert_refused(&redis, NeverRead { name: SECRET.to_owned() }).await;
}

#[tokio::test]
async fn an_untagged_variant_that_reads_as_an_earlier_one() {
    #[derive(Serialize, Deserialize)]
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
    #[derive(Serialize, Deserialize)]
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
    }

    let (_server, redis) = start().await;
    assert_refused(&redis.with_codec(Lopsided), 256).await;
    check(&Lopsided, &255).unwrap();
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn types_that_bincode_cannot_carry() {
    #[derive(Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        second: Option<u8>,
    }
    #[derive(Serialize, Deserialize)]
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
