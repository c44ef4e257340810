use std::io;

use crate::harness::{BRIEF, Fleet, Gate, HOUR, Instance, Point, Step};

pub(super) async fn two_write_throughs_that_cross_leave_the_later_commit(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    let earlier = b.commit_and_stop(&f.source, "k", "earlier").await;
    a.write_through("k", f.source.save("k", "later")).await.expect("the write");
    earlier.finish().await;
    a.assert_reads("k", "later").await;
    f.assert_converges("k", &[&b]).await;
}

pub(super) async fn a_write_through_does_not_undo_a_plain_evict(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    let earlier = a.commit_and_stop(&f.source, "k", "earlier").await;
    f.source.write("k", "later");
    b.drop_key("k").await;
    earlier.finish().await;
    b.assert_reads("k", "later").await;
    f.assert_converges("k", &[&a]).await;
}

pub(super) async fn a_writer_that_dies_after_its_commit_leaves_nothing_old(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    let write = a.begin_write(["k"]).await;
    f.await_events(&b, 1).await;
    commit_unseen(f, &[&a, &b]).await;
    std::mem::forget(write);
}

pub(super) async fn a_fence_outlasts_the_writer_that_ends_first(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    let dying = b.begin_write(["k"]).await;
    a.write_through("k", f.source.save("k", "old")).await.expect("the write");
    commit_unseen(f, &[&a, &b]).await;
    std::mem::forget(dying);
}

pub(super) async fn a_dropped_guard_leaves_its_fence_for_a_late_commit(f: &Fleet) {
    let (a, b) = f.warm_pair("k").await;
    drop(a.begin_write(["k"]).await);
    f.await_events(&b, 2).await;
    commit_unseen(f, &[&a, &b]).await;
}

pub(super) async fn replica_lag_keeps_the_fence_up_after_the_write(f: &Fleet) {
    let (a, b) = f.warm_pair_with("k", |builder| builder.replica_lag(HOUR)).await;
    a.write_through("k", async { io::Result::Ok("new".to_owned()) }).await.expect("the write");
    f.await_events(&b, 2).await;
    commit_unseen(f, &[&a, &b]).await;
}

pub(super) async fn caching_resumes_when_a_dead_writers_fence_expires(f: &Fleet) {
    let (a, b) = f.warm_pair_with("k", |builder| builder.fence_ttl(BRIEF)).await;
    f.source.write("k", "new");
    std::mem::forget(a.begin_write(["k"]).await);
    // That ends the renewals, as the death of its process would.
    a.close().await.expect("close");
    f.patience.until("the key is cached", async || b.read("k").await == f.shared("k").await).await;
    assert_eq!(f.shared("k").await.as_deref(), Some("new"));
}

/// Reads the old value everywhere, and changes the source without telling anyone. Only a fence that
/// stands keeps those reads from being cached.
async fn commit_unseen(f: &Fleet, instances: &[&Instance]) {
    for instance in instances {
        instance.assert_reads("k", "old").await;
    }
    f.source.write("k", "new");
    for instance in instances {
        instance.assert_reads("k", "new").await;
    }
}

pub(super) async fn a_write_that_is_dropped_at_any_await_leaves_nothing_old(f: &Fleet) {
    let [begin, end] = if f.store.capabilities().fences() {
        [Step::Fence, Step::Unfence]
    } else {
        [Step::Evict; 2]
    };
    let around = |step| {
        [
            Point::Before(step),
            Point::After(step),
            Point::Before(Step::Publish),
            Point::After(Step::Publish),
        ]
    };
    let points = around(begin)
        .map(Await::Beginning)
        .into_iter()
        .chain([Await::BeforeCommit, Await::AfterCommit]);
    for (at, key) in points
        .chain(around(end).map(Await::Ending))
        .zip(["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"])
    {
        let (a, b) = f.warm_pair(key).await;
        let gate = if let Await::Beginning(point) = at { a.gate(point) } else { Gate::default() };
        let (cache, stop, save) = (a.clone(), gate.clone(), f.source.save(key, "new"));
        let write = async move {
            let save = async {
                if at == Await::BeforeCommit {
                    stop.pass().await;
                }
                let saved = save.await;
                match at {
                    Await::AfterCommit => stop.pass().await,
                    Await::Ending(point) => cache.place_gate(point, stop.clone()),
                    _ => {}
                }
                saved
            };
            cache.write_through(key, save).await
        };
        let stopped = gate.stop(write).await;
        tokio::join!(a.read(key), b.read(key));
        stopped.cancel().await.open();
        f.assert_converges(key, &[&b, &a]).await;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Await {
    Beginning(Point),
    BeforeCommit,
    AfterCommit,
    Ending(Point),
}
