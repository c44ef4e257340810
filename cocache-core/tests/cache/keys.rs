use std::{collections::BTreeSet, fmt::Write, io, net::Ipv4Addr};

use cocache_core::{CacheKey, CacheRegistry, CoherentCache, DisplayKeys, ErrorKind};
use proptest::{option, prelude::*, test_runner::RngSeed};

fn text(key: &impl CacheKey) -> String {
    let mut out = String::new();
    key.write_key(&mut out);
    out
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn different_keys_never_share_a_text(
        keys in prop::collection::vec(("[a:\\\\]{0,2}", option::of(("[:\\\\+-]{0,2}", "[:\u{e9}]{0,1}")), "[:\\\\]{0,2}"), 500)
    ) {
        let texts: BTreeSet<_> = keys.iter().map(text).collect();
        prop_assert_eq!(texts.len(), BTreeSet::from_iter(keys).len());
    }
}

#[test]
fn the_text_of_a_key_is_part_of_the_format() {
    assert_eq!(text(&(7_u8, -7_i128, true, 'x', "a b", ())), "7:-7:true:x:a b:");
    assert_eq!(
        [text(&("a:b", "c")), text(&("a", "b:c")), text(&"a:b")],
        [r"a\:b:c", r"a:b\:c", "a:b"]
    );
    assert_eq!(text(&(("a:", 1), None::<u8>, Some(""))), r"a\\\:\:1:-:+");
    #[cfg(feature = "uuid")]
    assert_eq!(text(&uuid::Uuid::from_u128(0xAB)), "00000000-0000-0000-0000-0000000000ab");
}

#[tokio::test]
async fn a_borrowed_key_finds_what_the_owned_one_stored() {
    let cache = CoherentCache::<(String, u8), u8>::builder("pair").build().await.unwrap();
    cache.set(&("a:b".to_owned(), 1), 7).await.unwrap();
    assert_eq!(cache.get(&("a:b", 1)).await.unwrap().as_deref(), Some(&7));

    let lower = |key: &String, out: &mut String| write!(out, "{}", key.to_lowercase()).unwrap();
    let cache =
        CoherentCache::<String, u8>::builder_with_keys("name", lower).build().await.unwrap();
    cache.set(&"ADA".to_owned(), 7).await.unwrap();
    assert_eq!(cache.get("Ada").await.unwrap().as_deref(), Some(&7));
}

#[tokio::test]
async fn a_foreign_type_is_a_key_through_its_display() {
    let registry = CacheRegistry::new();
    let builder =
        CoherentCache::<Ipv4Addr, u8>::builder_with_keys("ip", DisplayKeys).registry(&registry);
    let cache = builder.build().await.unwrap();
    cache.set(&Ipv4Addr::LOCALHOST, 7).await.unwrap();
    assert!(registry.get("ip").unwrap().inspect("127.0.0.1").await.unwrap().local.is_some());
}

#[tokio::test]
async fn a_storage_key_past_8_kib_is_refused_and_does_not_stop_a_write() {
    let cache = CoherentCache::<String, u8>::builder("k").key_prefix("p").build().await.unwrap();
    let (longest, too_long) = ("x".repeat(8191), "x".repeat(8192));
    cache.set(&longest, 1).await.unwrap();
    assert!(cache.get(&longest).await.unwrap().is_some() && cache.stats().local_hits == 1);
    let error = cache.get(&too_long).await.unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains("8193 bytes"));

    assert_eq!(
        cache.evict_many([&too_long, &longest]).await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    assert_eq!(cache.stats().local_size, 0, "the other key is evicted");
    assert_eq!(cache.write_through(&too_long, async { io::Result::Ok(2) }).await.unwrap(), 2);
}
