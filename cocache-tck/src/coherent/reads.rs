use cocache_api::{CacheValue, TtlAt};

use crate::harness::{AWKWARD, BRIEF, Fleet, HOUR, assert_close};

pub(super) async fn a_value_is_loaded_once_and_kept_in_both_tiers(f: &Fleet) {
    f.source.write("k", "one");
    let cache = f.instance().await;
    cache.assert_reads("k", "one").await;
    cache.assert_reads("k", "one").await;
    cache.clear_local();
    cache.assert_reads("k", "one").await;
    let stats = cache.stats();
    assert_eq!((stats.source_loads, stats.local_hits, stats.shared_hits), (1, 1, 1));
}

pub(super) async fn a_local_hit_sends_no_request(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    let requests = cache.requests();
    cache.assert_reads("k", "old").await;
    assert_eq!(cache.requests(), requests);
}

pub(super) async fn reads_publish_nothing(f: &Fleet) {
    let cache = f.instance().await;
    for key in 0..20 {
        f.source.write(&(key * 2).to_string(), "one");
        cache.read(&key.to_string()).await;
    }
    assert_eq!((cache.stats().source_loads, cache.stats().events_published), (20, 0));
}

pub(super) async fn an_absent_row_is_cached_as_missing(f: &Fleet) {
    let cache = f.instance_with(|builder| builder.missing_ttl(HOUR)).await;
    assert_eq!(cache.read("k").await, None);
    assert_eq!(cache.read("k").await, None);
    cache.clear_local();
    assert!(matches!(
        cache.get_cache("k").await.expect("get_cache"),
        Some(CacheValue::Missing { .. })
    ));
    assert_eq!((f.source.loads(), cache.stats().missing_hits), (1, 2));
}

pub(super) async fn a_row_inserted_behind_the_cache_shows_after_missing_ttl(f: &Fleet) {
    let cache = f.instance_with(|builder| builder.missing_ttl(BRIEF)).await;
    assert_eq!(cache.read("k").await, None);
    f.source.write("k", "new");
    f.assert_converges("k", &[&cache]).await;
}

pub(super) async fn a_value_expires_in_both_tiers(f: &Fleet) {
    let (a, b) = f.warm_pair_with("k", |builder| builder.ttl(BRIEF)).await;
    f.source.write("k", "new");
    f.assert_converges("k", &[&b, &a]).await;
}

pub(super) async fn the_expiry_is_the_entrys_own_in_every_tier(f: &Fleet) {
    let cache = f.instance().await;
    let expected = TtlAt::after(HOUR * 5);
    cache.set_with_ttl("k", "one".to_owned(), HOUR * 5).await.expect("set");
    for _tier in ["shared", "local"] {
        assert_close(cache.get_ttl_at("k").await.expect("get_ttl_at").expect("an entry"), expected);
    }
    assert_eq!((cache.stats().shared_hits, cache.stats().local_hits), (1, 1));
}

pub(super) async fn without_a_source_a_miss_caches_nothing(f: &Fleet) {
    let bare = f.instance_without_source().await;
    assert_eq!(bare.get_cache("k").await.expect("get_cache"), None);
    f.source.write("k", "one");
    f.instance().await.assert_reads("k", "one").await;
    bare.assert_reads("k", "one").await;
}

pub(super) async fn awkward_keys_and_values_round_trip(f: &Fleet) {
    let cache = f.instance().await;
    for key in AWKWARD {
        f.source.write(key, "_nil_");
        cache.assert_reads(key, "_nil_").await;
        cache.clear_local();
        cache.assert_reads(key, "_nil_").await;
    }
    assert_eq!(f.source.loads(), AWKWARD.len());
}

pub(super) async fn an_undecodable_entry_is_a_miss_that_the_load_replaces(f: &Fleet) {
    f.source.write("k", "one");
    f.parts.corrupt(&f.storage_key("k")).await;
    let cache = f.instance().await;
    cache.assert_reads("k", "one").await;
    assert_eq!((f.shared("k").await.as_deref(), cache.stats().decode_failures), (Some("one"), 1));
}
