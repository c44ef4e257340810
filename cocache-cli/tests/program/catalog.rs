//! Redis knows the caches: no `--prefix` is needed, and a slip is named.

use std::process::Stdio;

use cocache_core::{CacheKey, CoherentCache, Tag, Tags};
use cocache_redis::Redis;
use testbed::{Postgres, Process, RedisServer, eventually};

use crate::{Operator, products};

async fn start() -> (RedisServer, Redis, Operator) {
    let server = RedisServer::start();
    let (redis, operator) =
        (Redis::connect(server.url()).await.unwrap(), Operator::at(&server.url()));
    (server, redis, operator)
}

async fn cache<K: CacheKey + Clone + Send + Sync + 'static>(
    redis: &Redis,
    name: &str,
) -> CoherentCache<K, u8> {
    let builder = CoherentCache::builder(name).backend(redis);
    builder.store_timeout(std::time::Duration::from_secs(30)).build().await.unwrap()
}

#[tokio::test]
async fn a_cache_is_found_under_every_prefix_that_it_has_announced() {
    let (server, redis, operator) = start().await;
    for prefix in ["old/", "new/"] {
        let cache = products(&redis).key_prefix(prefix).build().await.unwrap();
        cache.set_many([("1", String::new()), ("2", String::new())]).await.unwrap();
    }
    assert_eq!(operator.json(&["keys"], 0)["caches"]["product"], 4);
    assert_eq!(operator.json(&["inspect", "product", "1"], 0)["key"], "new/1");
    assert_eq!(operator.run(&["evict", "product", "1", "3"]).1, "evicted 2 keys (1 existed)\n");
    assert_eq!(
        (server.entries(), &*operator.run(&["clear", "product"]).1),
        (2, "cleared 2 keys\n")
    );
}

