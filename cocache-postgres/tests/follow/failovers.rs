//! Handovers, migrations and failovers of Redis, together. The checks read Redis and PostgreSQL
//! themselves, and a bystander in the cache shows that no clear has hidden a miss.

use std::time::{Duration, Instant};

use cocache_core::{CacheRegistry, CoherentCache};
use cocache_postgres::{Follower, Rule};
use cocache_redis::{Redis, RedisConfig};
use testbed::{Cluster, Postgres, Proxy, RedisServer, eventually};

use crate::fleet::Running;

/// Far longer than any step of a test takes.
const DELAY: Duration = Duration::from_secs(12);

struct Stage {
    postgres: Postgres,
    config: RedisConfig,
    confirm_delay: Duration,
}

/// A follower in a process of its own, which takes its memory of recent evictions with it.
struct Process {
    running: Running,
    caches: Vec<CoherentCache<i32, i32>>,
}

impl Process {
    async fn stop(self) {
        self.running.stop().await;
        drop(self.caches);
    }
}

impl Stage {
    fn new(config: impl Into<RedisConfig>, confirm_delay: Duration) -> Self {
        let postgres = Postgres::logical();
        postgres.psql(
            "CREATE TABLE items (id int PRIMARY KEY, version int DEFAULT 0); INSERT INTO items SELECT generate_series(1, 99);
            CREATE TABLE others (id int PRIMARY KEY)",
        );
        Self { postgres, config: config.into(), confirm_delay }
    }

    async fn process(&self) -> Process {
        let (redis, registry) =
            (Redis::connect(self.config.clone()).await.unwrap(), CacheRegistry::new());
        let (mut builder, mut caches) = (Follower::builder(self.postgres.url()), Vec::new());
        for (table, name) in [("items", "item"), ("others", "other")] {
            let cache = CoherentCache::builder(name).backend(&redis).clear_after_restore(true);
            caches.push(cache.registry(&registry).build().await.unwrap());
            builder = builder.rule(Rule::key(table, name, "{id}").unwrap());
        }
        let follower = builder.confirm_delay(self.confirm_delay).build(&redis, &registry).unwrap();
        Process { running: Running::start(follower).following().await, caches }
    }

