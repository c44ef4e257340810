use std::fs;

use cocache_core::{Tag, Tags};
use cocache_redis::Redis;
use serde_json::{Value, json};
use testbed::{Process, RedisServer, eventually};

use crate::{Operator, products};

/// Starts `cocache watch`, and waits until it listens. The closure gives its output so far.
async fn watch(server: &RedisServer, args: &[&str]) -> (Process, impl Fn() -> String + use<>) {
    let path = server.dir().join("watch");
    let mut command = Operator::at(&server.url()).command(&[&["watch"], args].concat());
    let process = Process::spawn(command.stdout(fs::File::create(&path).unwrap()), "");
    let output = move || fs::read_to_string(&path).unwrap();
    eventually("it listens", async || output().contains("subscribed")).await;
    (process, output)
}

async fn ends_well(mut process: Process) {
    eventually("it has ended", async || process.exit_status().is_some()).await;
    assert!(process.exit_status().unwrap().success());
}

#[tokio::test]
async fn it_shows_events_as_they_happen_and_ranks_the_keys_when_it_is_stopped() {
    let server = RedisServer::start();
    let cache = products(&Redis::connect(server.url()).await.unwrap()).build().await.unwrap();
    let (process, output) = watch(&server, &["product", "--json", "--top", "2"]).await;
    Operator::at(&server.url()).json(&["doctor", "product"], 0);
    for key in ["a", "b", "b", "c", "c", "c"] {
        cache.evict(key).await.unwrap();
    }
    cache.clear().await.unwrap();
    eventually("it has shown the clear", async || output().contains("cleared")).await;
    process.terminate();
    ends_well(process).await;

    let lines: Vec<Value> =
        output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().filter_map(|line| line["key"].as_str()).collect::<String>(), "abbccc");
    let most = json!([{ "key": "c", "evictions": 3 }, { "key": "b", "evictions": 2 }]);
    assert_eq!(
        lines[8],
        json!({ "event": "summary", "evictions": 6, "missed": 0, "most_evicted": most })
    );
}

#[tokio::test]
async fn it_watches_tags_up_to_a_count_and_escapes_them() {
    let server = RedisServer::start();
    let tags = Tags::new(&Redis::connect(server.url()).await.unwrap()).await.unwrap();
    let (process, output) = watch(&server, &["--tags", "--count", "1"]).await;
    tags.evict([Tag::new("seller", "\u{1b}[2J")]).await.unwrap();
    ends_well(process).await;
    assert!(output().ends_with("1 eviction\n       1  seller:\\u{1b}[2J\n"), "{}", output());
}

#[tokio::test]
async fn it_says_when_it_may_have_missed_events() {
    let server = RedisServer::start();
    let (_process, output) = watch(&server, &["product"]).await;
    server.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("it is back", async || output().matches("subscribed").count() == 2).await;
    assert!(output().contains("disconnected"), "{}", output());
    let quiet = Operator::at(&server.url()).run(&["watch", "product", "--quiet", "--for", "1ms"]);
    assert_eq!(quiet.1, "0 evictions\n");
}
