use serde_json::json;
use sqlx::AnyPool;
use testbed::{RedisServer, eventually};

use crate::{Database, on_both_databases, process::Shop};

/// The product that only the doomed process writes.
const CONTESTED: i64 = 1;
const PRODUCTS: i64 = 6;

pub async fn stored_price(pool: &AnyPool, id: i64) -> Option<i64> {
    let price = sqlx::query_scalar("SELECT price_cents FROM products WHERE id = $1");
    price.bind(id).fetch_optional(pool).await.unwrap()
}

async fn traffic(shop: &Shop, seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    for _ in 0..150 {
        match dice.i64(1..=PRODUCTS) {
            id if id != CONTESTED && dice.u8(..4) == 0 => shop.set_price(id, dice.i64(..)).await,
            id => drop(shop.price(id).await),
        }
    }
}

on_both_databases!(the_survivors_of_a_kill_between_commit_and_eviction_equal_the_database);
async fn the_survivors_of_a_kill_between_commit_and_eviction_equal_the_database(
    database: &Database,
) {
    let redis = RedisServer::start();
    let start = |delay| Shop::join(&redis, database, delay);
    // The third never gets past its commit.
    let (a, b, doomed) = tokio::join!(start("0"), start("3"), start("600000"));
    let (pool, survivors) = (database.connect().await, [&a, &b]);
    for shop in survivors {
        let is_cached = async || {
            shop.price(CONTESTED).await == Some(3500) && shop.product_stat("local_hits").await != 0
        };
        eventually("the old price is cached", is_cached).await;
    }

    let (path, fields) = (
        format!("/products/{CONTESTED}"),
        json!({ "name": "Kettle", "price_cents": 1, "seller_id": 1 }),
    );
    let kill = doomed
        .kill_after_commit(&path, fields, async || stored_price(&pool, CONTESTED).await == Some(1));
    tokio::join!(kill, traffic(&a, 1), traffic(&a, 2), traffic(&b, 3), traffic(&b, 4));

    for shop in survivors {
        eventually("the survivor caches the contested product again", async || {
            shop.price(CONTESTED).await;
            shop.admin.get(&format!("/caches/product/keys/{CONTESTED}")).await.1["local"]
                .is_object()
        })
        .await;
        for id in 1..=PRODUCTS {
            eventually("the survivor equals the database", async || {
                shop.price(id).await == stored_price(&pool, id).await
            })
            .await;
        }
    }
}
