use std::collections::HashMap;

use cocache_core::ErrorKind;
use cocache_redis::{Codec, Json, Text};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde::{Deserialize, Serialize};
use testbed::Logs;

use crate::{cache, named, start, until_copied};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u64,
    lines: Vec<(String, i32)>,
    price: Option<f64>,
}

fn round_trip<V>(codec: &impl Codec<V>, value: &V) -> V {
    codec.decode(&codec.encode(value).unwrap()).unwrap()
}

/// Whatever `bytes` are, they are refused or are a value that survives being stored again.
fn survives<V: PartialEq + std::fmt::Debug>(codec: &impl Codec<V>, bytes: &[u8]) {
    if let Ok(value) = codec.decode(bytes) {
        assert_eq!(round_trip(codec, &value), value);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn values_round_trip(id: u64, lines in vec((".*", any::<i32>()), 0..3), price: Option<f64>) {
        let order = Order { id, lines, price };
        prop_assert_eq!(&round_trip(&Json, &order), &order);
        #[cfg(feature = "bincode")]
        prop_assert_eq!(&round_trip(&cocache_redis::Bincode::new(1), &order), &order);
    }

    #[test]
    fn arbitrary_bytes_never_panic(bytes in vec(prop_oneof![any::<u8>(), 0..3_u8, 250..=255_u8], 0..24)) {
        survives::<Order>(&Json, &bytes);
        survives::<String>(&Text, &bytes);
        #[cfg(feature = "bincode")]
        survives::<Vec<(String, i32)>>(&cocache_redis::Bincode::new(0), &[b"\xbc\0\0\0\0", &bytes[..]].concat());
    }
}

#[tokio::test]
async fn a_struct_of_another_shape_is_a_logged_miss_that_shows_no_data() {
    let ((server, redis), logs) = (start().await, Logs::capture());
    server.run(&["SET", "cocache:user:7", r#"{"id": "s3cret"}"#]);
    let order = |id| Order { id, lines: Vec::new(), price: None };
    let source = move |id| async move { std::io::Result::Ok(Some(order(id))) };
    let orders = cache(&redis).source(source).build().await.unwrap();

    assert_eq!(*orders.get(&7).await.unwrap().unwrap(), order(7));
    assert_eq!(orders.stats().decode_failures, 1);
    until_copied(&orders, 1).await;
    assert_eq!(
        server.query::<String>(&["GET", "cocache:user:7"]),
        r#"{"id":7,"lines":[],"price":null}"#
    );
    assert_eq!((logs.count("JSON of another shape"), logs.count("s3cret")), (1, 0));
}

#[tokio::test]
async fn a_key_of_any_foreign_type_is_replaced() {
    let (server, redis) = start().await;
    server.run(&["LPUSH", "cocache:user:1", "x"]);
    server.run(&["HSET", "cocache:user:2", "x", "y"]);
    server.run(&["ZADD", "cocache:user:3", "1", "x"]);
    server.run(&["ZADD", "cocache:user:4", "1", &format!("write:{:032}", 1)]);
    let names = cache(&redis).source(named).build().await.unwrap();

    for id in 1..=4 {
        assert_eq!(*names.get(&id).await.unwrap().unwrap(), id.to_string());
        until_copied(&names, usize::try_from(id).unwrap()).await;
        assert_eq!(server.query::<String>(&["TYPE", &format!("cocache:user:{id}")]), "string");
    }
    assert_eq!(names.stats().decode_failures, 4);
}

#[tokio::test]
async fn a_value_past_the_limit_is_returned_uncached_and_its_set_evicts() {
    let (server, redis) = start().await;
    let names = cache(&redis.with_max_value_size(4)).source(named).build().await.unwrap();
    assert_eq!(*names.get(&12345).await.unwrap().unwrap(), "12345");
    assert_eq!((names.stats().uncacheable_values, names.stats().local_size), (1, 0));

    names.get(&7).await.unwrap();
    until_copied(&names, 1).await;
    let error = names.set(&7, "too long".to_owned()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert!(error.to_string().contains("the limit is 4"), "{error}");
    assert_eq!(server.query::<u8>(&["EXISTS", "cocache:user:7"]), 0);

    let saved = names.write_through(&7, async { std::io::Result::Ok("too long".to_owned()) }).await;
    assert_eq!(saved.unwrap(), "too long");
    assert_eq!(server.query::<u8>(&["EXISTS", "cocache:user:7"]), 0, "the fence is gone");
}

#[tokio::test]
async fn the_default_limit_is_16_mib() {
    let (_server, redis) = start().await;
    let texts = cache::<String>(&redis.with_codec(Text)).build().await.unwrap();
    texts.set(&7, "x".repeat(16 << 20)).await.unwrap();
    assert_eq!(texts.get(&7).await.unwrap().unwrap().len(), 16 << 20);
    assert_eq!(
        texts.set(&7, "x".repeat((16 << 20) + 1)).await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
}

#[tokio::test]
async fn a_value_that_the_codec_cannot_write_is_an_error_from_set() {
    let (_server, redis) = start().await;
    let maps = cache::<HashMap<(u8, u8), u8>>(&redis).build().await.unwrap();
    let error = maps.set(&7, HashMap::from([((1, 2), 3)])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unencodable);
}

#[cfg(feature = "bincode")]
mod bincode {
    use cocache_redis::{Bincode, Codec};

    const CODEC: Bincode = Bincode::new(1);

    fn refusal<V>(bytes: &[u8]) -> String
    where
        Bincode: Codec<V>,
    {
        CODEC.decode(bytes).err().expect("a refusal").to_string()
    }

    #[test]
    fn another_schema_version_is_refused() {
        assert!(
            refusal::<u8>(&Bincode::new(2).encode(&7_u8).unwrap()).contains("schema version 1")
        );
    }

    #[test]
    fn bytes_that_are_left_over_are_refused() {
        assert!(refusal::<u8>(&CODEC.encode(&(7_u8, 8_u8)).unwrap()).contains("another shape"));
    }

    #[test]
    fn a_corrupt_length_does_not_abort_the_process() {
        let bytes = b"\xbc\0\0\0\x01\xfd\xff\xff\xff\xff\xff\xff\xff\x0f";
        assert!(refusal::<String>(bytes).contains("another shape"));
    }

    #[test]
    fn a_type_that_needs_a_self_describing_format_says_so() {
        let bytes = CODEC.encode(&serde_json::json!({"id": 7})).unwrap();
        assert!(refusal::<serde_json::Value>(&bytes).contains("cannot carry this type"));
    }
}
