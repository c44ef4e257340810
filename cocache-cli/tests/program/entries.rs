//! `inspect`, `evict`, `keys` and `clear`.

use std::{io, process::Command, sync::Arc, time::Duration};

use cocache_api::Token;
use cocache_core::{Backend, CoherentCache, Tag, Tags};
use cocache_redis::{Compressed, Json, RawBytes, Redis, RedisConfig};
use serde_json::json;
use testbed::{Cluster, RedisServer, Sentinel, eventually};

use crate::{Operator, products, run};

const MINUTE: Duration = Duration::from_secs(60);

async fn start() -> (RedisServer, Redis, Operator) {
    let server = RedisServer::start();
    let (redis, operator) =
        (Redis::connect(server.url()).await.unwrap(), Operator::at(&server.url()));
    (server, redis, operator)
}

/// Leaves a copy of each key in both tiers.
async fn load(
    cache: &CoherentCache<String, String>,
    keys: impl IntoIterator<Item = impl ToString>,
) {
    let keys: Vec<_> = keys.into_iter().map(|key| key.to_string()).collect();
    for key in &keys {
        cache.get_with(key, async || io::Result::Ok(Some("old".to_owned()))).await.unwrap();
    }
    // A miss answers before its fill, and the local copy is made after that.
    eventually("the fills have landed", async || cache.stats().local_size == keys.len()).await;
}

async fn forgets(cache: &CoherentCache<String, String>, key: &str) {
    eventually("the copy is gone", async || cache.get(key).await.unwrap().is_none()).await;
}

#[tokio::test]
async fn inspect_tells_each_kind_of_entry() {
    let (server, redis, operator) = start().await;
    let cache = products(&redis).ttl(MINUTE).ttl_amplitude(Duration::ZERO).build().await.unwrap();
    load(&cache, ["-7"]).await;
    cache.get_with("gone", async || io::Result::Ok(None)).await.unwrap();
    eventually("its fill has landed", async || cache.stats().local_size == 2).await;
    let _writers = (cache.begin_write(["busy"]).await, cache.begin_write(["busy"]).await);
    Backend::<String>::store(&redis)
        .lease("cocache:product:loading", Token(9), MINUTE)
        .await
        .unwrap();
    server.run(&["RPUSH", "cocache:product:list", "x"]);

    let value = operator.json(&["inspect", "product", "-7"], 0);
    let ttl = value["ttl_ms"].as_u64().unwrap();
    assert!((1..=60_000).contains(&ttl));
    assert_eq!(
        value,
        json!({
            "key": "cocache:product:-7", "kind": "value", "ttl_ms": ttl, "format": 1, "size_bytes": 5,
            "encoding": "json", "compressed": false, "value": "\"old\"",
        })
    );
    assert_eq!(operator.json(&["inspect", "product", "cocache:product:-7"], 0)["kind"], "value");
    for (key, kind, detail, expected) in [
        ("gone", "missing", "format", json!(1)),
        ("busy", "fence", "writers", json!(2)),
        ("loading", "lease", "token", json!(Token(9).to_string())),
        ("list", "foreign", "redis_type", json!("list")),
    ] {
        let found = operator.json(&["inspect", "product", key], 0);
        assert_eq!((&found["kind"], &found[detail]), (&json!(kind), &expected));
    }
    assert_eq!(operator.json(&["inspect", "product", "absent"], 1)["kind"], "nothing");
    assert!(operator.run(&["inspect", "product", "-7"]).1.contains("value           \"old\"\n"));
    let kinds = &operator.json(&["keys", "product"], 0)["summary"]["kinds"];
    assert_eq!(*kinds, json!({ "value": 1, "missing": 1, "fence": 1, "lease": 1, "foreign": 1 }));
}

#[tokio::test]
async fn inspect_inflates_a_value_and_shows_bytes_in_hexadecimal() {
    let (_server, redis, operator) = start().await;
    let long = "kettle ".repeat(1000);
    let compressing = CoherentCache::<u32, String>::builder("a")
        .backend(&redis.with_codec(Compressed::new(Json)));
    compressing.build().await.unwrap().set(&1, long.clone()).await.unwrap();
    let raw = CoherentCache::<u32, Vec<u8>>::builder("b").backend(&redis.with_codec(RawBytes));
    raw.build().await.unwrap().set(&1, vec![0xff, 0x1b]).await.unwrap();

    let found = operator.json(&["inspect", "a", "1"], 0);
    assert_eq!(
        (&found["compressed"], &found["value"]),
        (&json!(true), &json!(format!("\"{long}\"")))
    );
    assert!(found["size_bytes"].as_u64().unwrap() < 200);
    let found = operator.json(&["inspect", "b", "1"], 0);
    assert_eq!((&found["encoding"], &found["value"]), (&json!("bytes"), &json!("ff1b")));
}

