use std::{io, time::Duration};

use cocache_core::{CoherentCache, ErrorKind, Journal, Loss, WriteBehind};
use serde_json::json;
use testbed::{RedisServer, Table};

use crate::{Caches, Source, config};

#[tokio::test(flavor = "multi_thread")]
async fn one_call_writes_what_is_waiting_and_evicts_it_before_the_caches_close() {
    let (server, table) = (RedisServer::start(), Table::default());
    let caches = Caches::connect(&server.url()).await.unwrap();
    let patience = Duration::from_secs(30);
    let views =
        CoherentCache::<u32, i64>::builder("views").store_timeout(patience).close_timeout(patience);
    let views = views.build_in(&caches).await.unwrap();
    let journal = Journal::merging(&views, |sum, more| *sum += more).flush_interval(Duration::MAX);
    let journal = journal.accept_loss(Loss::OnRestart).start(&caches, table.clone()).await.unwrap();
    let (written, mut batches) = tokio::sync::mpsc::unbounded_channel();
    let queue = WriteBehind::latest(&views).flush_interval(Duration::MAX);
    let queue = queue.start(move |batch| std::future::ready(written.send(batch))).unwrap();
    views.set_many([(1, 0), (2, 0)]).await.unwrap();
    journal.put(&1, 5).await.unwrap();
    queue.put(&2, 6).await.unwrap();

    assert!(caches.health().is_ready());
    caches.close().await.unwrap();
    assert_eq!((table.of(1), batches.try_recv().unwrap(), server.entries()), (5, vec![(2, 6)], 0));
    assert!(!caches.health().is_ready() && caches.registry().caches().is_empty());
    assert!(journal.put(&1, 1).await.is_err() && queue.put(&2, 1).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn what_a_queue_could_not_write_shows_in_the_health_and_in_the_error() {
    let [caches] = Caches::fleet();
    let rows = Source::default().builder("row").build_in(&caches).await.unwrap();
    let queue = WriteBehind::latest(&rows).start(async |_| Err(io::Error::other("down"))).unwrap();
    queue.put(&7, String::new()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(caches.health().troubles()[0].part, "write-behind queue row");
    let error = caches.close().await.unwrap_err();
    assert_eq!(error.failures()[0].kind(), ErrorKind::Source);
    assert!(error.to_string().contains("1 update(s) were not written"), "{error}");
}

#[tokio::test]
async fn a_start_that_fails_closes_what_it_has_built() {
    let mut kept = None;
    let build = async |caches: &Caches| {
        kept = Some(Source::default().builder("row").build_in(caches).await?);
        Ok(())
    };
    Caches::start(config(json!({ "url": "memory", "caches": { "other": {} } })), build)
        .await
        .unwrap_err();
    assert_eq!(
        kept.unwrap().evict_after(&7, Duration::ZERO).unwrap_err().kind(),
        ErrorKind::Closed
    );
}

/// A server drops its state when it ends, which is before the caches are closed.
#[tokio::test(start_paused = true)]
async fn a_journal_whose_handles_were_dropped_is_flushed_too() {
    let ([caches], table) = (Caches::fleet(), Table::default());
    let views = CoherentCache::<u32, i64>::builder("views").build_in(&caches).await.unwrap();
    let journal =
        Journal::latest(&views).flush_interval(Duration::MAX).accept_loss(Loss::OnRestart);
    journal.start(&caches, table.clone()).await.unwrap().put(&1, 5).await.unwrap();
    drop(views);
    caches.close().await.unwrap();
    assert_eq!(table.of(1), 5);
}
