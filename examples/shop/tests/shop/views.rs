//! `--durable-views`.

use reqwest::Method;
use testbed::{RedisServer, eventually};

use crate::{Database, on_both_databases, process::Shop};

async fn count(shop: &Shop, views: usize) {
    for _ in 0..views {
        assert_eq!(shop.api.status(Method::POST, "/products/1/views").await, 202);
    }
}

async fn shown(shop: &Shop) -> Option<i64> {
    shop.api.get("/products/1/views").await.1["views"].as_i64()
}

on_both_databases!(a_view_counts_once_though_its_process_is_killed_before_or_after_the_commit);
async fn a_view_counts_once_though_its_process_is_killed_before_or_after_the_commit(
    database: &Database,
) {
    let (mut redis, url) = (RedisServer::durable(), database.url());
    let redis_url = redis.url();
    let start = async |delay| {
        Shop::start(&[
            "--durable-views",
            "--redis",
            &redis_url,
            "--database",
            &url,
            "--source-delay-ms",
            delay,
        ])
        .await
    };
    let (doomed, pool) = (start("2000").await, database.connect().await);
    let stored = async || {
        let select = sqlx::query_scalar("SELECT total FROM views WHERE product_id = 1");
        select.fetch_optional(&pool).await.unwrap().unwrap_or(0_i64)
    };
    count(&doomed, 3).await;
    eventually("a batch has committed", async || stored().await > 0).await;
    count(&doomed, 2).await;
    drop(doomed);

    let (a, b) = tokio::join!(start("0"), start("0"));
    count(&a, 1).await;
    assert_eq!(shown(&b).await, Some(6));
    eventually("the database has caught up", async || stored().await == 6).await;
    redis.run(&["FLUSHALL"]);
    count(&b, 1).await;
    assert_eq!(shown(&a).await, Some(7));
    assert!(b.stop().await);
    assert_eq!(stored().await, 7);

    redis.stop();
    assert_eq!(a.api.status(Method::POST, "/products/1/views").await, 503);
}