async fn until_sellers_are_announced(server: &RedisServer) {
    let score = ["ZSCORE", "cocache::catalog", r#"{"tag_kind":"seller"}"#];
    eventually("the kind is announced", async || server.query::<Option<f64>>(&score).is_some())
        .await;
}

#[tokio::test]
async fn an_unknown_name_is_refused_with_its_likely_meaning_and_evicted_all_the_same() {
    let (server, redis, operator) = start().await;
    assert_eq!(operator.run(&["evict", "anything", "1"]).0, 0, "nothing is known yet");
    let tags = Tags::new(&redis).await.unwrap();
    let tagged =
        products(&redis).tags(&tags).key_tags(|_| [Tag::new("seller", 1)]).build().await.unwrap();
    tagged.get_with("1", async || std::io::Result::Ok(Some(String::new()))).await.unwrap();
    let _staging = cache::<u32>(&redis.with_namespace("staging").unwrap(), "order").await;
    // As format 2 does, it only subscribes.
    let _old = CoherentCache::<u32, u8>::builder("user")
        .backend(&redis)
        .unannounced()
        .build()
        .await
        .unwrap();
    until_sellers_are_announced(&server).await;

    let published = server.calls("publish");
    for (args, meaning) in [
        (&["evict", "prodcut", "1"][..], "no cache `prodcut`; did you mean `product`?"),
        (&["clear", "Product"], "did you mean `product`?"),
        (&["keys", "usr"], "did you mean `user`?"),
        (&["inspect", "order", "1"], "did you mean `--namespace staging`?"),
        (&["watch", "basket"], "Redis knows `product`"),
        (&["evict", "user", "1", "--namespace", "staging"], "without `--namespace`"),
        (&["evict", "--tag", "seler:1"], "did you mean `seller`?"),
    ] {
        let (code, stdout, stderr) = operator.run(args);
        assert!(code == 2 && stdout.is_empty() && stderr.contains(meaning), "{args:?}: {stderr}");
    }
    assert_eq!(server.calls("publish") - published, 4);
    server.run(&["SET", "cocache:stopped:1", "1"]);
    for args in
        [&["evict", "user", "1"][..], &["evict", "stopped", "1"], &["evict", "--tag", "team:1"]]
    {
        assert_eq!(operator.run(args).0, 0, "{args:?}");
    }
}

#[tokio::test]
async fn no_piped_key_is_ignored() {
    let (server, redis, operator) = start().await;
    let (numbers, pairs) =
        (cache::<u32>(&redis, "number").await, cache::<(String, u32)>(&redis, "pair").await);
    let (texts, unit) = (cache::<String>(&redis, "text").await, cache::<()>(&redis, "unit").await);
    for input in ["\"7\"\n'8'", "7,8", "7; 8;\n", "\"7\"\t\"8\"", " 7 | 8", "7 8", "[7, 8]"] {
        numbers.set_many([(7, 0), (8, 0)]).await.unwrap();
        let said =
            operator.run_with_input(&["evict", "number", "--tag", "a:1"], input.as_bytes()).1;
        assert_eq!(
            (&*said, server.entries()),
            ("evicted 2 keys (2 existed) and 1 tag\n", 0),
            "{input}"
        );
    }
    assert_eq!(
        operator.run_with_input(&["evict", "number", "9", "-"], b"7").1,
        "evicted 2 keys (0 existed)\n"
    );
    let (code, _, stderr) = operator.run_with_input(&["evict", "--tag", "a:1"], b"7");
    assert!(code == 2 && stderr.contains("name the cache"), "{stderr}");
    for input in ["a:b|7", "\"a:b\",7", r"a\:b:7"] {
        pairs.set(&("a:b".to_owned(), 7), 0).await.unwrap();
        assert_eq!(
            operator.run_with_input(&["evict", "pair"], input.as_bytes()).1,
            "evicted 1 key (1 existed)\n"
        );
    }

    pairs.set(&("a".to_owned(), 7), 0).await.unwrap();
    assert!(operator.run_with_input(&["evict", "pair"], b"a,7,more").2.contains("but `a:7` is"));
    pairs.clear().await.unwrap();

    // A text can hold a comma, so nothing says that this line is two keys.
    texts.set_many([("a", 0), ("b", 0), ("c,d", 0), ("c", 0)]).await.unwrap();
    let (code, _, stderr) = operator.run_with_input(&["evict", "text"], b"a,b\nc,d\n");
    assert!(code == 2 && stderr.contains("`a,b` is no key, but `a` is"), "{stderr}");
    assert_eq!(server.entries(), 3);

    texts.set_many([("line\nbreak\u{1b}", 0), (" ", 0), ("-", 0)]).await.unwrap();
    unit.set(&(), 0).await.unwrap();
    for name in ["text", "unit"] {
        operator.run_with_input(
            &["evict", name],
            operator.run(&["keys", name, "--quiet"]).1.as_bytes(),
        );
    }
    assert_eq!(server.entries(), 0);
}

#[tokio::test]
async fn a_rule_that_could_evict_nothing_is_refused_and_a_later_prefix_is_followed() {
    let ((server, redis, operator), postgres) = (start().await, Postgres::logical());
    postgres.psql("CREATE TABLE products (id int PRIMARY KEY); INSERT INTO products VALUES (1)");
    let (url, tags) = (postgres.url(), Tags::new(&redis).await.unwrap());
    let tagged = CoherentCache::<u32, u8>::builder("product").backend(&redis).tags(&tags);
    let tagged = tagged.key_tags(|_| [Tag::new("seller", 1)]).build().await.unwrap();
    tagged.get_with(&1, async || std::io::Result::Ok(Some(0))).await.unwrap();
    let _others = (
        cache::<(u32, u32)>(&redis, "pair").await,
        cache::<u32>(&redis.with_namespace("eu").unwrap(), "order").await,
    );
    until_sellers_are_announced(&server).await;

    for (option, rule, meaning) in [
        ("--key", "products=prodcut:{id}", "did you mean `product`?"),
        ("--key", "products=order:{id}", "did you mean `--namespace eu`?"),
        ("--key", "products=product:id", "Write `{id}` for the column"),
        ("--key", "products=product:${id}", "write `{id}`"),
        ("--key", "products=product:product:{id}", "did you mean \"{id}\"?"),
        ("--key", "products=product:cocache:product:{id}", "did you mean \"{id}\"?"),
        ("--key", "products=pair:{id}", "have 2 part(s)"),
        ("--tag", "products=seler:{id}", "did you mean \"seller\"?"),
        ("--tag", "products=seller:{id}:", "did you mean \"{id}\"?"),
        ("--tag", "products=seller:seller:{id}", "did you mean \"{id}\"?"),
    ] {
        let (code, _, stderr) = operator.run(&["follow", "--postgres", &url, option, rule]);
        assert!(code == 2 && stderr.contains(meaning), "{rule}: {stderr}");
    }
    assert_eq!(postgres.psql("TABLE pg_publication"), "");

    let mut follow =
        operator.command(&["follow", "--postgres", &url, "--key", "products=product:{id}"]);
    let _follower = Process::spawn(follow.stderr(Stdio::null()), "");
    eventually("it has cleared", async || !server.query::<bool>(&["EXISTS", "cocache:product:1"]))
        .await;
    let _deployed = products(&redis).key_prefix("v2/").build().await.unwrap();
    for _ in 0..2 {
        for key in ["cocache:product:1", "v2/1"] {
            server.run(&["SET", key, "0"]);
        }
        postgres.psql("UPDATE products SET id = id");
        eventually("both are evicted", async || {
            server.query::<u32>(&["EXISTS", "cocache:product:1", "v2/1"]) == 0
        })
        .await;
    }
}
