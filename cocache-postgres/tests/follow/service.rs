//! A follower that `Caches` runs, and rules for tenants.

use std::sync::Arc;

use cocache_core::{Caches, CoherentCache};
use cocache_postgres::{Follower, Rule};
use cocache_redis::Redis;
use testbed::{Postgres, RedisServer, eventually};
use tokio::{
    runtime::{Builder, Runtime},
    task::block_in_place,
};

const SCHEMA: &str = r"
    CREATE TABLE plans (org text PRIMARY KEY, seats int);
    INSERT INTO plans VALUES ('acme', 1), ('acme2', 1), ('a*', 1), ('a:b\', 1)";
const TENANTS: [&str; 4] = ["acme", "acme2", "a*", r"a:b\"];

type Pages = CoherentCache<(String, u32), u32>;

async fn start(postgres: &Postgres, redis: &RedisServer) -> (Caches<Redis>, Pages, Follower) {
    postgres.psql(SCHEMA);
    let caches = Caches::connect(&redis.url()).await.unwrap();
    let pages = CoherentCache::builder("page").build_in(&caches).await.unwrap();
    let rule = Rule::tenant("plans", "page", "{org}").unwrap();
    let follower = Follower::builder(postgres.url()).rule(rule).start(&caches).await.unwrap();
    eventually("it follows", async || follower.status().following).await;
    (caches, pages, follower)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_for_tenants_clears_the_tenant_of_the_row_and_no_other() {
    let (postgres, redis) = (Postgres::logical(), RedisServer::start());
    let (caches, pages, follower) = start(&postgres, &redis).await;
    // A new follower begins with a clear, which is over once it has passed a commit.
    postgres.psql("INSERT INTO plans VALUES ('first', 1)");
    eventually("it has begun", async || follower.status().commits > 0).await;
    for changed in TENANTS {
        for tenant in TENANTS {
            pages.set(&(tenant, 1), 5).await.unwrap();
        }
        let commits = follower.status().commits;
        postgres.psql(&format!("UPDATE plans SET seats = 2 WHERE org = '{changed}'"));
        eventually(changed, async || follower.status().commits > commits).await;
        for tenant in TENANTS {
            let expected = (tenant != changed).then(|| Arc::new(5));
            assert_eq!(pages.get(&(tenant, 1)).await.unwrap(), expected, "{changed}, {tenant}");
        }
    }
    caches.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn its_trouble_shows_in_the_health_and_it_ends_with_the_caches() {
    let (mut postgres, redis) = (Postgres::logical(), RedisServer::start());
    let (caches, _pages, follower) = start(&postgres, &redis).await;
    eventually("all is well", async || caches.health().is_healthy()).await;

    postgres.stop();
    let is_named = || caches.health().troubles().iter().any(|it| it.part == "follower cocache");
    eventually("it is in trouble", async || is_named()).await;
    assert!(caches.health().is_ready());

    postgres.restart();
    eventually("it follows again", async || follower.status().following && !is_named()).await;
    caches.close().await.unwrap();
    let streams = || postgres.psql("SELECT count(*) FROM pg_replication_slots WHERE active");
    eventually("it has ended", async || streams() == "0").await;
}

#[tokio::test]
async fn a_mistake_in_a_rule_fails_the_start() {
    let (postgres, caches) =
        (Postgres::logical(), Caches::<Redis>::connect("memory").await.unwrap());
    postgres.psql(SCHEMA);
    let _pages: Pages = CoherentCache::builder("page").build_in(&caches).await.unwrap();
    let rule = Rule::tenant("plans", "page", "{tenant}").unwrap();
    let error = Follower::builder(postgres.url()).rule(rule).start(&caches).await.unwrap_err();
    assert!(error.to_string().contains("\"tenant\""), "{error}");

    let error = Rule::tenant("plans", "page", "{org}:{seats}").unwrap_err();
    assert!(error.to_string().contains("one part of a key"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_ends_with_caches_that_are_only_dropped() {
    let (postgres, redis) = (Postgres::logical(), RedisServer::start());
    drop(start(&postgres, &redis).await);
    let streams = || postgres.psql("SELECT count(*) FROM pg_replication_slots WHERE active");
    eventually("it has ended", async || streams() == "0").await;
}

#[test]
fn it_goes_on_when_the_runtime_that_started_it_ends_or_stands_still() {
    for is_dropped in [true, false] {
        let (postgres, redis) = (Postgres::logical(), RedisServer::start());
        let first = Builder::new_current_thread().enable_all().build().unwrap();
        let (caches, pages, follower) = first.block_on(start(&postgres, &redis));
        let _idle = (!is_dropped).then_some(first);

        Runtime::new().unwrap().block_on(async {
            // A new follower begins with a clear, which is over once it has passed a commit.
            postgres.psql("INSERT INTO plans VALUES ('first', 1)");
            eventually("it has begun", async || follower.status().commits > 0).await;
            let key = (TENANTS[0], 1);
            pages.set(&key, 5).await.unwrap();
            assert_eq!(pages.get(&key).await.unwrap(), Some(Arc::new(5)));

            postgres.psql("UPDATE plans SET seats = 2");
            eventually("it evicts", async || pages.get(&key).await.unwrap().is_none()).await;
            caches.close().await.unwrap();
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_may_block_in_place() {
    let (postgres, redis) = (Postgres::logical(), RedisServer::start());
    postgres.psql("CREATE TABLE t (id int PRIMARY KEY)");
    let caches = Caches::<Redis>::connect(&redis.url()).await.unwrap();
    let _rows = CoherentCache::<i32, u32>::builder("row").build_in(&caches).await.unwrap();
    let rule = Rule::keys_with("t", "row", ["id"], |row| block_in_place(|| row.get::<i32>("id")));
    let follower = Follower::builder(postgres.url()).rule(rule).start(&caches).await.unwrap();
    eventually("it follows", async || follower.status().following).await;
    postgres.psql("INSERT INTO t VALUES (1)");
    eventually("it has evicted a key", async || follower.status().evictions > 0).await;
    caches.close().await.unwrap();
}
