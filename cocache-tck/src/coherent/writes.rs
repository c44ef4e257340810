use std::time::Duration;

use cocache_api::WriteOutcome;

use crate::harness::{Fleet, HOUR, lasting};

pub(super) async fn read_write_read_gives_the_new_value(f: &Fleet) {
    let cache = f.instance().await;
    for round in 0..20 {
        f.source.write("k", &round.to_string());
        cache.drop_key("k").await;
        cache.assert_reads("k", &round.to_string()).await;
    }
}

pub(super) async fn set_replaces_the_value_without_a_load(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    assert_eq!(cache.set("k", "new".to_owned()).await.expect("set"), WriteOutcome::Applied);
    cache.assert_reads("k", "new").await;
    cache.set_cache("k", lasting(None, HOUR)).await.expect("set_cache");
    assert_eq!((cache.read("k").await, f.source.loads()), (None, 1));
}

pub(super) async fn setting_an_expired_entry_evicts(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    f.source.write("k", "new");
    cache.set_with_ttl("k", "expired".to_owned(), Duration::ZERO).await.expect("set");
    cache.assert_reads("k", "new").await;
}

pub(super) async fn update_hands_back_the_writes_own_result(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    assert_eq!(cache.update("k", f.source.save("k", "new")).await.expect("the write"), "new");
    cache.assert_reads("k", "new").await;
    assert_eq!(cache.update("k", async { Err::<(), _>(42) }).await, Err(42));
}

pub(super) async fn a_read_during_a_write_is_not_kept(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    let write = cache.begin_write(["k"]).await;
    cache.assert_reads("k", "old").await;
    f.source.write("k", "new");
    assert_eq!(write.finish().await, WriteOutcome::Applied);
    cache.assert_reads("k", "new").await;
}

pub(super) async fn write_through_caches_what_was_saved(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    cache.write_through("k", f.source.save("k", "new")).await.expect("the write");
    cache.assert_reads("k", "new").await;
    assert_eq!(f.source.loads(), 1);
}

pub(super) async fn close_stops_local_copies_and_leaves_other_caches_working(f: &Fleet) {
    let (closed, open) = f.warm_pair("k").await;
    closed.close().await.expect("close");
    closed.close().await.expect("a second close");
    f.source.write("k", "new");
    closed.assert_reads("k", "new").await;
    assert_eq!(closed.stats().local_size, 0);
    open.drop_key("k").await;
    open.assert_reads("k", "new").await;
    assert_eq!(f.shared("k").await.as_deref(), Some("new"));
}
