//! A cache without a source, when Redis changes its masters.

use std::ops::Range;

use cocache_core::WriteOutcome;
use cocache_redis::RedisConfig;
use testbed::{Cluster, Sentinel, eventually};

use crate::pair::{Cache, builder};

async fn set(cache: &Cache, keys: Range<u64>, value: u64) {
    let outcome = cache.set_many(keys.map(|key| (key, value))).await.unwrap();
    assert_eq!(outcome, WriteOutcome::Applied);
}

/// What Redis has for `keys`, once the cache has subscribed anew and delivered what it owes.
async fn settled(cache: &Cache, resets: u64, keys: Range<u64>) -> Vec<Option<u64>> {
    let is_settled = async || cache.stats().resets > resets && !cache.stats().degraded;
    eventually("it has recovered", is_settled).await;
    cache.clear_local();
    let values = cache.get_many(&keys.collect::<Vec<_>>()).await.unwrap();
    values.into_iter().map(|value| value.as_deref().copied()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_evicts_the_sets_that_it_lost_and_no_others() {
    let mut sentinel = Sentinel::start();
    sentinel.settle();
    let config =
        RedisConfig::sentinel(sentinel.urls(), format!("redis://{}", Sentinel::MASTER_NAME));
    let (cache, peer) = (builder(config.clone()).await, builder(config).await);
    let (cache, peer) = (cache.build().await.unwrap(), peer.build().await.unwrap());
    peer.evict(&0).await.unwrap();
    let [master, replica] = &sentinel.servers;
    let receipts = async || master.query::<Vec<String>>(&["KEYS", "*:receipt:*"]).len() == 1;
    eventually("the peer has its receipt", receipts).await;
    set(&cache, 0..4, 1).await;
    master.run(&["SET", "last", "1"]);
    eventually("the replica has it all", async || replica.query(&["EXISTS", "last"])).await;

    master.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    master.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    set(&cache, 2..4, 2).await;
    let resets = [cache.stats().resets, peer.stats().resets];
    sentinel.servers[0].stop();

    eventually("the replica takes over", async || sentinel.master() == 1).await;
    let expected = [Some(1), Some(1), None, None];
    assert_eq!(settled(&cache, resets[0], 0..4).await, expected);
    assert_eq!(settled(&peer, resets[1], 0..4).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slot_that_moves_to_a_new_master_takes_its_values_along() {
    let mut cluster = Cluster::start();
    let cache = builder(RedisConfig::cluster(cluster.urls())).await.build().await.unwrap();
    set(&cache, 0..20, 1).await;
    let (resets, new) = (cache.stats().resets, cluster.add_master());
    cluster.begin_move("cocache:row:7", new);
    cluster.finish_move("cocache:row:7", new);
    assert_eq!(settled(&cache, resets, 0..20).await, [Some(1); 20]);
}
