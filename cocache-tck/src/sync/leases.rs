use std::time::Duration;

use cocache_api::Token;
use futures_util::future::join_all;

use crate::harness::{BRIEF, Fleet, HOUR, Point, Step};

pub(super) async fn a_slow_load_that_lands_after_a_peers_evict_is_kept_nowhere(f: &Fleet) {
    f.source.write("k", "old");
    let (a, b) = (f.instance().await, f.instance().await);
    let slow = f.source.gate().stop(a.read("k")).await;
    f.source.write("k", "new");
    // The event is held back, so that nothing but the lease can stop the fill.
    let evict = b.gate(Point::Before(Step::Publish)).stop(b.drop_key("k")).await;
    assert_eq!(slow.finish().await.as_deref(), Some("old"));
    assert_eq!((f.shared("k").await, a.stats().refused_fills, a.stats().local_size), (None, 1, 0));
    evict.finish().await;
    b.assert_reads("k", "new").await;
}

pub(super) async fn a_batch_keeps_all_but_the_key_that_a_peer_evicted(f: &Fleet) {
    let keys = f.source.fill(3);
    let (a, b) = (f.instance().await, f.instance().await);
    let slow = f.source.gate().stop(a.read_many(&keys)).await;
    f.source.write("0001", "new");
    let evict = b.gate(Point::Before(Step::Publish)).stop(b.drop_key("0001")).await;
    slow.finish().await;
    assert_eq!(a.read_many(&keys).await, f.source.rows(&keys));
    assert_eq!(f.source.calls()[1..], [["0001"]]);
    evict.finish().await;
}

pub(super) async fn a_stampede_on_four_instances_costs_one_load(f: &Fleet) {
    f.source.write("k", "one");
    let instances = join_all((0..4).map(|_| f.instance())).await;
    let asked: Vec<_> =
        instances.iter().map(|instance| instance.gate(Point::After(Step::Lease))).collect();
    let load = f.source.gate();
    let reads: Vec<_> = instances
        .iter()
        .flat_map(|instance| (0..100).map(|_| tokio::spawn(instance.read("k"))))
        .collect();
    for gate in &asked {
        gate.reached().await;
        gate.open();
    }
    load.open();
    assert!(
        join_all(reads)
            .await
            .into_iter()
            .all(|read| read.expect("a read").as_deref() == Some("one"))
    );
    assert_eq!(f.source.loads(), 1);
}

pub(super) async fn a_dead_holders_lease_is_adopted_and_filled(f: &Fleet) {
    f.source.write("k", "one");
    f.store.lease(&f.storage_key("k"), Token(1), HOUR).await.expect("lease");
    f.instance_with(|builder| builder.lease_wait(BRIEF)).await.assert_reads("k", "one").await;
    assert_eq!(f.shared("k").await.as_deref(), Some("one"));
}

pub(super) async fn an_adopted_lease_is_still_revoked_by_an_evict(f: &Fleet) {
    f.source.write("k", "old");
    f.store.lease(&f.storage_key("k"), Token(1), HOUR).await.expect("lease");
    let adopter = f.instance_with(|builder| builder.lease_wait(Duration::ZERO)).await;
    let slow = f.source.gate().stop(adopter.read("k")).await;
    f.source.write("k", "new");
    f.store.evict(&f.storage_key("k")).await.expect("evict");
    slow.finish().await;
    adopter.assert_reads("k", "new").await;
}

pub(super) async fn overlapping_batches_do_not_wait_each_other_out(f: &Fleet) {
    let keys = f.source.fill(30);
    let reversed: Vec<_> = keys.iter().rev().cloned().collect();
    let (a, b) = (f.instance().await, f.instance().await);
    // `a` holds the first twenty. `b` has to reach the source with the rest before it waits.
    let forward = f.source.gate().stop(a.read_many(&keys[..20])).await;
    let backward = f.source.gate().stop(b.read_many(&reversed)).await;
    let all = tokio::spawn(a.read_many(&keys));
    let (_, backward) = tokio::join!(forward.finish(), backward.finish());
    assert_eq!(
        (all.await.expect("a read"), backward),
        (f.source.rows(&keys), f.source.rows(&reversed))
    );
    assert_eq!((f.source.calls().len(), f.source.loads()), (2, 30));
}

pub(super) async fn no_load_from_before_a_clear_fills_after_it(f: &Fleet) {
    f.source.write("k", "old");
    let (a, b) = (f.instance().await, f.instance().await);
    let (resets, slow) = (a.stats().resets, f.source.gate().stop(a.read("k")).await);
    f.source.write("k", "new");
    b.clear().await.expect("clear");
    f.patience.until("the clear arrives", async || a.stats().resets > resets).await;
    slow.finish().await;
    a.assert_reads("k", "new").await;
    b.assert_reads("k", "new").await;
}
