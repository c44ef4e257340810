use reqwest::Method;
use serde_json::{Value, json};
use sqlx::AnyPool;
use testbed::{RedisServer, eventually};

use crate::{Database, on_both_databases, process::Shop};

fn sold_by(seller: i64) -> Option<Value> {
    json!({ "name": "Cup", "price_cents": 1, "seller_id": seller }).into()
}

async fn listed(shop: &Shop, seller: i64) -> Vec<i64> {
    let (status, products) = shop.api.get(&format!("/sellers/{seller}/products")).await;
    assert_eq!(status, 200);
    products.as_array().unwrap().iter().map(|product| product["id"].as_i64().unwrap()).collect()
}

async fn stored(pool: &AnyPool, seller: i64) -> Vec<i64> {
    let ids = sqlx::query_scalar("SELECT id FROM products WHERE seller_id = $1 ORDER BY id");
    ids.bind(seller).fetch_all(pool).await.unwrap()
}

/// Reads the list until it is a local hit, and returns it.
pub async fn cached(shop: &Shop, seller: i64) -> Vec<i64> {
    eventually("the list is cached", async || {
        let hits = shop.stat("catalog", "local_hits").await;
        listed(shop, seller).await;
        shop.stat("catalog", "local_hits").await != hits
    })
    .await;
    listed(shop, seller).await
}

#[tokio::test]
async fn a_list_follows_inserts_moves_changes_and_deletes() {
    let shop = Shop::start(&[]).await;
    let lists = async || [cached(&shop, 1).await, cached(&shop, 2).await, cached(&shop, 9).await];
    assert_eq!(lists().await, [vec![1, 2], vec![3], vec![]]);
    shop.api.call(Method::PUT, "/products/4", sold_by(9)).await;
    assert_eq!(lists().await, [vec![1, 2], vec![3], vec![4]]);
    shop.api.call(Method::PUT, "/products/1", sold_by(2)).await;
    assert_eq!(lists().await, [vec![2], vec![1, 3], vec![4]]);
    shop.api.call(Method::DELETE, "/products/3", None).await;
    assert_eq!(lists().await, [vec![2], vec![1], vec![4]]);
    shop.set_price(1, 99).await;
    assert_eq!(shop.api.get("/sellers/2/products").await.1[0]["price_cents"], 99);
}

on_both_databases!(every_list_is_right_after_racing_moves_and_a_writer_killed_after_its_commit);
async fn every_list_is_right_after_racing_moves_and_a_writer_killed_after_its_commit(
    database: &Database,
) {
    let redis = RedisServer::start();
    let start = |delay| Shop::join(&redis, database, delay);
    // The third never gets past its commit.
    let (a, b, doomed) = tokio::join!(start("0"), start("3"), start("600000"));
    let pool = database.connect().await;
    for shop in [&a, &b] {
        assert_eq!([cached(shop, 1).await, cached(shop, 7).await], [vec![1, 2], vec![]]);
    }

    let moved = sold_by(7).unwrap();
    let kill =
        doomed.kill_after_commit("/products/1", moved, async || stored(&pool, 7).await == [1]);
    let traffic = async |shop: &Shop, seed| {
        let mut dice = fastrand::Rng::with_seed(seed);
        for _ in 0..100 {
            if dice.u8(..5) == 0 {
                let path = format!("/products/{}", dice.u8(3..6));
                assert_eq!(shop.api.call(Method::PUT, &path, sold_by(dice.i64(2..5))).await.0, 200);
            }
            listed(shop, dice.i64(1..8)).await;
        }
    };
    tokio::join!(kill, traffic(&a, 1), traffic(&a, 2), traffic(&b, 3), traffic(&b, 4));

    for (shop, seller) in
        [&a, &b].into_iter().flat_map(|shop| (1..8).map(move |seller| (shop, seller)))
    {
        eventually("the list equals the table", async || {
            cached(shop, seller).await == stored(&pool, seller).await
        })
        .await;
    }
}
