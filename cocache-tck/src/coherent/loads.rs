use std::{io, task::Poll};

use cocache_api::ErrorKind;
use futures_util::future::join_all;

use crate::harness::{Fleet, Gate};

/// Polls each future once, which makes a read join the load that is under way.
pub(super) async fn start_waiting<F: Future>(
    reads: impl IntoIterator<Item = F>,
) -> impl Future<Output = Vec<F::Output>> {
    let mut reads: Vec<_> = reads.into_iter().map(Box::pin).collect();
    let poll_each = std::future::poll_fn(|cx| {
        Poll::Ready(reads.iter_mut().all(|read| read.as_mut().poll(cx).is_pending()))
    });
    assert!(tokio::task::unconstrained(poll_each).await, "a read did not wait for the load");
    join_all(reads)
}

pub(super) async fn concurrent_misses_share_one_load(f: &Fleet) {
    f.source.write("k", "one");
    let cache = f.instance().await;
    let leader = f.source.gate().stop(cache.read("k")).await;
    let waiters = start_waiting((0..100).map(|_| cache.read("k"))).await;
    leader.finish().await;
    assert_eq!(waiters.await, vec![Some("one".to_owned()); 100]);
    assert_eq!((f.source.loads(), cache.stats().coalesced_reads), (1, 100));
}

pub(super) async fn slow_loads_of_different_keys_run_side_by_side(f: &Fleet) {
    let cache = f.instance().await;
    let mut stopped = Vec::new();
    for key in 0..40 {
        stopped.push(f.source.gate().stop(cache.read(&key.to_string())).await);
    }
    assert_eq!(f.source.loads(), 40);
    for load in stopped {
        load.finish().await;
    }
}

pub(super) async fn a_source_error_reaches_every_caller_and_is_not_cached(f: &Fleet) {
    f.source.write("k", "one");
    f.source.set_failing(true);
    let cache = f.instance().await;
    let get = || {
        let cache = cache.clone();
        async move { cache.get("k").await.expect_err("the source's error") }
    };
    let leader = f.source.gate().stop(get()).await;
    let waiters = start_waiting((0..10).map(|_| get())).await;
    let first = leader.finish().await;
    for error in waiters.await.into_iter().chain([first]) {
        assert_eq!((error.kind(), error.cause().is::<io::Error>()), (ErrorKind::Source, true));
    }
    assert_eq!(f.source.loads(), 1);

    // On another instance, which would wait for good if the lease had not been released.
    f.source.set_failing(false);
    f.instance().await.assert_reads("k", "one").await;
    cache.assert_reads("k", "one").await;
}

pub(super) async fn a_load_from_the_source_outlives_its_callers(f: &Fleet) {
    f.source.write("k", "one");
    let cache = f.instance().await;
    f.source.gate().stop(cache.read("k")).await.cancel().await.open();
    f.patience.until("the load is cached", async || cache.stats().local_size == 1).await;
    cache.assert_reads("k", "one").await;
    assert_eq!((f.source.loads(), cache.stats().local_hits), (1, 1));
}

pub(super) async fn waiters_take_over_from_a_cancelled_loader(f: &Fleet) {
    waiters_take_over(f, false).await;
}

pub(super) async fn waiters_take_over_from_a_loader_that_panics(f: &Fleet) {
    waiters_take_over(f, true).await;
}

async fn waiters_take_over(f: &Fleet, panics: bool) {
    let (cache, gate) = (f.instance().await, Gate::default());
    let (leader, stop) = (cache.clone(), gate.clone());
    let doomed = async move || -> io::Result<Option<String>> {
        stop.pass().await;
        std::panic::resume_unwind(Box::new("a bug in the loader"))
    };
    let leader = tokio::spawn(async move { leader.get_with("k", doomed).await });
    gate.reached().await;

    let waiters = start_waiting(
        (0..100).map(|_| cache.get_with("k", || async { io::Result::Ok(Some("one".to_owned())) })),
    )
    .await;
    if panics {
        gate.open();
    } else {
        leader.abort();
    }
    assert!(leader.await.is_err());
    assert!(waiters.await.iter().all(|value| matches!(value, Ok(Some(value)) if **value == "one")));
    assert_eq!(cache.stats().source_loads, 1);
}
