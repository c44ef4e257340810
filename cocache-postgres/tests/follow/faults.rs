//! The follower, Redis or PostgreSQL goes away, and nothing is missed.

use std::time::Duration;

use testbed::{Postgres, Proxy, Traffic, eventually};

use crate::fleet::{Fleet, Running};

const CHANGE: &str = "UPDATE products SET price = price + 1";

#[tokio::test]
async fn a_follower_that_comes_back_goes_on_where_it_stopped_and_clears_nothing() {
    let mut fleet = Fleet::start().await;
    fleet.race();
    let first = fleet.follow().await;
    fleet.run(CHANGE).await;
    eventually("it is done", async || first.status().commits == 1).await;
    first.stop().await;

    fleet.converge("the first change").await;
    fleet.run(CHANGE).await;
    let second = fleet.follow().await;
    fleet.converge("a change while nobody followed").await;
    eventually("it is done", async || second.status().commits > 0).await;
    assert_eq!((second.status().commits, second.status().clears), (1, 0));
}

#[tokio::test]
async fn a_second_follower_waits_and_takes_over() {
    let mut fleet = Fleet::start().await;
    fleet.race();
    let logs = testbed::Logs::capture();
    let first = fleet.follow().await;
    let second = Running::start(fleet.follower(fleet.builder(), &fleet.redis.url()).await);
    eventually("it stands by", async || logs.count("waits to take over") == 1).await;
    fleet.run(CHANGE).await;
    fleet.converge("a change").await;
    assert_eq!(second.status().rows, 0);
    drop(first);
    fleet.run(CHANGE).await;
    fleet.converge("the first has gone").await;
    second.following().await;
}

#[tokio::test]
async fn nothing_is_confirmed_while_redis_is_away_for_a_minute() {
    let mut fleet = Fleet::start().await;
    fleet.race();
    let network = Proxy::start(&fleet.redis).await;
    let follower =
        Running::start(fleet.follower(fleet.builder(), &network.url()).await).following().await;
    fleet.converge("the start").await;
    let clears = follower.status().clears;
    // The note has to say that the first clears are safe.
    fleet.run(CHANGE).await;
    let first = fleet.position();
    eventually("it is confirmed", async || fleet.has_confirmed(&first)).await;

    network.black_hole(Traffic::All);
    fleet.run(CHANGE).await;
    let position = fleet.position();
    // Longer than the server's patience with a stream, and than the cache's memory of its changes.
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(!fleet.has_confirmed(&position) && !fleet.agrees().await);
    assert!(follower.status().lag.as_secs() > 30 && follower.status().last_error.is_some());

    network.heal();
    fleet.converge("Redis is back").await;
    assert_eq!(follower.status().clears, clears);
    eventually("it is confirmed", async || fleet.has_confirmed(&position)).await;
}

#[tokio::test]
async fn a_follower_that_is_cut_off_from_redis_lets_another_take_over() {
    let fleet = Fleet::start().await;
    let network = Proxy::start(&fleet.redis).await;
    let _first =
        Running::start(fleet.follower(fleet.builder(), &network.url()).await).following().await;
    let _second = Running::start(fleet.follower(fleet.builder(), &fleet.redis.url()).await);
    fleet.converge("the start").await;
    network.black_hole(Traffic::All);
    fleet.run(CHANGE).await;
    fleet.converge("the takeover").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn postgresql_can_restart_even_while_the_follower_is_behind() {
    let mut fleet = Fleet::start().await;
    fleet.race();
    let network = Proxy::start(&fleet.redis).await;
    let _follower =
        Running::start(fleet.follower(fleet.builder(), &network.url()).await).following().await;
    fleet.converge("the start").await;
    // A shutdown waits for every stream to confirm what it was sent, or to end.
    network.black_hole(Traffic::All);
    fleet.run(CHANGE).await;
    fleet.postgres.restart();
    network.heal();
    fleet.converge("the restart").await;
    fleet.run(CHANGE).await;
    fleet.converge("a later change").await;
}

#[tokio::test]
async fn whatever_makes_the_slot_miss_a_change_is_made_up_for() {
    const DROP: &str = "SELECT pg_drop_replication_slot('cocache');";
    const FILL: &str = "INSERT INTO unfollowed VALUES (''); SELECT pg_switch_wal();";
    let mut fleet = Fleet::on(Postgres::with_settings(&[
        "wal_level = logical",
        "max_slot_wal_keep_size = 16MB",
    ]))
    .await;
    fleet.race();
    let mut follower = fleet.follow().await;
    for mishap in [
        format!("{DROP} {CHANGE};"),
        format!(
            "{DROP} {CHANGE}; SELECT pg_create_logical_replication_slot('cocache', 'pgoutput');"
        ),
        format!("{CHANGE}; SELECT pg_replication_slot_advance('cocache', pg_current_wal_lsn());"),
        format!(
            "{CHANGE}; {} CHECKPOINT; SELECT 1 / count(*) FROM pg_replication_slots WHERE wal_status = 'lost';",
            FILL.repeat(4)
        ),
        format!("DROP PUBLICATION cocache; {CHANGE};"),
        format!(
            "DROP PUBLICATION cocache; {CHANGE}; CREATE PUBLICATION cocache FOR TABLE products;"
        ),
        format!(
            "ALTER PUBLICATION cocache DROP TABLE products; {CHANGE}; ALTER PUBLICATION cocache ADD TABLE products;"
        ),
    ] {
        follower.stop().await;
        eventually("the slot is free", async || {
            fleet.postgres.psql("SELECT active FROM pg_replication_slots") == "f"
        })
        .await;
        fleet.converge("the last change").await;
        fleet.postgres.psql(&mishap);
        assert!(!fleet.agrees().await);
        follower = fleet.follow().await;
        fleet.converge(&mishap).await;
        fleet.run(CHANGE).await;
        fleet.converge(&format!("a change that follows {mishap}")).await;
        follower = follower.following().await;
    }
}

#[tokio::test]
async fn a_table_that_a_migration_replaces_is_followed_again() {
    let mut fleet = Fleet::start().await;
    fleet.race();
    let _follower = fleet.follow().await;
    fleet.converge("the start").await;
    fleet
        .run(
            "CREATE TABLE next AS SELECT id, price + 1 AS price, seller_id FROM products;
            ALTER TABLE next REPLICA IDENTITY FULL; DROP TABLE products; ALTER TABLE next RENAME TO products",
        )
        .await;
    fleet.converge("the migration").await;
    fleet.run(CHANGE).await;
    fleet.converge("a change of the new table").await;
}

#[tokio::test]
async fn a_busy_table_that_no_rule_names_does_not_make_the_slot_grow() {
    let fleet = Fleet::start().await;
    let follower = fleet.follow().await;
    fleet
        .run("INSERT INTO unfollowed SELECT repeat('x', 1000) FROM generate_series(1, 20000)")
        .await;
    let retained =
        "CHECKPOINT; SELECT pg_current_wal_lsn() - restart_lsn < 1e6 FROM pg_replication_slots";
    eventually("the slot has let go of those 20 MB", async || {
        fleet.run("INSERT INTO unfollowed VALUES ('')").await;
        fleet.postgres.psql(retained) == "t"
    })
    .await;
    eventually("the status says so", async || {
        (1..1_000_000).contains(&follower.status().retained_wal_bytes)
    })
    .await;
    assert_eq!(follower.status().rows, 0);
}