#[tokio::test]
async fn a_tag_is_shown_and_evicted_and_the_entry_then_says_so() {
    let (_server, redis, operator) = start().await;
    let tags = Tags::new(&redis).await.unwrap();
    let cache = products(&redis).tags(&tags).schema_version(3);
    let cache =
        cache.key_tags(|_| [Tag::new("a:b", "c:d"), Tag::new("seller", 1)]).build().await.unwrap();
    load(&cache, ["7"]).await;
    let states = |first| json!([{ "tag": r"a\:b:c:d", "state": first }, { "tag": "seller:1", "state": "current" }]);
    let found = operator.json(&["inspect", "product", "7"], 0);
    assert_eq!(
        (&found["format"], &found["schema_version"], &found["tags"]),
        (&json!(2), &json!(3), &states("current"))
    );

    assert_eq!(operator.run(&["evict", "--tag", r"a\:b:c:d"]).1, "evicted 1 tag\n");
    assert_eq!(operator.json(&["inspect", "product", "7"], 0)["tags"], states("evicted"));
    forgets(&cache, "7").await;
}

#[tokio::test]
async fn an_entry_shows_what_it_was_made_from_and_which_of_that_has_changed() {
    let (_server, redis, operator) = start().await;
    let (tags, rows) = (Tags::new(&redis).await.unwrap(), products(&redis).build().await.unwrap());
    let pages = products(&redis).name("page").build().await.unwrap();
    rows.set_many(["1", "2", "3"].map(|id| (id.to_owned(), id.to_owned()))).await.unwrap();
    let render = async || {
        tags.depend_on([Tag::new("seller", 1)]).await;
        rows.get_many(["1", "2", "3"]).await.map(|_| Some("page".to_owned()))
    };
    pages.get_with("7", render).await.unwrap();
    eventually("it is stored", async || pages.stats().local_size == 1).await;
    let made_from = |states: [&str; 4]| {
        let keys = [
            "cocache::tag:seller:1",
            "cocache:product:1",
            "cocache:product:2",
            "cocache:product:3",
        ];
        json!(
            keys.iter()
                .zip(states)
                .map(|(key, state)| json!({ "key": key, "state": state }))
                .collect::<Vec<_>>()
        )
    };
    let found = operator.json(&["inspect", "page", "7"], 0);
    assert_eq!((&found["format"], &found["made_from"]), (&json!(3), &made_from(["current"; 4])));

    rows.set("2", "new".to_owned()).await.and(rows.evict("3").await).unwrap();
    tags.evict([Tag::new("seller", 1)]).await.unwrap();
    let found = operator.json(&["inspect", "page", "7"], 0);
    assert_eq!(found["made_from"], made_from(["gone", "current", "changed", "gone"]));
    assert!(
        operator
            .run(&["inspect", "page", "7"])
            .1
            .contains("cocache:product:2 (changed, so this entry is a miss)")
    );
}

/// `operator` and `redis` lead to the same deployment.
async fn lists_evicts_and_clears(operator: &Operator, redis: &Redis) {
    let cache = products(redis).build().await.unwrap();
    let neighbour = products(redis).name("products").build().await.unwrap();
    load(&cache, 0..1200).await;
    load(&neighbour, [1]).await;

    assert_eq!(
        operator.json(&["keys"], 0),
        json!({ "caches": { "product": 1200, "products": 1 } })
    );
    let listed = operator.json(&["keys", "product"], 0);
    let summary = &listed["summary"];
    assert_eq!((&summary["keys"], &summary["total_bytes"]), (&json!(1200), &json!(6000)));
    assert_eq!(summary["size_bytes"], json!({ "min": 5, "mean": 5, "max": 5 }));
    assert!(summary["ttl_ms"]["min"].as_u64() > Some(3_000_000));
    let mut keys: Vec<u32> = operator
        .run(&["keys", "product", "-q"])
        .1
        .lines()
        .map(|key| key.parse().unwrap())
        .collect();
    keys.sort_unstable();
    assert_eq!((keys, listed["keys"].as_array().unwrap().len()), ((0..1200).collect(), 1200));

    let whole = operator.json(&["inspect", "product", "3"], 0)["key"].as_str().unwrap().to_owned();
    assert_eq!(operator.json(&["evict", "product", "1", "2", &whole], 0)["keys"], 3);
    for key in ["1", "2", "3"] {
        forgets(&cache, key).await;
    }
    assert_eq!(cache.get("4").await.unwrap(), Some(Arc::new("old".to_owned())));

    assert_eq!(
        operator.run(&["clear", "product"]),
        (0, "cleared 1197 keys\n".to_owned(), String::new())
    );
    forgets(&cache, "4").await;
    assert_eq!(operator.run(&["keys", "product"]).1, "0 keys\n");
    assert_eq!(operator.json(&["keys", "products", "--summary"], 0)["summary"]["keys"], 1);
    assert_eq!(operator.json(&["doctor", "product"], 0)["problems"], 0);
}