    /// Until the note in Redis says that no failover can lose a clear any more.
    async fn settle(&self, note: impl Fn(&str) -> Option<String>) {
        let system = self.postgres.psql("SELECT system_identifier FROM pg_control_system()");
        let key = format!("cocache::follower:{system}:cocache");
        let is_settled =
            |note: String| note.contains(r#"recent_clears\":[]"#) && !note.contains("owed");
        eventually("the clears are old enough", async || note(&key).is_some_and(is_settled)).await;
    }

    fn change(&self, id: i32) {
        self.postgres.psql(&format!("UPDATE items SET version = 1 WHERE id = {id}"));
    }
}

fn key(id: i32) -> String {
    format!("cocache:item:{id}")
}

fn get(server: &RedisServer, key: &str) -> Option<String> {
    server.try_query(&["GET", key]).ok().flatten()
}

/// Whether `server` loses its old value of `id` within `limit`.
async fn forgets(server: &RedisServer, id: i32, limit: Duration) -> bool {
    let began = Instant::now();
    while server.query::<bool>(&["EXISTS", &key(id)]) && began.elapsed() < limit {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    !server.query::<bool>(&["EXISTS", &key(id)])
}

/// Says what went wrong.
async fn seeded_run(seed: u64, confirm_delay: Duration) -> Result<(), String> {
    let (mut master, mut spare) = (RedisServer::start(), RedisServer::start());
    let (network, mut dice) = (Proxy::start(&master).await, fastrand::Rng::with_seed(seed));
    let stage = Stage::new(network.url(), confirm_delay);
    let mut process = stage.process().await;
    stage.settle(|key| get(&master, key)).await;
    // A cache takes a server that is younger than its marker for one that was restored.
    eventually("the spare is old enough", async || {
        let marker = get(&master, "cocache::server:{0}:clear:cocache:other:").unwrap_or_default();
        let written =
            marker.split(' ').nth(1).and_then(|millis| millis.parse::<u64>().ok()).unwrap_or(0);
        let [now, uptime] = ["server_time_usec", "uptime_in_seconds"]
            .map(|it| spare.info(it).unwrap().parse::<u64>().unwrap());
        written / 1000 > now / 1_000_000 - uptime + 4
    })
    .await;
    for id in 1..=99 {
        master.run(&["SET", &key(id), "0"]);
    }

    // Each row changes once, so no later change can put a missed one right. The row 99 never does.
    for id in 1..=8 {
        let (fails_over, handover) = (id % 2 == 0, dice.u8(..3));
        if fails_over {
            spare.run(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
            master.run(&["SET", "round", &id.to_string()]);
            eventually("the spare has caught up", async || {
                get(&spare, "round") == Some(id.to_string())
            })
            .await;
            spare.run(&["REPLICAOF", "NO", "ONE"]);
        }
        stage.postgres.psql(match dice.u8(..3) {
            0 => "ALTER TABLE items ADD COLUMN IF NOT EXISTS name text",
            1 => "ALTER TABLE items DROP COLUMN IF EXISTS name",
            _ => "INSERT INTO others VALUES (1); DELETE FROM others",
        });
        stage.change(id);
        if handover > 0 {
            assert!(forgets(&master, id, 5 * DELAY).await);
            until_confirmed(&stage.postgres, confirm_delay).await;
        }
        if handover == 2 {
            process.stop().await;
        } else {
            drop(process);
        }
        process = stage.process().await;
        if fails_over {
            network.retarget(&spare);
            network.cut();
            std::mem::swap(&mut master, &mut spare);
        }
        if !forgets(&master, id, 5 * DELAY).await {
            return Err(format!("seed {seed}: the row {id} is stale"));
        }
        if get(&master, &key(99)).is_none() {
            return Err(format!("seed {seed}: a clear after the row {id}"));
        }
    }

    // A migration that replaces one table costs only that table's cache a clear.
    stage.postgres.psql("DROP TABLE others; CREATE TABLE others (id int PRIMARY KEY)");
    master.run(&["SET", "cocache:other:1", "0"]);
    stage.postgres.psql("INSERT INTO others VALUES (1)");
    stage.change(9);
    eventually("it is evicted", async || get(&master, "cocache:other:1").is_none()).await;
    assert!(forgets(&master, 9, 5 * DELAY).await && get(&master, &key(99)).is_some());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn through_handovers_kills_migrations_and_failovers_nothing_is_missed_or_cleared() {
    let (first, second) = tokio::join!(seeded_run(1, DELAY), seeded_run(2, DELAY));
    first.and(second).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_slot_that_is_confirmed_at_once_fails_that_test() {
    seeded_run(1, Duration::ZERO).await.unwrap_err();
}

/// The note is on another master than the key, so it survives the failover that loses the eviction.
async fn is_right_after_a_handover_and_a_failover_in_a_cluster(confirm_delay: Duration) -> bool {
    let mut cluster = Cluster::start();
    let stage = Stage::new(RedisConfig::cluster(cluster.urls()), confirm_delay);
    let system = stage.postgres.psql("SELECT system_identifier FROM pg_control_system()");
    let of_note = cluster.first_owner(&format!("cocache::follower:{system}:cocache"));
    let shard = (of_note + 1) % 3;
    let ids: Vec<_> = (1..=99).filter(|id| cluster.first_owner(&key(*id)) == shard).collect();
    let replica = cluster.add_replica(shard);
    let (master, replica) = (&cluster.nodes[shard], &cluster.nodes[replica]);
    eventually("the replica is older than any marker", async || {
        replica.info("uptime_in_seconds").unwrap().parse::<u32>().unwrap() > 4
    })
    .await;
    let first = stage.process().await;
    stage.settle(|key| get(&cluster.nodes[of_note], key)).await;
    for id in &ids[..2] {
        master.run(&["SET", &key(*id), "0"]);
    }
    let offset =
        |server: &RedisServer| server.info("master_repl_offset").unwrap().parse::<u64>().unwrap();
    let written = offset(master);
    eventually("the replica has them", async || offset(replica) >= written).await;
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    master.run(&["CLIENT", "KILL", "TYPE", "replica"]);

    stage.change(ids[0]);
    assert!(forgets(master, ids[0], 5 * DELAY).await);
    until_confirmed(&stage.postgres, confirm_delay).await;
    first.stop().await;
    let _second = stage.process().await;
    replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    eventually("it has taken over", async || replica.info("role").unwrap() == "master").await;

    // A later change shows when the follower is at work on the new master.
    replica.run(&["SET", &key(ids[2]), "0"]);
    stage.change(ids[2]);
    assert!(forgets(replica, ids[2], 5 * DELAY).await);
    let is_right =
        forgets(replica, ids[0], if confirm_delay.is_zero() { DELAY / 3 } else { 5 * DELAY }).await;
    assert!(get(replica, &key(ids[1])).is_some(), "a clear");
    is_right
}

#[tokio::test]
async fn in_a_cluster_the_next_follower_repeats_what_a_failover_has_lost() {
    assert!(is_right_after_a_handover_and_a_failover_in_a_cluster(DELAY).await);
}

#[tokio::test]
async fn in_a_cluster_a_slot_that_is_confirmed_at_once_leaves_a_stale_entry() {
    assert!(!is_right_after_a_handover_and_a_failover_in_a_cluster(Duration::ZERO).await);
}

/// A follower without a delay confirms at once, and the test gives it the time to.
async fn until_confirmed(postgres: &Postgres, confirm_delay: Duration) {
    if confirm_delay.is_zero() {
        let position = postgres.psql("SELECT pg_current_wal_lsn()");
        let is_confirmed =
            format!("SELECT confirmed_flush_lsn >= '{position}' FROM pg_replication_slots");
        eventually("the slot moves", async || postgres.psql(&is_confirmed) == "t").await;
    }
}
