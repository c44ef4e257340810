//! Every way to change a table, under racing reads.

use std::time::Duration;

use testbed::eventually;

use crate::fleet::{Fleet, Running};

/// The fleet has two rules, so each eviction is made twice.
const PASSES: u64 = 2;

#[tokio::test]
async fn every_change_of_rows_is_evicted_by_its_keys() {
    let mut fleet = Fleet::start().await;
    let follower = fleet.follow().await;
    fleet.race();
    fleet.converge("the start").await;
    let clears = follower.status().clears;
    for change in [
        "INSERT INTO products VALUES (4, 40, 3);",
        "UPDATE products SET price = 11 WHERE id = 1;",
        "UPDATE products SET seller_id = 2 WHERE id = 2;",
        "UPDATE products SET seller_id = NULL WHERE id = 2;",
        "UPDATE products SET id = 5 WHERE id = 1;",
        "DELETE FROM products WHERE id = 4;",
        "DELETE FROM sellers WHERE id = 2;",
        "COPY products FROM STDIN;\n1\t12\t3\n6\t60\t3\n\\.\n",
        "ALTER TABLE products ADD COLUMN name text DEFAULT 'cup'; UPDATE products SET price = price + 1;",
        "BEGIN; SAVEPOINT a; UPDATE products SET price = 0; ROLLBACK TO a; UPDATE products SET price = 7 WHERE id = 6; COMMIT;",
    ] {
        fleet.postgres.psql(change);
        fleet.converge(change).await;
    }
    assert_eq!(follower.status().clears, clears);
}

#[tokio::test]
async fn without_a_follower_the_check_finds_the_stale_entry() {
    let fleet = Fleet::start().await;
    fleet.converge("the start").await;
    fleet.run("UPDATE products SET price = 11 WHERE id = 1").await;
    assert!(!fleet.agrees().await);
}

#[tokio::test]
async fn a_rollback_evicts_nothing() {
    let fleet = Fleet::start().await;
    let follower = fleet.follow().await;
    fleet.run("BEGIN; UPDATE products SET price = 0; ROLLBACK").await;
    fleet.run("UPDATE products SET price = 11 WHERE id = 1").await;
    eventually("the commit after it is done", async || follower.status().commits == 1).await;
    assert_eq!((follower.status().rows, follower.status().evictions), (1, 2 * PASSES));
}

#[tokio::test]
async fn a_truncate_or_a_huge_transaction_clears() {
    let mut fleet = Fleet::start().await;
    let follower = fleet.follow().await;
    fleet.race();
    for (change, clears) in [
        ("TRUNCATE products", 2),
        ("INSERT INTO products SELECT n, n, NULL FROM generate_series(1, 110000) n", 1),
    ] {
        fleet.converge("the start").await;
        let before = follower.status();
        fleet.run(change).await;
        eventually("it is done", async || follower.status().commits > before.commits).await;
        fleet.converge(change).await;
        assert!(follower.status().clears >= before.clears + clears);
        assert_eq!(follower.status().evictions, 0);
    }
}

#[tokio::test]
async fn with_replica_lag_a_commit_is_evicted_again_before_it_is_confirmed() {
    let fleet = Fleet::start().await;
    let builder = fleet.builder().replica_lag(Duration::from_secs(2));
    let follower =
        Running::start(fleet.follower(builder, &fleet.redis.url()).await).following().await;
    fleet.run("UPDATE products SET price = 11 WHERE id = 1").await;
    eventually("the first eviction", async || follower.status().evictions >= 2).await;
    let first = follower.status();
    assert!(first.commits == 0 || first.evictions == 4 * PASSES, "{first:?}");
    eventually("the commit is done", async || follower.status().commits == 1).await;
    assert_eq!(follower.status().evictions, 4 * PASSES);
}

/// Each commit waits longer than all of them take to read, so they have to fit in memory together.
#[tokio::test]
async fn a_long_replica_lag_does_not_hold_up_the_first_evictions() {
    let fleet = Fleet::start().await;
    let builder = cocache_postgres::Follower::builder(fleet.postgres.url())
        .rule(cocache_postgres::Rule::key("sellers", "list", "{id}").unwrap());
    Running::start(fleet.follower(builder.clone(), &fleet.redis.url()).await)
        .following()
        .await
        .stop()
        .await;
    let builder = builder.replica_lag(Duration::from_secs(3600));
    let follower =
        Running::start(fleet.follower(builder, &fleet.redis.url()).await).following().await;
    fleet.run("DO $$ BEGIN FOR n IN 1..20000 LOOP UPDATE sellers SET id = id WHERE id = 3; COMMIT; END LOOP; END $$").await;
    eventually("all have been read", async || follower.status().rows == 20_000).await;
}
