//! `begin_write` around real transactions, with a peer that reads at every step.

use cocache_core::{CoherentCache, WriteOutcome};
use cocache_redis::Redis;
use sqlx::{AnyPool, query, query_scalar, raw_sql};
use testbed::{RedisServer, eventually};

use crate::{Database, on_both_databases};

const PAY: &str = "UPDATE orders SET status = 'PAID' WHERE id = 1 AND status = 'PENDING'";

type Statuses = CoherentCache<i64, String>;

async fn status(cache: &Statuses) -> String {
    String::clone(&cache.get(&1).await.unwrap().unwrap())
}

async fn instance(redis: &RedisServer, pool: &AnyPool) -> Statuses {
    let (redis, pool) = (Redis::connect(redis.url()).await.unwrap(), pool.clone());
    let source = move |id| {
        let pool = pool.clone();
        async move {
            query_scalar("SELECT status FROM orders WHERE id = $1")
                .bind(id)
                .fetch_optional(&pool)
                .await
        }
    };
    Statuses::builder("status").backend(&redis).source(source).build().await.unwrap()
}

on_both_databases!(a_rollback_never_shows_and_a_commit_always_does);
async fn a_rollback_never_shows_and_a_commit_always_does(database: &Database) {
    let (redis, pool) = (RedisServer::start(), database.connect().await);
    raw_sql(
        "CREATE TABLE orders (id BIGINT, status TEXT); INSERT INTO orders VALUES (1, 'PENDING')",
    )
    .execute(&pool)
    .await
    .unwrap();
    let (writer, peer) = (instance(&redis, &pool).await, instance(&redis, &pool).await);

    for (commits, expected) in [(false, "PENDING"), (true, "PAID")] {
        assert_eq!([status(&writer).await, status(&peer).await], ["PENDING"; 2]);
        let write = writer.begin_write([&1]).await;
        let mut transaction = pool.begin().await.unwrap();
        assert_eq!(query(PAY).execute(&mut *transaction).await.unwrap().rows_affected(), 1);
        assert_eq!([status(&writer).await, status(&peer).await], ["PENDING"; 2]);

        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        assert_eq!(status(&writer).await, expected, "nothing was cached behind the fence");
        assert_eq!(write.finish().await, WriteOutcome::Applied);
        eventually("the peer agrees", async || status(&peer).await == expected).await;
    }
    assert_eq!(query(PAY).execute(&pool).await.unwrap().rows_affected(), 0);
}
