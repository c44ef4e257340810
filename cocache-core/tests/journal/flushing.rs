use std::sync::{Arc, Mutex};

use cocache_core::{
    Batch, BoxError, CoherentCache, CounterSource, ErrorKind, Journal, MemoryBackend, Position,
    SharedCounter, Sink, SinkError,
};
use tokio::time::{Instant, sleep};

use crate::{Fleet, secs};

#[tokio::test(start_paused = true)]
async fn updates_of_all_instances_are_merged_into_one_fenced_batch() {
    let fleet = Fleet::new();
    let (a, b, peer) = (fleet.journal().await, fleet.journal().await, fleet.cache().await);
    for (journal, key) in [(&a, 1), (&b, 1), (&a, 2)] {
        journal.put(&key, 10).await.unwrap();
    }
    assert_eq!(*peer.get(&1).await.unwrap().unwrap(), 0);
    sleep(secs(2)).await;
    assert_eq!((*peer.get(&1).await.unwrap().unwrap(), fleet.table.of(2)), (20, 10));
    assert_eq!(fleet.table.state().batch_sizes, [2]);
    assert_eq!((a.stats().appended, a.stats().rows + b.stats().rows, a.stats().length), (2, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_leaves_at_once_and_bounds_what_the_sink_gets() {
    let fleet = Fleet::new();
    let journal = fleet.start(fleet.builder().await.batch_size(3).flush_interval(secs(3600))).await;
    for key in 0..7 {
        journal.put(&key, 1).await.unwrap();
    }
    sleep(secs(65)).await;
    assert_eq!((journal.stats().length, journal.stats().oldest_age.as_secs() / 10), (1, 6));
    journal.flush().await.unwrap();
    assert_eq!(fleet.table.state().batch_sizes, [3, 3, 1]);
}

/// It stores no position.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Batch<String, i64>>>>);

impl Sink<String, i64> for Log {
    async fn position(&self, _: &str) -> Result<Option<Position>, BoxError> {
        Ok(None)
    }

    async fn write(&self, batch: Batch<String, i64>) -> Result<(), SinkError> {
        self.0.lock().unwrap().push(batch);
        Ok(())
    }
}

impl CounterSource<String> for Log {
    async fn total(&self, _: &String, _: &str) -> Result<(i64, Position), BoxError> {
        Ok((0, Position::START))
    }
}

#[tokio::test(start_paused = true)]
async fn a_counter_writes_nothing_to_a_source_that_stores_no_position() {
    let (cache, log) =
        (CoherentCache::<String, i64>::builder("sum").build().await.unwrap(), Log::default());
    let counter =
        SharedCounter::builder(&cache).start(&MemoryBackend::new(), log.clone()).await.unwrap();
    counter.add("a", 1).await.unwrap();
    let error = counter.close().await.unwrap_err().to_string();
    assert!(error.contains("has to store its position"), "{error}");
    assert_eq!((log.0.lock().unwrap().len(), counter.stats().length), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn the_latest_update_wins_and_a_key_keeps_its_stream_in_every_release() {
    let (cache, log) =
        (CoherentCache::<String, i64>::builder("last").build().await.unwrap(), Log::default());
    let journal = Journal::latest(&cache).start(&MemoryBackend::new(), log.clone()).await.unwrap();
    for (key, value) in [("a", 1), ("foobar", 2), ("a", 3)] {
        journal.put(key, value).await.unwrap();
    }
    journal.flush().await.unwrap();
    let mut batches: Vec<_> = log
        .0
        .lock()
        .unwrap()
        .iter()
        .map(|batch| format!("{} {:?}", batch.stream.split_once('@').unwrap().0, batch.updates))
        .collect();
    batches.sort();
    // FNV-1a's published values are 0xbf9cf968 and 0xe40c292c.
    assert_eq!(batches, [r#"last:0 [("foobar", 2)]"#, r#"last:4 [("a", 3)]"#]);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_a_put_waits_and_then_fails_and_nothing_is_dropped() {
    let fleet = Fleet::new();
    let journal = fleet.start(fleet.builder().await.max_backlog(2)).await;
    fleet.table.state().is_down = true;
    journal.put(&1, 1).await.unwrap();
    journal.put(&1, 10).await.unwrap();
    let (began, error) = (Instant::now(), journal.put(&1, 100).await.unwrap_err());
    assert_eq!((began.elapsed(), error.may_have_been_applied()), (secs(5), false));
    assert!(
        error.to_string().contains("was not applied")
            && error.to_string().contains("`max_backlog`"),
        "{error}"
    );

    let recover = async {
        sleep(secs(1)).await;
        fleet.table.state().is_down = false;
    };
    tokio::join!(journal.put(&1, 1000), recover).0.unwrap();
    journal.flush().await.unwrap();
    assert_eq!(fleet.table.of(1), 1011);
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_is_down_fails_a_flush_and_makes_no_dead_letter() {
    let (fleet, logs) = (Fleet::new(), testbed::Logs::capture());
    let journal = fleet.journal().await;
    fleet.table.state().is_down = true;
    journal.put(&1, 1).await.unwrap();
    assert_eq!(journal.flush().await.unwrap_err().kind(), ErrorKind::Source);
    sleep(secs(600)).await;
    let stats = journal.stats();
    assert!(
        (stats.length, stats.dead_letters) == (1, 0) && (100..400).contains(&stats.flush_errors),
        "{stats:?}"
    );
    assert!(logs.count("cannot be flushed") > 0 && logs.count("the table is down") == 0);

    fleet.table.state().is_down = false;
    journal.flush().await.unwrap();
    assert_eq!(fleet.table.of(1), 1);
}

#[tokio::test(start_paused = true)]
async fn close_flushes_and_takes_no_more() {
    let fleet = Fleet::new();
    let journal = fleet.journal().await;
    journal.put(&1, 1).await.unwrap();
    let also_waits = async {
        journal.close().await.unwrap();
        assert_eq!(fleet.table.of(1), 1);
    };
    tokio::join!(biased; journal.close(), also_waits).0.unwrap();
    let error = journal.put(&1, 10).await.unwrap_err();
    assert_eq!(
        (fleet.table.of(1), error.cause().kind(), error.may_have_been_applied()),
        (1, ErrorKind::Closed, false)
    );
    assert_eq!(journal.flush().await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_update_of_a_newer_version_waits_for_a_newer_instance() {
    let fleet = Fleet::new();
    let (old, new) =
        (fleet.journal().await, fleet.start(fleet.builder().await.schema_version(1)).await);
    old.put(&1, 1).await.unwrap();
    new.put(&1, 10).await.unwrap();
    drop(new);
    old.put(&1, 100).await.unwrap();
    assert!(old.flush().await.unwrap_err().to_string().contains("waits for a newer instance"));
    assert_eq!((fleet.table.of(1), old.stats().dead_letters), (1, 0));
    let _new = fleet.start(fleet.builder().await.schema_version(1)).await;
    sleep(secs(2)).await;
    assert_eq!(fleet.table.of(1), 111);
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_cannot_work_is_named() {
    let fleet = Fleet::new();
    fleet.journal().await.put(&1, 1).await.unwrap();
    for (builder, named) in [
        (fleet.builder().await.streams(0), "`streams` must"),
        (fleet.builder().await.streams(2), "has 1 `streams`"),
        (fleet.builder().await.name("a}"), "braces"),
        (fleet.builder().await.batch_size(0), "`batch_size`"),
        (fleet.builder().await.lease_ttl(secs(0)), "`lease_ttl`"),
    ] {
        let error = builder.start(&fleet.updates, fleet.table.clone()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(named), "{error}");
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn the_statistics_are_metrics() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let (_installed, fleet) = (metrics::set_default_local_recorder(&recorder), Fleet::new());
    let journal = fleet.journal().await;
    fleet.table.state().is_down = true;
    journal.put(&1, 1).await.unwrap();
    sleep(secs(5)).await;
    let page = recorder.handle().render();
    for series in [
        "length{journal=\"sum\"} 1",
        "dead_letters{journal=\"sum\"} 0",
        "oldest_age_seconds{",
        "appended_total{",
    ] {
        assert!(page.contains(&format!("cocache_journal_{series}")), "{series} is not in {page}");
    }
}
