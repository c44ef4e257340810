//! `PUT /products`.

use reqwest::Method;
use serde_json::{Value, json};
use testbed::{RedisServer, eventually};

use crate::{Database, catalog::cached, fleet::stored_price, on_both_databases, process::Shop};

fn priced(prices: &[(i64, i64)]) -> Value {
    let product = |(id, price): &(i64, i64)| json!({ "id": id, "name": "Cup", "price_cents": price, "seller_id": 7 });
    prices.iter().map(product).collect()
}

async fn put(shop: &Shop, prices: &[(i64, i64)]) -> (u16, Value) {
    shop.api.call(Method::PUT, "/products", Some(priced(prices))).await
}

async fn prices(shop: &Shop) -> [Option<i64>; 2] {
    [shop.price(1).await, shop.price(4).await]
}

on_both_databases!(a_negative_price_rolls_all_back_and_no_instance_ever_shows_them);
async fn a_negative_price_rolls_all_back_and_no_instance_ever_shows_them(database: &Database) {
    let redis = RedisServer::start();
    let (writer, peer) =
        tokio::join!(Shop::join(&redis, database, "30"), Shop::join(&redis, database, "0"));
    let watch = async |shop| loop {
        assert_eq!(prices(shop).await, [Some(3500), None]);
    };
    let (status, body) = tokio::select! {
        answer = put(&writer, &[(1, 10), (4, 40), (5, -1)]) => answer,
        _ = async { tokio::join!(watch(&writer), watch(&peer)) } => unreachable!(),
    };
    assert_eq!(
        (status, &body["error"]),
        (422, &json!("product 5 has a negative price, so none was saved"))
    );
    assert_eq!((prices(&peer).await, cached(&peer, 7).await), ([Some(3500), None], vec![]));

    let all = [(4, 39), (1, 10), (4, 40)];
    assert_eq!(put(&writer, &all).await, (200, priced(&all)));
    assert_eq!(prices(&writer).await, [Some(10), Some(40)]);
    eventually("the peer shows them", async || {
        (prices(&peer).await, cached(&peer, 7).await) == ([Some(10), Some(40)], vec![1, 4])
    })
    .await;
}

on_both_databases!(a_writer_killed_after_its_commit_leaves_nothing_stale);
async fn a_writer_killed_after_its_commit_leaves_nothing_stale(database: &Database) {
    let redis = RedisServer::start();
    let (doomed, peer) =
        tokio::join!(Shop::join(&redis, database, "2000"), Shop::join(&redis, database, "0"));
    let pool = database.connect().await;
    assert_eq!(cached(&peer, 7).await, [0; 0]);
    let has_committed = async || {
        // These reads would cache the old rows if they could.
        prices(&peer).await;
        peer.api.get("/sellers/7/products").await;
        stored_price(&pool, 1).await == Some(10)
    };
    doomed.kill_after_commit("/products", priced(&[(1, 10), (4, 40)]), has_committed).await;
    assert_eq!((prices(&peer).await, cached(&peer, 7).await), ([Some(10), Some(40)], vec![1, 4]));
}

#[tokio::test]
async fn a_bad_list_is_refused_whole() {
    let shop = Shop::start(&[]).await;
    let with_nul =
        json!([priced(&[(1, 1)])[0], { "id": 2, "name": "\0", "price_cents": 1, "seller_id": 1 }]);
    for (body, status) in [
        (with_nul, 400),
        (priced(&[(1, 1); 1001]), 400),
        (json!([{ "id": 1 }]), 422),
        (json!([]), 200),
    ] {
        assert_eq!(shop.api.call(Method::PUT, "/products", Some(body)).await.0, status);
        assert_eq!(shop.price(1).await, Some(3500));
    }
}
