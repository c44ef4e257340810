//! One server that stops, hangs, forgets, fills up or is fed garbage.

use cocache_core::{CoherentCache, ErrorKind, WriteOutcome};
use cocache_redis::Redis;
use testbed::{RedisServer, eventually};

use crate::fleet::{Fleet, KEYS, NAME};

async fn start() -> (RedisServer, Fleet) {
    let server = RedisServer::start();
    let fleet = Fleet::of_three(server.url()).await;
    (server, fleet)
}

async fn until_refused(fleet: &Fleet) {
    let refused = |error: cocache_core::Error| error.kind() == ErrorKind::Refused;
    fleet.until_each("Redis refuses", |stats| stats.last_error.is_some_and(refused)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stopped_and_restarted_empty() {
    let (mut server, mut fleet) = start().await;
    server.stop();
    fleet.until_each("the loss is noticed", |stats| stats.degraded).await;
    fleet.last_writes().await;
    server.restart();
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn frozen() {
    let (server, mut fleet) = start().await;
    server.freeze();
    fleet.until_each("the subscription is given up", |stats| stats.resets > 1).await;
    fleet.last_writes().await;
    server.thaw();
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_killed() {
    let (server, mut fleet) = start().await;
    let kill =
        || ["normal", "pubsub"].map(|kind| server.query::<u8>(&["CLIENT", "KILL", "TYPE", kind]));
    assert!(kill().iter().all(|killed| *killed >= 3));
    tokio::select! {
        biased;
        () = fleet.last_writes() => {}
        () = eventually("the writes end", async || kill().is_empty()) => {}
    }
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_flushed() {
    let (server, mut fleet) = start().await;
    let sent_in_full = server.calls("eval");
    server.run(&["SCRIPT", "FLUSH"]);
    fleet.last_writes().await;
    assert!(server.calls("eval") > sent_in_full);
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn full_under_noeviction() {
    let (server, mut fleet) = start().await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    until_refused(&fleet).await;
    fleet.last_writes().await;

    // Evictions get through, so the fleet is coherent while Redis is still full.
    fleet.until_each("nothing is queued", |stats| stats.queued_evictions == 0).await;
    assert_eq!(server.entries(), 0);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn leases_and_fences_dropped_by_allkeys_lru() {
    let (server, mut fleet) = start().await;
    server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    // Each squeeze can leave a lease that readers wait for. By the clock, they would starve on a busy machine.
    let (instance, mut due) = (fleet.instances[0].clone(), 0);
    let squeeze = async || {
        if instance.reads() >= due {
            server.run(&["CONFIG", "SET", "maxmemory", "1"]);
            server.run(&["CONFIG", "SET", "maxmemory", "0"]);
            due = instance.reads() + 10;
        }
        false
    };
    tokio::select! {
        biased;
        () = fleet.last_writes() => {}
        () = eventually("the writes end", squeeze) => {}
    }
    drop(instance);
    assert!(server.info("evicted_keys").unwrap().parse::<usize>().unwrap() > KEYS);
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn turned_into_a_read_only_replica() {
    let ((server, mut fleet), absent_master) = (start().await, RedisServer::stopped(&[]));
    server.run(&["REPLICAOF", "127.0.0.1", &absent_master.port().to_string()]);
    until_refused(&fleet).await;
    fleet.last_writes().await;
    fleet.until_each("evictions wait", |stats| stats.degraded).await;
    server.run(&["REPLICAOF", "NO", "ONE"]);
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn garbage_in_values_and_on_the_channels() {
    let (server, mut fleet) = start().await;
    fleet.last_writes().await;
    let mut garbage = redis::pipe();
    for key in 0..KEYS {
        garbage.set(format!("cocache:{NAME}:{key}"), b"\xff{");
    }
    garbage.publish(NAME, b"\xff@@peer").publish(NAME, "no separator").publish("cocache:clear", "");
    garbage.exec(&mut server.connection().unwrap()).unwrap();

    fleet.until_each("each message resets", |stats| stats.resets >= 4).await;
    fleet.keeps_reading().await;
    assert!((0..3).any(|instance| fleet.stats(instance).decode_failures > 0));
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_million_evictions_during_an_outage_stay_within_the_queues_bound() {
    let server = RedisServer::start();
    let mut instances = Vec::new();
    for _ in 0..2 {
        let redis = Redis::connect(server.url()).await.unwrap();
        let builder = CoherentCache::<u32, u8>::builder(NAME).backend(&redis);
        instances.push(builder.max_queued_evictions(10_000).build().await.unwrap());
    }
    let (writer, peer) = (&instances[0], &instances[1]);
    let keys: Vec<u32> = (0..1_000_000).collect();
    let cached: Vec<u32> = keys.iter().copied().step_by(1000).collect();
    writer.set_many(cached.iter().map(|&key| (key, 1))).await.unwrap();
    eventually("the peer has them", async || {
        peer.get_many(&cached).await.unwrap().iter().all(Option::is_some)
    })
    .await;

    server.freeze();
    for keys in keys.chunks(10_000) {
        assert_eq!(writer.evict_many(keys).await.unwrap(), WriteOutcome::Queued);
        assert!(writer.stats().queued_evictions <= 100_000, "a burst may be ten times the limit");
    }
    server.thaw();

    eventually("both have recovered", async || !writer.stats().degraded && !peer.stats().degraded)
        .await;
    assert_eq!(server.entries(), 0);
    eventually("nothing is stale", async || {
        peer.get_many(&cached).await.unwrap().iter().all(Option::is_none)
    })
    .await;
}
