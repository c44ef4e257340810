use std::time::Duration;

use cocache_api::{CacheValue, ErrorKind, TtlAt};

use super::Stores;
use crate::{
    Capability,
    harness::{AWKWARD, BRIEF, HOUR, assert_claim, assert_claims, assert_close, lasting},
};

pub(super) async fn the_claims_are_what_the_store_reports(s: &Stores) {
    let reported = s.a.capabilities();
    assert_claims(&s.claims, reported);
    assert_claim(&s.claims, Capability::Clear, reported.clear());
}

pub(super) async fn an_unknown_key_is_a_miss(s: &Stores) {
    assert_eq!(s.a.get(&s.key).await.expect("get"), None);
}

pub(super) async fn set_is_seen_by_another_client(s: &Stores) {
    s.set(&s.key, "one").await;
    s.assert_holds(Some("one")).await;
}

pub(super) async fn set_replaces_the_value_and_its_expiry(s: &Stores) {
    s.set(&s.key, "one").await;
    s.a.set(&s.key, CacheValue::new(Some("two".to_owned()), TtlAt::FOREVER)).await.expect("set");
    assert_eq!(
        s.b.get(&s.key).await.expect("get"),
        Some(CacheValue::new(Some("two".to_owned()), TtlAt::FOREVER))
    );
}

pub(super) async fn evict_removes_only_its_key(s: &Stores) {
    s.set(&s.key, "one").await;
    s.set(&s.key("key2"), "two").await;
    for _ in 0..2 {
        s.a.evict(&s.key).await.expect("evict");
        s.assert_holds(None).await;
    }
    assert_eq!(s.value(&s.key("key2")).await.as_deref(), Some("two"));
}

pub(super) async fn a_missing_entry_is_not_a_miss(s: &Stores) {
    let missing = lasting(None, HOUR);
    s.a.set(&s.key, missing.clone()).await.expect("set");
    let read = s.b.get(&s.key).await.expect("get").expect("a missing entry, not a miss");
    assert_eq!(read.value(), None);
    assert_close(read.ttl_at(), missing.ttl_at());
}

pub(super) async fn no_value_is_taken_for_missing(s: &Stores) {
    for value in
        ["_nil_", "\0_nil_", "\0\0_nil_", "\"_nil_\"", "null", "\0"].into_iter().chain(AWKWARD)
    {
        s.set(&s.key, value).await;
        s.assert_holds(Some(value)).await;
    }
}

pub(super) async fn keys_are_compared_exactly(s: &Stores) {
    let long = "k".repeat(8000);
    let names =
        AWKWARD.map(str::to_owned).into_iter().chain([format!("{long}1"), format!("{long}2")]);
    for name in names.clone() {
        s.set(&s.key(&name), &name).await;
    }
    for name in names {
        assert_eq!(s.value(&s.key(&name)).await, Some(name));
    }
}

pub(super) async fn a_megabyte_comes_back_whole(s: &Stores) {
    let value = "0123456789abcdef".repeat(1 << 16);
    s.set(&s.key, &value).await;
    assert!(s.value(&s.key).await == Some(value), "the value came back changed");
}

pub(super) async fn the_expiry_comes_back(s: &Stores) {
    for ttl in [HOUR, HOUR * 24 * 3650] {
        let entry = lasting(Some("one"), ttl);
        s.a.set(&s.key, entry.clone()).await.expect("set");
        assert_close(
            s.b.get(&s.key).await.expect("get").expect("an entry").ttl_at(),
            entry.ttl_at(),
        );
    }
}

pub(super) async fn the_latest_expiry_does_not_overflow(s: &Stores) {
    s.a.set(
        &s.key,
        CacheValue::new(Some("one".to_owned()), TtlAt::from_epoch_millis(u64::MAX - 1)),
    )
    .await
    .expect("set");
    s.assert_holds(Some("one")).await;
}

pub(super) async fn entries_expire(s: &Stores) {
    let keys = [(s.key("present"), Some("one")), (s.key("missing"), None)];
    for (key, value) in &keys {
        s.a.set(key, lasting(*value, BRIEF)).await.expect("set");
    }
    for (key, _) in &keys {
        s.patience
            .until("the entry expires", async || s.b.get(key).await.expect("get").is_none())
            .await;
    }
}

pub(super) async fn storing_an_expired_entry_evicts(s: &Stores) {
    s.set(&s.key, "one").await;
    s.a.set(&s.key, lasting(Some("two"), Duration::ZERO)).await.expect("set");
    s.assert_holds(None).await;
}

pub(super) async fn close_leaves_other_clients_and_the_entries(s: &Stores) {
    s.set(&s.key, "one").await;
    s.a.close().await;
    s.a.close().await;
    s.assert_holds(Some("one")).await;
}

pub(super) async fn garbage_is_undecodable_until_it_is_replaced(s: &Stores) {
    s.parts.corrupt(&s.key).await;
    assert_eq!(s.b.get(&s.key).await.map_err(|error| error.kind()), Err(ErrorKind::Undecodable));
    s.set(&s.key, "one").await;
    s.assert_holds(Some("one")).await;
}

pub(super) async fn expire_ends_an_entry_that_had_no_expiry(s: &Stores) {
    s.a.set(&s.key, CacheValue::new(Some("one".to_owned()), TtlAt::FOREVER)).await.expect("set");
    s.a.expire(&s.key, BRIEF).await.expect("expire");
    s.patience.until("the entry expires", async || s.value(&s.key).await.is_none()).await;
}
