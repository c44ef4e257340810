use reqwest::Method;
use serde_json::json;
use testbed::{RedisServer, eventually};

use crate::{Database, on_both_databases, process::Shop};

on_both_databases!(products_are_read_joined_saved_and_deleted);
async fn products_are_read_joined_saved_and_deleted(database: &Database) {
    let shop = Shop::start(&["--database", &database.url()]).await;
    let kettle = json!({ "id": 1, "name": "Kettle", "price_cents": 3500, "seller_id": 1 });
    assert_eq!(shop.api.get("/products/1").await, (200, kettle.clone()));
    assert_eq!(shop.price(9).await, None);

    let fields = json!({ "name": "'); DROP TABLE products; -- \u{8336}", "price_cents": 1_i64 << 40, "seller_id": 77 });
    let (_, saved) = shop.api.call(Method::PUT, "/products/9", Some(fields.clone())).await;
    assert_eq!((&saved["id"], &saved["name"]), (&json!(9), &fields["name"]));
    assert_eq!(shop.api.get("/products?ids=9,404,1").await, (200, json!([saved, kettle])));
    assert_eq!(shop.api.get("/products?ids=").await, (200, json!([])));
    assert_eq!(shop.api.get("/products?ids=1,x").await.0, 400);
    assert_eq!(shop.api.get("/products/1/detail").await.1["seller"]["name"], "Kitchen Works");
    assert_eq!(shop.api.get("/products/9/detail").await.1["seller"], json!(null));

    assert_eq!(shop.api.status(Method::DELETE, "/products/1").await, 204);
    assert_eq!((shop.price(1).await, shop.api.get("/products/1/detail").await.0), (None, 404));
    assert!(shop.stop().await);
    let again = Shop::start(&["--database", &database.url()]).await;
    assert_eq!(
        (again.price(1).await, again.price(2).await),
        (None, Some(2400)),
        "it seeds only once"
    );
}

on_both_databases!(views_are_summed_and_a_shutdown_writes_the_rest);
async fn views_are_summed_and_a_shutdown_writes_the_rest(database: &Database) {
    let shop = Shop::start(&["--database", &database.url()]).await;
    let view = async |times| {
        for _ in 0..times {
            assert_eq!(shop.api.status(Method::POST, "/products/1/views").await, 202);
        }
    };
    view(3).await;
    eventually("they are written", async || {
        shop.api.get("/products/1/views").await.1["views"] == 3
    })
    .await;
    view(20).await;
    assert!(shop.stop().await);
    let total = sqlx::query_scalar::<_, i64>("SELECT total FROM views");
    assert_eq!(total.fetch_one(&database.connect().await).await.unwrap(), 23);
}

on_both_databases!(an_order_is_paid_once_and_a_failed_payment_leaves_it_pending);
async fn an_order_is_paid_once_and_a_failed_payment_leaves_it_pending(database: &Database) {
    let shop = Shop::start(&["--database", &database.url()]).await;
    let status = async |id| shop.api.get(&format!("/orders/{id}")).await.1["status"].clone();
    let pay = async |id| shop.api.status(Method::POST, &format!("/orders/{id}/pay")).await;
    assert_eq!([status(1).await, status(2).await], ["PENDING"; 2]);

    let mut answers: [u16; 3] = tokio::join!(pay(1), pay(1), pay(1)).into();
    answers.sort_unstable();
    assert_eq!((answers, status(1).await, pay(404).await), ([200, 409, 409], json!("PAID"), 404));

    sqlx::query("INSERT INTO payments VALUES (2)")
        .execute(&database.connect().await)
        .await
        .unwrap();
    assert_eq!((pay(2).await, status(2).await), (500, json!("PENDING")));
}

#[tokio::test]
async fn the_admin_routes_list_inspect_evict_and_clear() {
    let shop = Shop::start(&[]).await;
    let tiers = async |id| {
        let (_, found) = shop.admin.get(&format!("/caches/product/keys/{id}")).await;
        [found["local"].is_object(), found["shared"].is_object()]
    };
    for id in [1, 1, 1, 2] {
        shop.price(id).await;
    }
    assert_eq!(
        [shop.product_stat("local_hits").await, shop.product_stat("source_loads").await],
        [2, 2]
    );
    assert_eq!(shop.admin.status(Method::DELETE, "/caches/product/keys/1").await, 204);
    assert_eq!([tiers(1).await, tiers(2).await], [[false; 2], [true; 2]]);
    assert_eq!(shop.admin.status(Method::DELETE, "/caches/product").await, 204);
    assert_eq!(
        (tiers(2).await, shop.admin.status(Method::DELETE, "/caches/other").await),
        ([false; 2], 404)
    );

    let line = "cocache_local_hits_total{cache=\"product\"} 2";
    eventually("the metrics follow", async || {
        shop.admin.get("/metrics").await.1.as_str().unwrap().contains(line)
    })
    .await;
    assert_eq!(shop.api.get("/caches").await.0, 404, "they are not on the public port");
}

#[tokio::test]
async fn it_starts_and_serves_while_redis_is_down_and_joins_later() {
    let mut redis = RedisServer::stopped(&[]);
    let shop = Shop::start(&["--redis", &redis.url()]).await;
    shop.set_price(1, 7).await;
    assert_eq!((shop.price(1).await, shop.product_stat("degraded").await), (Some(7), json!(true)));

    redis.restart();
    eventually("it joins", async || shop.product_stat("degraded").await == false).await;
    shop.price(2).await;
    assert_eq!(redis.query::<u8>(&["EXISTS", "cocache:product:2"]), 1);
}

#[tokio::test]
async fn a_product_is_refreshed_and_outlasts_its_database_unless_it_was_evicted() {
    let database = crate::Database::sqlite();
    let freshness = ["--ttl-ms", "600", "--refresh-ms", "400", "--grace-ms", "600000"];
    let shop = Shop::start(&[&["--database", &database.url()][..], &freshness].concat()).await;
    let reads_until = async |stat| {
        testbed::eventually(stat, async || {
            assert_eq!((shop.price(1).await, shop.price(2).await), (Some(3500), Some(2400)));
            shop.product_stat(stat).await != 0
        })
        .await;
    };
    reads_until("refreshes").await;
    let pool = database.connect().await;
    sqlx::raw_sql("ALTER TABLE products RENAME TO away").execute(&pool).await.unwrap();
    reads_until("grace_answers").await;

    shop.admin.status(Method::DELETE, "/caches/product/keys/1").await;
    for (id, status) in [(1, 500), (2, 200), (3, 500)] {
        assert_eq!(shop.api.get(&format!("/products/{id}")).await.0, status);
    }
}

#[tokio::test]
async fn the_audit_finds_a_write_that_went_past_the_cache() {
    let database = Database::sqlite();
    let shop = Shop::start(&["--database", &database.url(), "--audit-percent", "100"]).await;
    assert_eq!(shop.price(1).await, Some(3500));
    let write = sqlx::query("UPDATE products SET price_cents = 1 WHERE id = 1");
    write.execute(&database.connect().await).await.unwrap();

    eventually("the entry is evicted", async || shop.price(1).await == Some(1)).await;
    eventually("it is counted", async || shop.product_stat("stale_found").await == 1).await;
    assert_ne!(shop.product_stat("audited").await, 0);
}
