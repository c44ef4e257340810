use super::loads::start_waiting;
use crate::harness::Fleet;

pub(super) async fn a_batch_loads_only_what_no_tier_has_in_one_call(f: &Fleet) {
    let keys = f.source.fill(100);
    let cache = f.instance().await;
    f.instance().await.read_many(&keys[..25]).await;
    cache.read_many(&keys[25..50]).await;

    assert_eq!(cache.read_many(&keys).await, f.source.rows(&keys));
    let mut calls = f.source.calls();
    calls[2].sort();
    assert_eq!(calls[2..], [keys[50..].to_vec()]);
    assert_eq!((cache.stats().local_hits, cache.stats().shared_hits), (25, 25));
}

pub(super) async fn a_batch_takes_duplicates_absent_keys_and_nothing(f: &Fleet) {
    f.source.write("here", "one");
    let cache = f.instance().await;
    assert_eq!((cache.read_many(&[]).await, cache.requests()), (vec![], 0));

    let keys = ["gone", "here", "gone", "here"].map(str::to_owned);
    for _ in 0..2 {
        assert_eq!(cache.read_many(&keys).await, f.source.rows(&keys));
        cache.clear_local();
    }
    assert_eq!((f.source.calls().len(), f.source.loads()), (1, 2));
}

pub(super) async fn batches_and_single_reads_share_flights(f: &Fleet) {
    let keys = f.source.fill(3);
    let cache = f.instance().await;
    let single = f.source.gate().stop(cache.read(&keys[0])).await;
    let batch = f.source.gate().stop(cache.read_many(&keys)).await;
    let waiter = start_waiting([cache.read(&keys[1])]).await;
    single.finish().await;
    assert_eq!(batch.finish().await, f.source.rows(&keys));
    assert_eq!((waiter.await, f.source.loads()), (f.source.rows(&keys[1..2]), 3));
}

pub(super) async fn set_many_and_evict_many_change_every_key(f: &Fleet) {
    let keys = f.source.fill(300);
    let cache = f.instance().await;
    cache.read_many(&keys).await;

    let twice = ["first", "last"]
        .into_iter()
        .flat_map(|value| keys.iter().map(move |key| (key.clone(), value.to_owned())));
    cache.set_many(twice).await.expect("set_many");
    assert_eq!(cache.read_many(&keys).await, vec![Some("last".to_owned()); 300]);
    cache.evict_many(keys.iter().chain(&keys)).await.expect("evict_many");
    assert_eq!(cache.read_many(&keys).await, f.source.rows(&keys));
    assert_eq!(cache.stats().events_published, 600);
}
