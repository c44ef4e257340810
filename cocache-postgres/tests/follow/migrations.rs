//! One table's trouble stops no other rule, and leaves its own cache right.

use cocache_core::{CacheRegistry, CoherentCache, MemoryBackend};
use cocache_postgres::{Follower, FollowerBuilder, Rule};
use testbed::{Postgres, eventually};

use crate::fleet::{Running, connect};

const SCHEMA: &str = "
    CREATE SCHEMA hidden; CREATE TABLE hidden.t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY);
    CREATE ROLE app LOGIN REPLICATION";

/// A rule for the table in trouble and one for another, each with its cache.
struct Pair {
    follower: Running,
    builder: FollowerBuilder,
    backend: MemoryBackend<String>,
    registry: CacheRegistry,
    caches: [CoherentCache<i32, i32>; 2],
    last_id: i32,
    postgres: Postgres,
}

impl Pair {
    async fn start(role: &str) -> Self {
        let (postgres, backend, registry) =
            (Postgres::logical(), MemoryBackend::new(), CacheRegistry::new());
        postgres.psql(SCHEMA);
        let cache =
            async |name| CoherentCache::builder(name).registry(&registry).build().await.unwrap();
        let caches = [cache("t").await, cache("other").await];
        let builder = Follower::builder(postgres.url_of(role))
            .rule(Rule::key("hidden.t", "t", "{id}").unwrap())
            .rule(Rule::key("other", "other", "{id}").unwrap())
            .confirm_delay(std::time::Duration::ZERO);
        postgres.psql(&builder.setup_sql().await.unwrap());
        let follower =
            Running::start(builder.clone().build(&backend, &registry).unwrap()).following().await;
        caches[1].set(&0, 0).await.unwrap();
        Self { follower, builder, backend, registry, caches, last_id: 0, postgres }
    }

    async fn until_unfollowed(&self, count: u64, after: &str) {
        eventually(after, async || self.follower.status().rules_without_table == count).await;
    }

    /// A row of each table is evicted, and the other's cache is never cleared.
    async fn check(&mut self, table: &str, after: &str) {
        self.last_id += 1;
        for (cache, table) in self.caches.iter().zip([table, "other"]) {
            cache.set(&self.last_id, 0).await.unwrap();
            self.postgres.psql(&format!("INSERT INTO {table} VALUES ({})", self.last_id));
            let is_gone = async || cache.get(&self.last_id).await.unwrap().is_none();
            eventually(&format!("{table} after {after}"), is_gone).await;
        }
        assert!(self.caches[1].get(&0).await.unwrap().is_some(), "a clear after {after}");
    }
}

#[tokio::test]
async fn with_least_rights_a_swapped_table_stops_no_other_even_through_a_restart() {
    let mut pair = Pair::start("app").await;
    pair.check("hidden.t", "the start").await;
    pair.postgres.psql("DROP TABLE hidden.t; CREATE TABLE hidden.t (id int PRIMARY KEY)");
    pair.until_unfollowed(1, "the swap").await;
    pair.check("hidden.t", "the swap").await;
    let error = pair.follower.status().last_error.unwrap().to_string();
    assert!(error.contains("ADD TABLE ONLY hidden.t"), "{error}");

    pair.follower.stop().await;
    let next = pair.builder.clone().build(&pair.backend, &pair.registry).unwrap();
    pair.follower = Running::start(next).following().await;
    pair.check("hidden.t", "a restart").await;

    pair.postgres.psql(&pair.builder.setup_sql().await.unwrap());
    pair.until_unfollowed(0, "the administrator's SQL").await;
    pair.check("hidden.t", "the administrator's SQL").await;
}

