use std::time::Duration;

use cocache_api::{StreamId, Token};
use cocache_core::{Backend, CoherentCache, Journal, Loss, SharedCounter};
use cocache_redis::{Redis, RedisConfig};
use serde_json::{Value, json};
use testbed::{Cluster, RedisServer, Table};

use crate::Operator;

const HOUR: Duration = Duration::from_secs(3600);

async fn views(redis: &Redis) -> CoherentCache<u32, i64> {
    CoherentCache::builder("views").backend(redis).store_timeout(HOUR / 120).build().await.unwrap()
}

fn status(operator: &Operator) -> Value {
    operator.json(&["journal", "views"], 0)["journals"][0].take()
}

#[tokio::test]
async fn it_shows_the_backlog_and_replays_and_drops_dead_letters_on_a_cluster() {
    let (cluster, table) = (Cluster::start(), Table::default());
    let redis = Redis::connect(RedisConfig::cluster(cluster.urls())).await.unwrap();
    let operator = Operator::at(&cluster.urls()[0]);
    assert_eq!(operator.json(&["journal"], 0), json!({ "journals": [] }));

    let counter = SharedCounter::builder(&views(&redis).await)
        .flush_interval(HOUR)
        .accept_loss(Loss::OnRestart);
    let counter = counter.start(&redis, table.clone()).await.unwrap();
    for (key, amount) in [(7, 1), (7, 20), (7, 300), (8, 5)] {
        counter.add(&key, amount).await.unwrap();
    }
    let before = status(&operator);
    assert_eq!((&before["length"], before["streams"].as_array().unwrap().len()), (&json!(4), 8));
    assert!(operator.run(&["journal"]).1.starts_with("views: 4 updates waiting (the oldest for "));

    table.state().refused_key = Some(7);
    counter.flush().await.unwrap();
    assert_eq!(status(&operator)["dead_letters"], 3);
    let letters = operator.json(&["journal", "dead", "views"], 0)["dead_letters"].take();
    assert_eq!(
        (&letters[1]["update"], &letters[1]["reason"]),
        (&json!("[7,20]"), &json!("that key is refused"))
    );

    table.state().refused_key = None;
    let second = letters[1]["id"].as_str().unwrap();
    assert_eq!(operator.json(&["journal", "drop", "views", second], 0)["dropped"], 1);
    assert_eq!(
        operator.json(&["journal", "replay", "views", second], 1)["not_found"],
        json!([second])
    );
    assert_eq!(operator.json(&["journal", "replay", "views", "--all"], 0)["replayed"], 2);
    counter.flush().await.unwrap();
    assert_eq!(
        (table.of(7), counter.get(&7).await.unwrap(), &status(&operator)["dead_letters"]),
        (301, 301, &json!(0))
    );
}

#[tokio::test]
async fn a_replay_that_could_overwrite_a_newer_value_needs_force() {
    let (server, table) = (RedisServer::durable(), Table::default());
    let (redis, operator) =
        (Redis::connect(server.url()).await.unwrap(), Operator::at(&server.url()));
    let journal = Journal::latest(&views(&redis).await).streams(1).flush_interval(HOUR);
    let journal = journal.start(&redis, table.clone()).await.unwrap();
    table.state().refused_key = Some(7);
    journal.put(&7, 1).await.unwrap();
    journal.flush().await.unwrap();

    let (code, _, stderr) = operator.run(&["journal", "replay", "views", "--all"]);
    assert!(code == 2 && stderr.contains("Add --force"), "{stderr}");
    table.state().refused_key = None;
    assert_eq!(
        operator.json(&["journal", "replay", "views", "--all", "--force"], 0)["replayed"],
        1
    );
    journal.flush().await.unwrap();
    assert_eq!(table.of(7), 1);

    let stream = Backend::<String>::store(&redis).journal(StreamId::new("views", 0, 1)).unwrap();
    testbed::eventually("the lease is free", async || stream.lease(Token(5), HOUR).await.unwrap())
        .await;
    assert_eq!(status(&operator)["streams"][0]["flusher"]["token"], Token(5).to_string());
    let (code, _, stderr) = operator.run(&["journal", "dead", "view"]);
    assert!(code == 2 && stderr.contains("there is no journal"), "{stderr}");
}

#[tokio::test]
async fn on_a_terminal_dropping_every_dead_letter_asks_first() {
    let (server, table) = (RedisServer::durable(), Table::default());
    let redis = Redis::connect(server.url()).await.unwrap();
    let counter =
        SharedCounter::builder(&views(&redis).await).start(&redis, table.clone()).await.unwrap();
    table.state().refused_key = Some(7);
    counter.add(&7, 1).await.unwrap();
    counter.flush().await.unwrap();
    for (reply, code, left) in [("\n", 1, 1), ("y\n", 0, 0)] {
        let command = Operator::at(&server.url()).command(&["journal", "drop", "views", "--all"]);
        let (exited, screen) = testbed::on_terminal(command, reply);
        assert!(screen.contains("Destroy 1 dead letter? [y/N]"), "{screen}");
        assert_eq!(
            (exited.code(), counter.dead_letters(None, 9).await.unwrap().len()),
            (Some(code), left)
        );
    }
}
