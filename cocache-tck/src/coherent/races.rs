use crate::harness::{Fleet, Gate, Instance, Point, Step};

pub(super) async fn a_read_between_the_local_and_the_shared_evict_leaves_nothing_old(f: &Fleet) {
    for cache in [f.instance().await, f.instance_without_leases().await] {
        f.source.write("k", "old");
        cache.drop_key("k").await;
        cache.assert_reads("k", "old").await;

        f.source.write("k", "new");
        let evict = cache.gate(Point::Before(Step::Evict)).stop(cache.drop_key("k")).await;
        cache.assert_reads("k", "old").await;
        evict.finish().await;
        cache.assert_reads("k", "new").await;
    }
}

pub(super) async fn a_shared_read_from_before_a_write_is_not_kept(f: &Fleet) {
    let (cache, _) = f.warm_pair("k").await;
    cache.clear_local();
    let read = cache.gate(Point::After(Step::Get)).stop(cache.read("k")).await;
    write_and_evict(f, &cache).await;
    assert_eq!(read.finish().await.as_deref(), Some("old"));
    cache.assert_reads("k", "new").await;
}

pub(super) async fn an_own_write_is_not_hidden_by_an_older_load(f: &Fleet) {
    f.source.write("k", "old");
    let cache = f.instance().await;
    let older = f.source.gate().stop(cache.read("k")).await;
    write_and_evict(f, &cache).await;
    let (newer, _) = tokio::join!(biased; cache.read("k"), older.finish());
    assert_eq!(newer.as_deref(), Some("new"));
    cache.assert_reads("k", "new").await;
    assert_eq!(f.shared("k").await.as_deref(), Some("new"));
}

pub(super) async fn without_leases_a_fill_that_an_evict_overtook_is_undone(f: &Fleet) {
    f.source.write("k", "old");
    let cache = f.instance_without_leases().await;
    let fill = cache.gate(Point::Before(Step::Set)).stop(cache.read("k")).await;
    write_and_evict(f, &cache).await;
    fill.cancel().await.open();
    f.patience.until("the fill is evicted", async || cache.stats().events_published == 2).await;
    assert_eq!(f.shared("k").await, None);
    cache.assert_reads("k", "new").await;
}

pub(super) async fn without_leases_a_load_that_an_evict_overtook_is_not_stored(f: &Fleet) {
    f.source.write("k", "old");
    let cache = f.instance_without_leases().await;
    let load = f.source.gate().stop(cache.read("k")).await;
    write_and_evict(f, &cache).await;
    let requests = cache.requests();
    load.finish().await;
    assert_eq!((cache.requests(), f.shared("k").await), (requests, None));
}

pub(super) async fn an_evict_finishes_after_its_caller_has_left(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    f.source.write("k", "new");
    a.gate(Point::Before(Step::Evict)).stop(a.drop_key("k")).await.cancel().await.open();
    f.assert_converges("k", &[&b, &a]).await;
}

pub(super) async fn a_miss_is_answered_before_its_fill_and_copied_after_it(f: &Fleet) {
    let (cache, fill) = answered_early(f).await;
    assert_eq!((f.source.loads(), cache.stats().local_size, f.shared("k").await), (1, 0, None));
    fill.open();
    f.patience.until("the copy is kept", async || cache.stats().local_size == 1).await;
    assert_eq!(f.shared("k").await.as_deref(), Some("old"));
}

pub(super) async fn an_early_answer_ends_with_an_evict(f: &Fleet) {
    let (cache, fill) = answered_early(f).await;
    write_and_evict(f, &cache).await;
    cache.assert_reads("k", "new").await;
    fill.open();
    f.patience.until("the fill is refused", async || cache.stats().refused_fills == 1).await;
    cache.assert_reads("k", "new").await;
    assert_eq!(f.shared("k").await.as_deref(), Some("new"));
}

pub(super) async fn close_waits_for_a_fill(f: &Fleet) {
    let (cache, fill) = answered_early(f).await;
    let closed = super::loads::start_waiting([cache.close()]).await;
    fill.open();
    closed.await.pop().expect("one result").expect("close");
    assert_eq!(f.shared("k").await.as_deref(), Some("old"));
}

/// An instance that has read "old", and the gate at which its fill stands.
async fn answered_early(f: &Fleet) -> (Instance, Gate) {
    f.source.write("k", "old");
    let cache = f.instance().await;
    let fill = cache.gate(Point::Before(Step::Fill));
    cache.assert_reads("k", "old").await;
    (cache, fill)
}

async fn write_and_evict(f: &Fleet, cache: &Instance) {
    f.source.write("k", "new");
    cache.drop_key("k").await;
}
