use crate::harness::{AWKWARD, BRIEF, Fleet, HOUR, Point, Step};

pub(super) async fn an_evict_reaches_the_other_instance(f: &Fleet) {
    for key in AWKWARD {
        let (a, b) = f.warm_pair(key).await;
        f.source.write(key, "new");
        a.drop_key(key).await;
        f.assert_converges(key, &[&b]).await;
    }
}

pub(super) async fn a_set_reaches_the_other_instance_without_a_load(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    f.source.write("k", "new");
    a.set("k", "new".to_owned()).await.expect("set");
    f.assert_converges("k", &[&b]).await;
    assert_eq!(f.source.loads(), 1);
}

pub(super) async fn an_instance_ignores_its_own_events(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    let evict = a.gate(Point::Before(Step::Publish)).stop(a.drop_key("k")).await;
    a.assert_reads("k", "old").await;
    evict.finish().await;
    f.await_events(&b, 1).await;
    b.drop_key("other").await;
    f.await_events(&a, 1).await;
    assert_eq!(a.stats().events_received, 1);
}

pub(super) async fn closing_one_instance_does_not_cut_off_another(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    f.instance().await.close().await.expect("close");
    f.source.write("k", "new");
    a.drop_key("k").await;
    f.assert_converges("k", &[&b]).await;
}

pub(super) async fn a_delayed_evict_removes_what_was_cached_meanwhile(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    f.source.write("k", "new");
    a.evict_after("k", BRIEF).expect("evict_after");
    f.assert_converges("k", &[&b, &a]).await;
}

pub(super) async fn an_event_lost_with_the_subscription_leaves_nothing_old(f: &Fleet) {
    let (a, _) = f.warm_pair_with("k", |builder| builder.degraded_ttl(HOUR)).await;
    f.parts.set_deaf(true).await;
    f.patience.until("the loss is noticed", async || a.stats().degraded).await;
    a.assert_reads("k", "old").await;

    // As a peer that is gone by the time the subscription is back.
    f.source.write("k", "new");
    f.store.evict(&f.storage_key("k")).await.expect("evict");
    f.parts.set_deaf(false).await;
    f.assert_converges("k", &[&a]).await;
}

pub(super) async fn an_instance_without_the_bus_serves_nothing_older_than_degraded_ttl(f: &Fleet) {
    let (a, b) = f.warm_pair_with("k", |builder| builder.degraded_ttl(BRIEF)).await;
    f.parts.set_deaf(true).await;
    for value in ["new", "newer"] {
        f.source.write("k", value);
        b.drop_key("k").await;
        f.assert_converges("k", &[&a]).await;
    }
}

pub(super) async fn clear_reaches_every_instance_and_no_other_cache(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    let other = f.instance_with(|builder| builder.name(format!("{}-other", f.name))).await;
    other.assert_reads("k", "old").await;
    f.source.write("k", "new");

    a.clear().await.expect("clear");
    a.assert_reads("k", "new").await;
    f.assert_converges("k", &[&b]).await;
    other.clear_local();
    other.assert_reads("k", "old").await;
}

pub(super) async fn a_read_during_a_clear_is_not_kept(f: &Fleet) {
    let (a, _) = f.warm_pair("k").await;
    f.source.write("k", "new");
    let clearing = a.clone();
    let clear =
        a.gate(Point::Before(Step::OtherWrite)).stop(async move { clearing.clear().await }).await;
    a.assert_reads("k", "old").await;
    clear.finish().await.expect("clear");
    a.assert_reads("k", "new").await;
}

pub(super) async fn a_fresh_read_sees_a_peers_write_as_soon_as_that_has_returned(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    for value in ["first", "second"].into_iter().cycle().take(10) {
        f.source.write("k", value);
        a.drop_key("k").await;
        cocache_core::fresh(b.assert_reads("k", value)).await;
    }
}

pub(super) async fn a_fresh_read_of_an_unchanged_key_is_a_local_hit(f: &Fleet) {
    let (a, _) = f.warm_pair("k").await;
    let hits = a.stats().local_hits;
    cocache_core::fresh(a.assert_reads("k", "old")).await;
    assert_eq!(a.stats().local_hits, hits + 1);
}

/// A store may learn from its first batches, and read later ones in another way.
pub(super) async fn a_large_batch_from_the_store_has_each_row_and_sees_an_evict(f: &Fleet) {
    let keys = f.source.fill(70);
    let (a, b) = (f.instance().await, f.instance().await);
    a.read_many(&keys).await;
    for _ in 0..2 {
        b.clear_local();
        assert_eq!(b.read_many(&keys).await, f.source.rows(&keys));
    }
    assert_eq!((b.stats().shared_hits, b.stats().source_loads), (140, 0));
    f.source.write("0001", "new");
    a.drop_key("0001").await;
    f.await_events(&b, 1).await;
    b.clear_local();
    assert_eq!(b.read_many(&keys).await, f.source.rows(&keys));
}
