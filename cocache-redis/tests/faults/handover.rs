//! A new master answers no request until the caches know of it. It may lack their latest writes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_api::{CacheEvictedEvent, CacheEvictedSubscriber, WeakSubscriber};
use cocache_core::{Backend, NamedCache};
use cocache_redis::{Redis, RedisConfig};
use testbed::{Cluster, Sentinel, eventually};
use tokio::{sync::Mutex, task::block_in_place, time::timeout};

use crate::fleet::NAME;

const KEY: &str = "key";

/// Stays in `on_failover` for as long as the test holds `gate`.
#[derive(Default)]
struct Witness {
    told: AtomicBool,
    gate: Mutex<()>,
}

impl NamedCache for Witness {
    fn cache_name(&self) -> &str {
        NAME
    }
}

impl CacheEvictedSubscriber for Witness {
    fn on_evicted(&self, _: &CacheEvictedEvent) {}

    fn on_reset(&self) {}

    fn on_failover(&self) {
        self.told.store(true, SeqCst);
        block_in_place(|| drop(self.gate.blocking_lock()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_wait_while_the_caches_are_told() {
    let sentinel = Sentinel::start();
    sentinel.settle();
    let config =
        RedisConfig::sentinel(sentinel.urls(), format!("redis://{}", Sentinel::MASTER_NAME));
    // So that only a change of master tells the witness, and no late heartbeat.
    let config = config.heartbeat(Duration::from_secs(1), Duration::from_secs(60));
    let (redis, witness) = (Redis::connect(config).await.unwrap(), Arc::<Witness>::default());
    Backend::<u8>::bus(&redis).register(WeakSubscriber::new(&witness)).await.unwrap();
    let store = Backend::<u8>::store(&redis);
    let answers = async || {
        timeout(Duration::from_millis(500), store.get(KEY)).await.is_ok_and(|read| read.is_ok())
    };

    let gate = witness.gate.lock().await;
    sentinel.fail_over();
    eventually("the witness is being told", async || witness.told.load(SeqCst)).await;
    assert!(!answers().await);
    drop(gate);
    eventually("the new master answers", answers).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redirect_to_a_new_master_is_not_followed_before_that() {
    let mut cluster = Cluster::start();
    let master = cluster.first_owner(KEY);
    let replica = cluster.add_replica(master);
    // With so slow a heartbeat, the redirect is the first news of the failover.
    let config = RedisConfig::cluster(cluster.urls())
        .heartbeat(Duration::from_secs(600), Duration::from_secs(1200));
    let store = Backend::<u8>::store(&Redis::connect(config).await.unwrap());

    cluster.nodes[replica].run(&["CLUSTER", "FAILOVER"]);
    let demoted = async || cluster.nodes[master].info("role").as_deref() == Some("slave");
    eventually("the replica takes over", demoted).await;
    let refusal = store.get(KEY).await.unwrap_err().to_string();
    assert!(refusal.contains("MOVED"), "{refusal}");
    eventually("the new master answers", async || store.get(KEY).await.is_ok()).await;
}
