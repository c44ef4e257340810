use std::time::Duration;

use cocache_redis::RedisConfig;
use testbed::{Sentinel, eventually};

use crate::{
    fleet::{Fleet, KEYS},
    pair::{Source, read},
};

fn config(sentinel: &Sentinel) -> RedisConfig {
    RedisConfig::sentinel(sentinel.urls(), format!("redis://{}", Sentinel::MASTER_NAME))
}

async fn start() -> (Sentinel, Fleet) {
    let sentinel = Sentinel::start();
    sentinel.settle();
    let fleet = Fleet::of_three(config(&sentinel)).await;
    (sentinel, fleet)
}

async fn until_moved(sentinel: &Sentinel) {
    let subscribers = || sentinel.servers[1].query::<(String, u8)>(&["PUBSUB", "NUMSUB", "row"]).1;
    eventually("all subscribe on the new master", async || {
        sentinel.master() == 1 && subscribers() == 3
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_master_dies() {
    let (mut sentinel, mut fleet) = start().await;
    sentinel.servers[0].stop();
    fleet.last_writes().await;
    until_moved(&sentinel).await;
    fleet.assert_heals(&sentinel.servers[1..]).await;
}

/// The old master goes on taking writes and answering pings.
#[tokio::test(flavor = "multi_thread")]
async fn the_master_is_replaced_while_it_is_up() {
    let (sentinel, mut fleet) = start().await;
    sentinel.fail_over();
    fleet.last_writes().await;
    until_moved(&sentinel).await;
    fleet.assert_heals(sentinel.servers.iter().chain(&sentinel.sentinels)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn evictions_that_the_new_master_never_saw_are_repeated() {
    let (mut sentinel, mut fleet) = start().await;
    let (key, [master, replica]) = (format!("cocache:row:{}", KEYS - 1), &sentinel.servers);
    let replicated = async || replica.query::<Option<u64>>(&["GET", &key]) == Some(0);
    eventually("the replica has the entry", replicated).await;

    master.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    master.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    fleet.last_writes().await;
    assert!(replicated().await, "the replica has missed the eviction");

    sentinel.servers[0].stop();
    until_moved(&sentinel).await;
    fleet.assert_heals(&sentinel.servers[1..]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_sentinel_is_not_waited_for() {
    let sentinel = Sentinel::start();
    sentinel.sentinels[0].freeze();
    let config = config(&sentinel).connect_timeout(Duration::from_secs(3600));
    let source = Source::default();
    tokio::time::timeout(Duration::from_secs(60), source.warm_instance(config)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_is_cut_off_with_its_master_stops_trusting_it() {
    let (sentinel, source) = (Sentinel::start(), Source::default());
    sentinel.settle();
    let reader = source.warm_instance(config(&sentinel)).await;

    // On the other side, the replica may take over and the row may change.
    let far_side = || sentinel.sentinels.iter().chain(&sentinel.servers[1..]);
    far_side().for_each(testbed::RedisServer::freeze);
    let version = source.write();
    eventually("it serves the new value", async || read(&reader).await == version).await;
    assert!(reader.stats().degraded);

    far_side().for_each(testbed::RedisServer::thaw);
    eventually("it recovers", async || !reader.stats().degraded).await;
}
