//! A page that is made from cached rows, under a commit that changes both.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{CacheRegistry, CoherentCache, Tag, Tags};
use cocache_postgres::{Follower, FollowerBuilder, Rule};
use cocache_redis::Redis;
use testbed::{Postgres, Proxy, RedisServer, eventually};

use crate::fleet::Running;

/// The follower's evictions of rows are held back, so the page is loaded again from old rows each time.
#[tokio::test]
async fn a_page_is_right_in_the_end_whether_it_is_evicted_before_its_rows_or_never() {
    let (postgres, server) = (Postgres::logical(), RedisServer::start());
    postgres.psql(
        "CREATE TABLE products (id int PRIMARY KEY, price int); INSERT INTO products VALUES (1, 0)",
    );
    let (redis, price) = (Redis::connect(server.url()).await.unwrap(), Arc::new(AtomicI32::new(0)));
    let (tags, source) = (Tags::new(&redis).await.unwrap(), Arc::clone(&price));
    let rows = CoherentCache::<i32, i32>::builder("row").backend(&redis);
    let rows = rows
        .source(move |_| std::future::ready(io::Result::Ok(Some(source.load(SeqCst)))))
        .build()
        .await
        .unwrap();
    let pages = CoherentCache::<i32, i32>::builder("page").backend(&redis).tags(&tags);
    let pages = pages.key_tags(|id| [Tag::new("product", id)]).source(move |id| {
        let rows = rows.clone();
        async move { rows.get(&id).await.map(|row| row.as_deref().copied()) }
    });
    let pages = pages.build().await.unwrap();

    let rules = [
        Rule::key("products", "row", "{id}").unwrap(),
        Rule::tag("products", "product", "{id}").unwrap(),
    ];
    let (row_alone, reversed) = (rules[..1].to_vec(), rules.iter().rev().cloned().collect());
    for (round, rules) in [(1, rules.to_vec()), (2, reversed), (3, row_alone)] {
        let (slow, caches) = (Proxy::start(&server).await, CacheRegistry::new());
        let own = CoherentCache::<i32, i32>::builder("row")
            .backend(&Redis::connect(slow.url()).await.unwrap());
        let _own =
            own.store_timeout(Duration::from_secs(30)).registry(&caches).build().await.unwrap();
        let builder =
            rules.into_iter().fold(Follower::builder(postgres.url()), FollowerBuilder::rule);
        let follower =
            Running::start(builder.tags(&tags).build(&redis, &caches).unwrap()).following().await;
        pages.get(&1).await.unwrap();

        slow.delay(Duration::from_millis(500));
        price.store(round, SeqCst);
        postgres.psql("UPDATE products SET price = price + 1");
        eventually("it is done", async || {
            pages.get(&1).await.unwrap();
            follower.status().commits == 1
        })
        .await;
        eventually("the page is right", async || {
            pages.get(&1).await.unwrap() == Some(Arc::new(round))
        })
        .await;
        follower.stop().await;
    }
}

#[tokio::test]
async fn a_commit_gets_a_pass_for_each_cache_that_it_concerns() {
    let (postgres, server) = (Postgres::logical(), RedisServer::start());
    postgres.psql("CREATE TABLE products (id int PRIMARY KEY)");
    let (redis, caches) = (Redis::connect(server.url()).await.unwrap(), CacheRegistry::new());
    let (mut builder, mut levels) = (Follower::builder(postgres.url()), Vec::new());
    for name in ["a", "b", "c", "d", "e", "f"] {
        let cache = CoherentCache::<i32, i32>::builder(name).backend(&redis).registry(&caches);
        levels.push(cache.store_timeout(Duration::from_secs(30)).build().await.unwrap());
        builder = builder.rule(Rule::key("products", name, "{id}").unwrap());
    }
    let follower = Running::start(builder.build(&redis, &caches).unwrap()).following().await;
    postgres.psql("INSERT INTO products VALUES (1)");
    eventually("it is done", async || follower.status().commits == 1).await;
    assert_eq!(follower.status().evictions, 6 * 6);
    follower.stop().await;
}

#[tokio::test]
async fn a_clear_gets_a_pass_for_each_level_that_the_caches_can_have() {
    let (postgres, server) = (Postgres::logical(), RedisServer::start());
    postgres.psql("CREATE TABLE products (id int PRIMARY KEY)");
    let (redis, caches) = (Redis::connect(server.url()).await.unwrap(), CacheRegistry::new());
    let (mut builder, mut levels) = (Follower::builder(postgres.url()), Vec::new());
    for name in ["a", "b", "c", "d", "e", "f"] {
        let below: Option<CoherentCache<i32, i32>> = levels.last().cloned();
        let cache = CoherentCache::builder(name).backend(&redis).registry(&caches);
        let cache = cache.store_timeout(Duration::from_secs(30)).source(move |id| {
            let below = below.clone();
            async move {
                let Some(below) = below else { return Ok(Some(id)) };
                below.get(&id).await.map(|row| row.as_deref().copied())
            }
        });
        levels.push(cache.build().await.unwrap());
        // A closure that fails asks for one clear. A `TRUNCATE` also counts as a rewrite of its table.
        let fails = Rule::keys_with("products", name, ["id"], |_| Err::<[i32; 0], _>("no".into()));
        builder = builder.rule(fails);
    }
    let follower = Running::start(builder.build(&redis, &caches).unwrap()).following().await;
    let passes_of_a_clear = async |id: i32| {
        let before = follower.status();
        postgres.psql(&format!("INSERT INTO products VALUES ({id})"));
        eventually("it is done", async || follower.status().commits > before.commits).await;
        (follower.status().clears - before.clears) / 6
    };
    assert_eq!(passes_of_a_clear(1).await, 4);

    levels[5].get(&1).await.unwrap();
    eventually("five caches have said that they read others", async || {
        let catalog: Vec<String> = server.query(&["ZRANGE", "cocache::catalog", "0", "-1"]);
        catalog.iter().filter(|entry| entry.contains("derived")).count() == 5
    })
    .await;
    assert_eq!(passes_of_a_clear(2).await, 6);
    follower.stop().await;
}
