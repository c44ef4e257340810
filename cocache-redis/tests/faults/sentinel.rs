use cocache_redis::RedisConfig;
use testbed::{Sentinel, eventually};

use crate::fleet::{Fleet, KEYS};

async fn start() -> (Sentinel, Fleet) {
    let sentinel = Sentinel::start();
    sentinel.settle();
    let master = format!("redis://{}", Sentinel::MASTER_NAME);
    let fleet = Fleet::of_three(RedisConfig::sentinel(sentinel.urls(), master)).await;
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
