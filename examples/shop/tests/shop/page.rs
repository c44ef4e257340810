//! The product's page, which no writer names.

use reqwest::Method;
use serde_json::json;
use testbed::{RedisServer, eventually};

use crate::{Database, process::Shop};

/// The status, the `ETag` and the text.
async fn page(shop: &Shop, known: &str) -> (u16, String, String) {
    let request = shop.api.request(Method::GET, "/products/1/page");
    let reply =
        request.header("host", "shop.test").header("if-none-match", known).send().await.unwrap();
    let etag = reply.headers().get("etag").map_or("", |it| it.to_str().unwrap()).to_owned();
    (reply.status().as_u16(), etag, reply.text().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_is_shared_and_escaped_and_follows_its_product_and_its_seller() {
    let (redis, database) = (RedisServer::start(), Database::sqlite());
    let (writer, peer) =
        (Shop::join(&redis, &database, "0").await, Shop::join(&redis, &database, "0").await);
    let (_, etag, text) = page(&writer, "").await;
    assert!(text.contains("Price: 35.00") && text.contains("Sold by "), "{text}");
    assert_eq!(page(&peer, &etag).await, (304, etag.clone(), String::new()));
    assert_eq!(
        [peer.stat("page", "source_loads").await, peer.stat("page", "shared_hits").await],
        [0, 1]
    );

    let fields = json!({ "name": "<script>&", "price_cents": 7, "seller_id": 2 });
    assert_eq!(writer.api.call(Method::PUT, "/products/1", Some(fields)).await.0, 200);
    let (status, _, text) = page(&writer, &etag).await;
    assert!(status == 200 && text.contains("<h1>&lt;script&gt;&amp;</h1><p>Price: 0.07"), "{text}");
    eventually("the peer has it too", async || page(&peer, "").await.2 == text).await;

    let rename = sqlx::query("UPDATE sellers SET name = 'A & B' WHERE id = 2");
    rename.execute(&database.connect().await).await.unwrap();
    assert_eq!(writer.admin.status(Method::DELETE, "/caches/seller/keys/2").await, 204);
    eventually("it has the new name", async || page(&peer, "").await.2.contains("A &amp; B")).await;

    assert_eq!(peer.api.status(Method::DELETE, "/products/1").await, 204);
    assert_eq!(page(&peer, "").await.0, 404);
}