#[tokio::test]
async fn every_command_works_in_a_namespace() {
    let (_server, redis, mut operator) = start().await;
    operator.0.extend(["--namespace", "staging"].map(str::to_owned));
    lists_evicts_and_clears(&operator, &redis.with_namespace("staging").unwrap()).await;
}

#[tokio::test]
async fn every_command_works_on_a_cluster_given_any_node() {
    let cluster = Cluster::start();
    let redis = Redis::connect(RedisConfig::cluster(cluster.urls())).await.unwrap();
    lists_evicts_and_clears(&Operator::at(&cluster.urls()[1]), &redis).await;
}

#[tokio::test]
async fn every_command_works_through_sentinels() {
    let (sentinel, master) = (Sentinel::start(), format!("redis://{}", Sentinel::MASTER_NAME));
    let redis = Redis::connect(RedisConfig::sentinel(sentinel.urls(), &master)).await.unwrap();
    let mut operator = Operator::at(&master);
    operator.0.extend(["--sentinel".to_owned(), sentinel.urls().join(",")]);
    lists_evicts_and_clears(&operator, &redis).await;

    let (code, _, stderr) = Operator::at(&sentinel.urls()[0]).run(&["keys", "product"]);
    assert!(code == 2 && stderr.contains("is a sentinel"), "{stderr}");
}

#[tokio::test]
async fn keys_come_from_standard_input_however_the_file_was_saved() {
    let (server, redis, operator) = start().await;
    let cache = products(&redis).build().await.unwrap();
    for input in ["a\nb c\n", "a\nb c", "\u{feff}a\r\n\r\n \r\nb c\r\n", "a\rb c\r", " a \nb c\t\n"]
    {
        load(&cache, ["a", "b c"]).await;
        assert_eq!(
            operator.run_with_input(&["evict", "product"], input.as_bytes()).1,
            "evicted 2 keys (2 existed)\n"
        );
        assert_eq!(server.entries(), 0, "{input:?}");
        forgets(&cache, "a").await;
        forgets(&cache, "b c").await;
    }
    let many = (0..2500).map(|key| format!("{key}\n")).collect::<Vec<_>>().concat();
    assert_eq!(
        operator.run_with_input(&["evict", "product", "-"], many.as_bytes()).1,
        "evicted 2500 keys (0 existed)\n"
    );

    let (code, _, stderr) = operator.run_with_input(&["evict", "product"], b"\xe9a");
    assert!(code == 2 && stderr.contains("UTF-8"), "{stderr}");
    load(&cache, ["a"]).await;
    let utf_16 = operator.run_with_input(&["evict", "product"], b"\xff\xfea\0");
    assert_eq!(utf_16.1, "evicted 1 key (1 existed)\n");
}

#[tokio::test]
async fn an_eviction_that_redis_refuses_is_a_failure() {
    let (server, _redis, operator) = start().await;
    server.run(&["ACL", "SETUSER", "default", "-publish"]);
    for command in
        [&["evict", "product", "1"][..], &["evict", "--tag", "a:1"], &["clear", "product"]]
    {
        let (code, stdout, stderr) = operator.run(command);
        assert!(
            code == 2 && stdout.is_empty() && stderr.contains("publish"),
            "{command:?}: {stderr}"
        );
    }
}

#[tokio::test]
async fn a_clear_keeps_fences_and_journals_and_takes_its_prefix_as_text() {
    let (server, redis, operator) = start().await;
    let cache = products(&redis).build().await.unwrap();
    let _writer = cache.begin_write(["busy"]).await;
    load(&cache, ["1"]).await;
    server.run(&["XADD", "cocache::journal:{views:0}", "*", "u", "1"]);
    assert_eq!(operator.json(&["clear", "*", "--prefix", "*=cocache:*:"], 0)["keys"], 0);

    operator.json(&["clear", "product", "--prefix", "product=cocache:"], 0);
    assert_eq!(operator.json(&["keys", "product"], 0)["summary"]["kinds"], json!({ "fence": 1 }));
    assert_eq!(server.query::<u32>(&["XLEN", "cocache::journal:{views:0}"]), 1);
}

