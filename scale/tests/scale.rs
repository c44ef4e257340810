//! One cache on a real Redis, with 100,000 keys or writes.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{CacheBuilder, CoherentCache, WriteOutcome};
use cocache_redis::{Redis, RedisConfig};
use testbed::{RedisServer, eventually};
use tokio::task::{JoinSet, yield_now};

/// An instance with a connection of its own, on which a busy machine is not mistaken for an outage.
async fn instance(server: &RedisServer) -> CacheBuilder<u64, u64> {
    let long = Duration::from_secs(60);
    let config = RedisConfig::new(server.url()).heartbeat(Duration::from_secs(1), long);
    let redis = Redis::connect(config).await.unwrap();
    CoherentCache::builder("user").backend(&redis).store_timeout(long).lease_wait(long)
}

#[tokio::test]
async fn a_hundred_thousand_keys_are_read_set_evicted_and_cleared() {
    let server = RedisServer::start();
    server.run(&["SET", "other", "1"]);
    let source = |ids: Vec<u64>| async {
        assert_eq!(ids.len(), 100_000, "one call has them all");
        io::Result::Ok(ids.into_iter().map(|id| (id, id * 2)))
    };
    let doubles = instance(&server).await.batch_source(source).build().await.unwrap();
    let ids: Vec<u64> = (0..100_000).collect();
    let stored = || server.entries() - 1;

    let values = doubles.get_many(&ids).await.unwrap();
    assert!(ids.iter().zip(values).all(|(id, value)| *value.unwrap() == id * 2));
    eventually("the fills have ended", async || doubles.stats().local_size > 0).await;
    assert_eq!(stored(), 100_000);
    assert_eq!(doubles.evict_many(&ids).await.unwrap(), WriteOutcome::Applied);
    assert_eq!(stored(), 0);
    assert_eq!(
        doubles.set_many(ids.iter().map(|&id| (id, id))).await.unwrap(),
        WriteOutcome::Applied
    );
    assert_eq!(stored(), 100_000);
    assert_eq!(doubles.clear().await.unwrap(), WriteOutcome::Applied);
    assert_eq!((stored(), server.calls("keys"), server.calls("flushdb")), (0, 0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_racing_write_throughs_leave_every_tier_true() {
    const INSTANCES: u64 = 4;
    const TASKS: u64 = 5;
    let server = RedisServer::start();
    let rows: Arc<[AtomicU64; 10]> = Arc::default();
    let (mut instances, mut writers) = (Vec::new(), JoinSet::new());
    for number in 0..INSTANCES {
        let versions = instance(&server).await.build().await.unwrap();
        for task in 0..TASKS {
            let (versions, rows) = (versions.clone(), Arc::clone(&rows));
            writers.spawn(async move {
                let mut random = fastrand::Rng::with_seed(number * TASKS + task);
                for _ in 0..100_000 / (INSTANCES * TASKS) {
                    let key = random.usize(..10);
                    let commit = async {
                        let version = rows[key].fetch_add(1, SeqCst) + 1;
                        yield_now().await;
                        io::Result::Ok(version)
                    };
                    let saved = versions.write_through(&(key as u64), commit).await.unwrap();
                    let read = versions.get(&(key as u64)).await.unwrap();
                    assert!(read.is_none_or(|read| *read >= saved), "an own write went unseen");
                }
            });
        }
        instances.push(versions);
    }
    writers.join_all().await;

    assert_eq!(rows.iter().map(|row| row.load(SeqCst)).sum::<u64>(), 100_000);
    for (key, row) in (0..).zip(rows.iter().map(|row| row.load(SeqCst))) {
        let shared: Option<u64> = server.query(&["GET", &format!("cocache:user:{key}")]);
        assert!(shared.is_none_or(|shared| shared == row), "Redis has {shared:?}, not {row}");
        for versions in &instances {
            let is_true =
                async || versions.get(&key).await.unwrap().is_none_or(|read| *read == row);
            eventually("the local copy is true or gone", is_true).await;
        }
    }
}
