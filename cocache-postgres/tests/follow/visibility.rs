//! A commit is streamed before readers see it.

use testbed::eventually;

use crate::fleet::{Fleet, Running, connect};

fn name_standbys(fleet: &Fleet, names: &str) {
    fleet.postgres.psql(&format!(
        "ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf();"
    ));
}

/// Commits wait only once the checkpointer has seen the setting, so this tries until one does.
async fn start_a_waiting_commit(fleet: &Fleet) {
    name_standbys(fleet, "absent");
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    loop {
        let client = connect(&fleet.postgres.url()).await.unwrap();
        let commit = tokio::spawn(async move {
            client.batch_execute("UPDATE products SET price = price + 1 WHERE id = 1").await
        });
        eventually("it waits or has ended", async || {
            commit.is_finished() || fleet.postgres.psql(waiting) == "1"
        })
        .await;
        if !commit.is_finished() {
            return;
        }
    }
}

#[tokio::test]
async fn a_commit_that_waits_for_a_standby_is_evicted_once_it_shows_and_holds_up_no_other() {
    for restarts in [false, true] {
        let fleet = Fleet::start().await;
        let mut follower = fleet.follow().await;
        start_a_waiting_commit(&fleet).await;
        let position = fleet.position();
        fleet
            .run("SET synchronous_commit = local; UPDATE products SET price = 33 WHERE id = 3")
            .await;
        fleet.converge("a later commit, with the old row cached").await;
        eventually("the lag shows", async || follower.status().lag.as_secs() >= 2).await;
        assert!(!fleet.has_confirmed(&position));
        if restarts {
            follower.stop().await;
            follower = fleet.follow().await;
        }

        let (before, clears) =
            (fleet.instances[0].products.get(&1).await.unwrap(), follower.status().clears);
        name_standbys(&fleet, "");
        eventually("the new price shows", async || {
            fleet.instances[0].products.get(&1).await.unwrap() != before
        })
        .await;
        fleet.converge("the standby's answer").await;
        eventually("it is confirmed", async || fleet.has_confirmed(&position)).await;
        assert_eq!(follower.status().clears, clears);
    }
}

#[tokio::test]
async fn the_follower_lets_go_when_it_would_become_a_synchronous_standby() {
    let fleet = Fleet::start().await;
    let follower = fleet.follow().await;
    name_standbys(&fleet, "*");
    eventually("it has left, and says why", async || {
        let cause = follower.status().last_error.map(|error| error.to_string()).unwrap_or_default();
        cause.contains("commits would wait")
            && fleet.postgres.psql("SELECT count(*) FROM pg_stat_replication") == "0"
    })
    .await;
    fleet.converge("the start").await;
    fleet.run("SET synchronous_commit = local; UPDATE products SET price = 11 WHERE id = 1").await;
    name_standbys(&fleet, "");
    fleet.converge("the setting is mended").await;
}

#[tokio::test]
async fn a_transaction_from_before_its_table_was_published_is_waited_for() {
    let fleet = Fleet::start().await;
    fleet.run("CREATE PUBLICATION cocache").await;
    fleet.run("SELECT pg_create_logical_replication_slot('cocache', 'pgoutput')").await;
    let early = connect(&fleet.postgres.url()).await.unwrap();
    early.batch_execute("BEGIN; UPDATE products SET price = 11 WHERE id = 1").await.unwrap();

    let follower = Running::start(fleet.follower(fleet.builder(), &fleet.redis.url()).await);
    eventually("the first clears", async || follower.status().clears == 2).await;
    fleet.converge("the old row is cached again").await;
    assert!(!follower.status().following);
    early.batch_execute("COMMIT").await.unwrap();
    fleet.converge("the commit").await;
}
