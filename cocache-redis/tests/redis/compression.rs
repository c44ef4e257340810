use cocache_core::ErrorKind;
use cocache_redis::{Codec, Compressed, RawBytes, Text};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{cache, start};

const KEY: &str = "cocache:user:7";
const MAGIC: &[u8] = b"\xC1LZ4";

fn decode(codec: &Compressed<RawBytes>, bytes: &[u8]) -> Result<Vec<u8>, String> {
    codec.decode(bytes).map_err(|error| error.to_string())
}

#[tokio::test]
async fn only_large_values_are_compressed_and_a_reader_takes_both_forms() {
    let (server, redis) = start().await;
    let writer = cache(&redis.with_codec(Compressed::new(Text))).build().await.unwrap();
    let only_reads = redis.with_codec(Compressed::new(Text).threshold(usize::MAX));
    for (length, stored) in [(1023, 1023..1024), (1024, 9..40), (1 << 20, 9..5000)] {
        writer.set(&7, "x".repeat(length)).await.unwrap();
        assert!(stored.contains(&server.query::<usize>(&["STRLEN", KEY])), "{length}");
        let reader = cache::<String>(&only_reads).build().await.unwrap();
        assert_eq!(*reader.get(&7).await.unwrap().unwrap(), "x".repeat(length));
    }
}

#[test]
fn the_format_is_a_magic_a_length_and_an_lz4_block() {
    let stored = b"\xC1LZ4\0\0\0\x20\x1fx\x01\0\x06\x60xxxxxx";
    let codec = Compressed::new(RawBytes).threshold(0);
    assert_eq!(decode(&codec, stored).unwrap(), [b'x'; 32]);
    assert!(codec.encode(&vec![b'x'; 32]).unwrap().starts_with(&stored[..8]));
}

#[test]
fn a_length_past_the_limit_or_past_belief_is_refused() {
    let huge = [MAGIC, &u32::MAX.to_be_bytes(), b"\0"].concat();
    assert!(
        decode(&Compressed::new(RawBytes), &huge).unwrap_err().contains("`max_size` is 16777216")
    );
    let unlimited = Compressed::new(RawBytes).max_size(usize::MAX);
    assert!(decode(&unlimited, &huge).unwrap_err().contains("damaged"));
}

#[tokio::test]
async fn a_value_that_no_reader_would_inflate_is_too_large() {
    let (_server, redis) = start().await;
    let texts = cache(&redis.with_codec(Compressed::new(Text))).build().await.unwrap();
    let error = texts.set(&7, "x".repeat((16 << 20) + 1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_round_trip_and_never_panic(magic: bool, rest in vec(0..3_u8, 0..200), threshold in 0..100_usize) {
        let (codec, value) = (Compressed::new(RawBytes).threshold(threshold), [if magic { MAGIC } else { b"" }, &rest].concat());
        let stored = codec.encode(&value).unwrap();
        prop_assert!(magic || stored.len() <= value.len());
        prop_assert_eq!(&decode(&codec, &stored).unwrap(), &value);
        let _ = decode(&codec, &value);
    }
}