#[tokio::test]
async fn a_table_that_cannot_be_published_stops_no_other_and_its_writes_go_on() {
    let mut pair = Pair::start("postgres").await;
    for (migration, table, unfollowed) in [
        ("CREATE TABLE hidden.t (id int)", "hidden.t", 1),
        ("CREATE TABLE hidden.t (id numeric PRIMARY KEY)", "hidden.t", 0),
        (
            "CREATE TABLE hidden.t (id int PRIMARY KEY); CREATE TABLE child () INHERITS (hidden.t)",
            "child",
            1,
        ),
        (
            "CREATE TABLE hidden.t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF hidden.t DEFAULT",
            "part",
            0,
        ),
        ("CREATE UNLOGGED TABLE hidden.t (id int PRIMARY KEY)", "hidden.t", 1),
    ] {
        let clears = pair.follower.status().clears;
        pair.postgres.psql(&format!("BEGIN; DROP TABLE hidden.t CASCADE; {migration}; COMMIT"));
        eventually(migration, async || pair.follower.status().clears > clears).await;
        pair.until_unfollowed(unfollowed, migration).await;
        pair.check(table, migration).await;
        pair.postgres.psql("DELETE FROM hidden.t");
    }
}

#[tokio::test]
async fn a_lock_on_a_new_table_stops_no_other() {
    let mut pair = Pair::start("postgres").await;
    let holder = connect(&pair.postgres.url()).await.unwrap();
    pair.postgres.psql("CREATE SCHEMA next; CREATE TABLE next.t (id int PRIMARY KEY)");
    holder.batch_execute("BEGIN; LOCK next.t IN SHARE UPDATE EXCLUSIVE MODE").await.unwrap();
    pair.postgres.psql(
        "BEGIN; ALTER SCHEMA hidden RENAME TO gone; ALTER SCHEMA next RENAME TO hidden; COMMIT",
    );
    eventually("it has tried", async || {
        pair.follower
            .status()
            .last_error
            .is_some_and(|error| error.to_string().contains("lock timeout"))
    })
    .await;
    pair.check("hidden.t", "a lock").await;
    holder.batch_execute("COMMIT").await.unwrap();
    pair.until_unfollowed(0, "the lock has gone").await;
}

#[tokio::test]
async fn the_slot_moves_while_a_table_is_truncated_again_and_again() {
    let pair = Pair::start("postgres").await;
    let position = pair.postgres.psql("TRUNCATE hidden.t; SELECT pg_current_wal_lsn()");
    let is_confirmed = format!(
        "TRUNCATE hidden.t; SELECT confirmed_flush_lsn >= '{position}' FROM pg_replication_slots"
    );
    testbed::within(std::time::Duration::from_secs(120), "it is confirmed", async || {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        pair.postgres.psql(&is_confirmed) == "t"
    })
    .await;
    assert!(pair.caches[1].get(&0).await.unwrap().is_some(), "the other cache was cleared");
}

#[tokio::test]
async fn a_stored_generated_column_makes_no_update_fail() {
    let mut pair = Pair::start("postgres").await;
    pair.postgres.psql(
        "ALTER TABLE hidden.t REPLICA IDENTITY FULL, ADD twice int GENERATED ALWAYS AS (2 * id) STORED;
        INSERT INTO hidden.t VALUES (-1); UPDATE hidden.t SET id = -2",
    );
    pair.check("hidden.t", "a generated column").await;

    // PostgreSQL 18 brought virtual ones, which no publication can have.
    if pair.postgres.version() >= 18 {
        pair.postgres.psql("CREATE TABLE v (id int, twice int GENERATED ALWAYS AS (2 * id)); ALTER TABLE v REPLICA IDENTITY FULL");
        let builder = pair.builder.rule(Rule::key("v", "t", "{id}").unwrap());
        let error = builder.setup_sql().await.unwrap_err().to_string();
        assert!(error.contains("has the generated column \"twice\""), "{error}");
    }
}

#[tokio::test]
async fn a_function_in_the_users_schemas_is_never_run_in_place_of_the_catalogs() {
    let mut pair = Pair::start("postgres").await;
    pair.postgres.psql(
        "CREATE FUNCTION format(text, name, name) RETURNS text LANGUAGE sql AS 'SELECT (1 / (random() * 0)::int)::text'",
    );
    assert!(pair.builder.setup_sql().await.unwrap().contains("in place"));
    pair.check("hidden.t", "a function").await;
}
