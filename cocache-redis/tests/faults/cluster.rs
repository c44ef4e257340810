use std::{io, time::Duration};

use cocache_core::{WriteOutcome, fresh};
use cocache_redis::RedisConfig;
use testbed::{Cluster, RedisServer, eventually};

use crate::{
    fleet::{Fleet, KEYS, NAME},
    pair::{KEY, Source, builder, read},
};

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

#[tokio::test(flavor = "multi_thread")]
async fn one_dead_shard_keeps_no_intent_from_the_others() {
    let cluster = Cluster::start();
    let cache = builder(RedisConfig::cluster(cluster.urls())).await;
    let cache = cache.store_timeout(Duration::from_secs(2)).build().await.unwrap();
    let intents = format!("cocache::intents:cocache:{NAME}:");
    let needed = [cluster.first_owner(&intents), cluster.first_owner(NAME)];
    let dead = (0..3).find(|shard| !needed.contains(shard)).unwrap();
    let key = (0..KEYS).find(|key| cluster.first_owner(&storage_key(*key)) == dead).unwrap();

    cluster.nodes[dead].freeze();
    assert_eq!(cache.evict(&(key as u64)).await.unwrap(), WriteOutcome::Queued);
    let held = cocache_core::transaction(async {
        cache.clear().await?;
        Ok::<_, cocache_core::Error>(cluster.nodes[needed[0]].query::<u8>(&["ZCARD", &intents]))
    });
    assert_eq!(held.await.unwrap(), 1);
    cluster.nodes[dead].thaw();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fence_follows_a_key_whose_slot_is_migrating() {
    let cluster = Cluster::start();
    let cache = Source::default().warm_instance(RedisConfig::cluster(cluster.urls())).await;
    let target = (cluster.first_owner(KEY) + 1) % 3;
    cluster.announce_move(KEY, target);

    let during = async {
        let mut asking = redis::pipe();
        asking.cmd("ASKING").ignore().cmd("TYPE").arg(KEY);
        asking.query::<(String,)>(&mut cluster.nodes[target].connection()?)
    };
    assert_eq!(cache.update(&7, during).await.unwrap().0, "zset");
    assert_eq!((cache.stats().store_errors, cache.stats().queued_writes), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn redirects_to_a_new_node_share_its_connections() {
    let mut cluster = Cluster::start();
    let cache = builder(RedisConfig::cluster(cluster.urls())).await.build().await.unwrap();
    let new = cluster.add_master();
    cluster.begin_move(KEY, new);
    let connections =
        || cluster.nodes[new].info("total_connections_received").unwrap().parse::<u64>();

    let before = connections().unwrap();
    for number in 0..100 {
        assert_eq!(cache.set(&7, number).await.unwrap(), WriteOutcome::Applied);
        assert_eq!(read(&cache).await, number);
    }
    assert!(connections().unwrap() - before < 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_disagrees_does_not_move_the_layout() {
    let (cluster, outsider) =
        (Cluster::start(), RedisServer::with_args(&["--cluster-enabled", "yes"]));
    Cluster::of_one(&outsider);
    let config = RedisConfig::cluster(cluster.urls().into_iter().chain([outsider.url()]));
    let config = config.heartbeat(Duration::from_millis(50), Duration::from_secs(60));
    let cache = Source::default().warm_instance(config).await;

    let asked = || outsider.calls("cluster|slots") + outsider.calls("cluster");
    let before = asked();
    eventually("it has been asked again and again", async || asked() > before + 6).await;
    assert_eq!((cache.stats().resets, cache.stats().local_size, outsider.entries()), (1, 1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_does_not_know_its_own_name() {
    let node = RedisServer::with_args(&["--cluster-enabled", "yes"]);
    // Since Redis 7 it then calls itself `?`. Before, it gives no name at all.
    let hostnames = ["SET", "cluster-preferred-endpoint-type", "hostname"];
    let _ = redis::cmd("CONFIG").arg(&hostnames).exec(&mut node.connection().unwrap());
    Cluster::of_one(&node);
    let cache = builder(RedisConfig::cluster([node.url()])).await.build().await.unwrap();
    cache.write_through(&7, async { io::Result::Ok(1) }).await.unwrap();
    assert_eq!(node.query::<u64>(&["GET", KEY]), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_is_cut_off_with_its_master_stops_trusting_it() {
    let (cluster, source) = (Cluster::start(), Source::default());
    let reader = source.warm_instance(RedisConfig::cluster(cluster.urls())).await;
    let home = cluster.first_owner(NAME);
    for other in (0..3).filter(|other| *other != home) {
        cluster.nodes[other].freeze();
    }
    eventually("its copy is gone", async || reader.stats().local_size == 0).await;
}

/// No heartbeat comes in time to show an instance that a slot has moved.
fn unaware(cluster: &Cluster) -> RedisConfig {
    RedisConfig::cluster(cluster.urls())
        .heartbeat(Duration::from_secs(600), Duration::from_secs(1200))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_a_channel_is_leaving_vouches_for_no_fresh_read() {
    let (cluster, source) = (Cluster::start(), Source::default());
    let reader = source.warm_instance(unaware(&cluster)).await;
    assert_eq!((fresh(read(&reader)).await, reader.stats().fresh_bypasses), (0, 0));
    let target = (cluster.first_owner(NAME) + 1) % 3;
    cluster.begin_move(NAME, target);
    // This stands for a write whose event is still on the cluster bus.
    assert_eq!((source.write(), fresh(read(&reader)).await), (1, 1));
    cluster.finish_move(NAME, target);
    assert_eq!((source.write(), fresh(read(&reader)).await), (2, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_follows_a_channel_that_has_moved() {
    let (cluster, source) = (Cluster::start(), Source::default());
    let writer = source.warm_instance(unaware(&cluster)).await;
    let target = (cluster.first_owner(NAME) + 1) % 3;
    cluster.begin_move(NAME, target);
    cluster.finish_move(NAME, target);
    assert_eq!(writer.evict(&7).await.unwrap(), WriteOutcome::Applied);
    assert_eq!(cluster.nodes[target].calls("publish"), 1);
}
