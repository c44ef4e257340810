use cocache_redis::RedisConfig;
use testbed::{Cluster, eventually};

use crate::fleet::{Fleet, KEYS, NAME};

fn storage_key(key: usize) -> String {
    format!("cocache:{NAME}:{key}")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_master_of_the_channel_fails_over() {
    let mut cluster = Cluster::start();
    let home = cluster.first_owner(NAME);
    let replica = cluster.add_replica(home);
    let mut fleet = Fleet::of_three(RedisConfig::cluster(cluster.urls())).await;

    cluster.nodes[home].stop();
    fleet.last_writes().await;
    let promoted = async || cluster.nodes[replica].info("role").as_deref() == Some("master");
    eventually("the replica takes over", promoted).await;
    cluster.nodes.remove(home);
    fleet.assert_heals(&cluster.nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_the_channel_move_to_other_shards() {
    let cluster = Cluster::start();
    let mut fleet = Fleet::of_three(RedisConfig::cluster(cluster.urls())).await;
    let moving: Vec<_> = (0..KEYS).step_by(5).map(storage_key).chain([NAME.to_owned()]).collect();
    let next = |key: &str| (cluster.first_owner(key) + 1) % 3;

    for key in &moving {
        cluster.begin_move(key, next(key));
    }
    fleet.keeps_reading().await;
    assert!(cluster.nodes.iter().any(|node| node.calls("asking") > 0));
    for key in &moving {
        cluster.finish_move(key, next(key));
    }
    fleet.last_writes().await;

    let subscribers =
        || cluster.nodes[next(NAME)].query::<(String, u8)>(&["PUBSUB", "NUMSUB", NAME]).1;
    eventually("the subscriptions follow the channel", async || subscribers() == 3).await;
    fleet.assert_heals(&cluster.nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_dead_shard_leaves_the_others_hitting() {
    let cluster = Cluster::start();
    let mut fleet = Fleet::of_three(RedisConfig::cluster(cluster.urls())).await;
    let dead = (cluster.first_owner(NAME) + 1) % 3;
    let alive: Vec<_> =
        (0..KEYS).filter(|&key| cluster.first_owner(&storage_key(key)) != dead).collect();

    cluster.nodes[dead].freeze();
    fleet.until_each("the shard is given up", |stats| stats.degraded).await;
    fleet.last_writes().await;
    let cache = &fleet.instances[0].cache;
    eventually("the other shards' keys come from Redis", async || {
        cache.clear_local();
        let load = || async { Err("loaded") };
        let mut hits = 0;
        for key in &alive {
            hits += usize::from(cache.get_with(key, load).await.is_ok());
        }
        hits == alive.len()
    })
    .await;
    assert!(cache.stats().shared_hits > alive.len() as u64 && cache.stats().degraded);

    cluster.nodes[dead].thaw();
    fleet.assert_heals(&cluster.nodes).await;
}
