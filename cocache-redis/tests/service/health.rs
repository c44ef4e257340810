use std::time::SystemTime;

use cocache_core::{CoherentCache, Journal, Loss};
use serde_json::json;
use testbed::{RedisServer, eventually};

use crate::{Caches, Source, read};

#[tokio::test(flavor = "multi_thread")]
async fn without_redis_it_starts_degraded_and_ready_and_each_outage_has_its_own_start() {
    let (mut server, began) = (RedisServer::stopped(&[]), SystemTime::now());
    let caches = Caches::connect(&server.url()).await.unwrap();
    let (cache, built) =
        (Source::default().builder("row").build_in(&caches).await.unwrap(), SystemTime::now());
    assert_eq!(read(&cache, 7).await, "0");
    let health = caches.health();
    assert!(health.is_ready() && (began..=built).contains(&health.since().unwrap()), "{health}");
    let shown = json!(health);
    assert_eq!([&shown["status"], &shown["troubles"][0]["part"]], ["degraded", "cache row"]);
    assert!(health.troubles()[0].cause.contains(&server.port().to_string()), "{health}");

    server.restart();
    eventually("it is healthy", async || caches.health().is_healthy()).await;
    assert_eq!(
        json!(caches.health()),
        json!({ "status": "healthy", "ready": true, "since": null, "troubles": [] })
    );
    let healed = SystemTime::now();
    server.stop();
    eventually("it is degraded", async || !caches.health().is_healthy()).await;
    assert!(caches.health().since().unwrap() >= healed);
}

#[tokio::test(start_paused = true)]
async fn a_journal_whose_sink_fails_is_a_trouble_that_quotes_nothing() {
    struct Down;
    impl cocache_core::Sink<u32, i64> for Down {
        async fn position(
            &self,
            _: &str,
        ) -> Result<Option<cocache_core::Position>, cocache_core::BoxError> {
            Err("the row (7, 'private') is locked".into())
        }

        async fn write(
            &self,
            _: cocache_core::Batch<u32, i64>,
        ) -> Result<(), cocache_core::SinkError> {
            unreachable!("its position is asked first")
        }
    }
    let [caches] = Caches::fleet();
    let views = CoherentCache::<u32, i64>::builder("views").build_in(&caches).await.unwrap();
    let journal =
        Journal::latest(&views).accept_loss(Loss::OnRestart).start(&caches, Down).await.unwrap();
    journal.put(&7, 1).await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    let health = caches.health().to_string();
    assert!(
        health.starts_with("degraded; journal views") && !health.contains("private"),
        "{health}"
    );
}