#[tokio::test]
async fn on_a_terminal_a_clear_asks_first_and_shows_its_progress() {
    let (server, _redis, _) = start().await;
    server.run(&["SET", "cocache:product:1", "1"]);
    for (reply, code, left) in [("\n", 1, 1), ("y\n", 0, 0)] {
        let mut clear = Command::new(env!("CARGO_BIN_EXE_cocache"));
        clear.args(["clear", "product", "--redis", &server.url()]).env("TERM", "xterm");
        let (exited, screen) = testbed::on_terminal(clear, reply);
        assert!(screen.contains("starts with cocache:product:? [y/N]"), "{screen}");
        assert_eq!(
            (exited.code(), server.entries(), screen.contains('%')),
            (Some(code), left, code == 0),
            "{screen}"
        );
    }
}

#[tokio::test]
async fn stored_text_cannot_drive_the_terminal() {
    let (server, _redis, operator) = start().await;
    let nasty = "\u{1b}[2J\u{7}\u{7f}\u{9b}\u{202e}\r\n\u{8336}";
    server.run(&["SET", &format!("cocache:product:{nasty}"), nasty]);
    for command in [&["inspect", "product", nasty][..], &["keys", "product"], &["journal", nasty]] {
        for form in [&[][..], &["--json"]] {
            let (_, stdout, stderr) = run(operator.command(command).args(form));
            let said = stdout + &stderr;
            assert!(said.contains('\u{8336}'), "{said}");
            assert!(
                !said.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')),
                "{said:?}"
            );
        }
    }
    assert_eq!(operator.json(&["inspect", "product", nasty], 0)["value"], nasty);
    assert_eq!(operator.run(&["keys", "product", "--quiet"]).1.lines().count(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_clear_that_meets_a_failover_reaches_every_key() {
    let (first, second) = (RedisServer::start(), RedisServer::start());
    for server in [&first, &second] {
        server.run(&[
            "EVAL",
            "for n = 1, 20000 do redis.call('SET', 'cocache:product:' .. n, 1) end",
            "0",
        ]);
    }
    let network = testbed::Proxy::start(&first).await;
    network.delay(Duration::from_millis(20));
    let operator = Operator::at(&network.url());
    let clear = tokio::task::spawn_blocking(move || operator.run(&["clear", "product"]));
    eventually("it is under way", async || first.query::<u32>(&["DBSIZE"]) < 19_000).await;
    network.retarget(&second);
    network.heal();
    network.cut();
    assert_eq!((clear.await.unwrap().0, second.entries()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn clear_under_reaches_one_tenant_whatever_its_name() {
    const TENANTS: [&str; 9] = ["acme", "acme2", "a*", "a", "a:b", "a\\", "", "-x", "[a]"];
    let (_server, redis, operator) = start().await;
    let builder = CoherentCache::<(String, u32), u32>::builder("ticket").backend(&redis);
    let tickets = builder.store_timeout(MINUTE).build().await.unwrap();
    for cleared in TENANTS {
        for tenant in TENANTS {
            tickets.set(&(tenant, 1), 5).await.unwrap();
        }
        assert_eq!(operator.json(&["clear", "ticket", "--under", cleared], 0)["keys"], 1);
        eventually(cleared, async || tickets.get(&(cleared, 1)).await.unwrap().is_none()).await;
        for tenant in TENANTS.into_iter().filter(|tenant| *tenant != cleared) {
            assert!(
                tickets.get(&(tenant, 1)).await.unwrap().is_some(),
                "{cleared} reached {tenant}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_ends_when_its_row_is_evicted_or_cleared() {
    let (_server, redis, operator) = start().await;
    let rows = products(&redis).build().await.unwrap();
    let pages = products(&redis).name("page").build().await.unwrap();
    let render = async || rows.get("1").await.map(|row| Some(format!("{row:?}")));
    let shows = async |text: &str| *pages.get_with("7", render).await.unwrap().unwrap() == text;
    for command in [&["evict", "product", "1"][..], &["clear", "product"]] {
        rows.set("1", "a".to_owned()).await.unwrap();
        let hits = pages.stats().local_hits;
        let is_cached = async || shows(r#"Some("a")"#).await && pages.stats().local_hits > hits;
        eventually("the page is cached", is_cached).await;
        assert_eq!(operator.run(command).0, 0);
        eventually("the page has ended", async || shows("None").await).await;
    }
}
