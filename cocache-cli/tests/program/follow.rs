use std::{fs, process::Stdio, time::Duration};

use cocache_core::{CoherentCache, Tag, Tags};
use cocache_redis::Redis;
use testbed::{Port, Postgres, Process, RedisServer, eventually};

use crate::{cocache, run};

const RULES: [&str; 4] = ["--key", "products=product:{id}", "--tag", "products=seller:{seller_id}"];
const PRODUCTS: i32 = 20;

fn database() -> Postgres {
    let postgres = Postgres::logical();
    postgres.psql(&format!(
        "CREATE TABLE products (id int PRIMARY KEY, price int, seller_id int); ALTER TABLE products REPLICA IDENTITY FULL;
        INSERT INTO products SELECT n, 0, 1 FROM generate_series(1, {PRODUCTS}) n"
    ));
    postgres
}

fn prices(postgres: &Postgres) -> Vec<i32> {
    postgres
        .psql("SELECT price FROM products ORDER BY id")
        .lines()
        .map(|price| price.parse().unwrap())
        .collect()
}

/// What the cache shows, loading from `postgres` what it lacks.
async fn cached_prices(cache: &CoherentCache<i32, i32>, postgres: &Postgres) -> Vec<i32> {
    let mut shown = Vec::new();
    for id in 1..=PRODUCTS {
        let load = || async {
            postgres.psql(&format!("SELECT price FROM products WHERE id = {id}")).parse().map(Some)
        };
        shown.push(*cache.get_with(&id, load).await.unwrap().unwrap());
    }
    shown
}

async fn metric(port: &Port, name: &str) -> Option<f64> {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let page = client
        .get(format!("http://127.0.0.1:{}/metrics", port.number()))
        .send()
        .await
        .ok()?
        .text()
        .await
        .ok()?;
    page.lines().find(|line| line.starts_with(name))?.rsplit(' ').next()?.parse().ok()
}

#[tokio::test]
async fn it_follows_by_a_file_and_the_environment_reports_and_stops_on_sigterm() {
    let (postgres, server, dir, port) =
        (database(), RedisServer::start(), tempfile::tempdir().unwrap(), Port::reserve());
    let (rules, log) = (dir.path().join("rules.toml"), dir.path().join("log"));
    let text = "[[key]]\ntable = 'products'\ncache = 'shop:product'\ntemplate = '{id}'\n\n[prefix]\n'shop:product' = 'p/'\n";
    fs::write(&rules, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let mut command = cocache(&["--namespace", "test", "follow", "--tag", RULES[3], "--metrics"]);
    command.arg(format!("127.0.0.1:{}", port.number())).arg("--rules").arg(&rules);
    command
        .env("COCACHE_REDIS", server.url())
        .env("COCACHE_POSTGRES", postgres.url_of("postgres:secret"));
    let mut follower = Process::spawn(command.stderr(fs::File::create(&log).unwrap()), "");
    eventually("it follows", async || {
        metric(&port, "cocache_follower_following").await == Some(1.0)
    })
    .await;

    let redis = Redis::connect(server.url()).await.unwrap().with_namespace("test").unwrap();
    let by_key = CoherentCache::builder("shop:product").key_prefix("p/").backend(&redis);
    let tagged =
        CoherentCache::builder("tagged").backend(&redis).tags(&Tags::new(&redis).await.unwrap());
    for cache in [by_key, tagged.key_tags(|_| [Tag::new("seller", 1)])] {
        let cache = cache.build().await.unwrap();
        cached_prices(&cache, &postgres).await;
        postgres.psql("UPDATE products SET price = price + 1");
        eventually("the cache agrees", async || {
            cached_prices(&cache, &postgres).await == prices(&postgres)
        })
        .await;
    }
    eventually("it reports", async || {
        metric(&port, "cocache_follower_commits_total").await == Some(2.0)
    })
    .await;
    assert!(metric(&port, "cocache_follower_lag_seconds").await.is_some());
    assert!(metric(&port, "cocache_follower_retained_wal_bytes").await.is_some());

    follower.terminate();
    eventually("it has stopped", async || follower.exit_status().is_some()).await;
    let log = fs::read_to_string(log).unwrap();
    assert!(follower.exit_status().unwrap().success(), "{log}");
    assert!(
        log.contains("retained_wal_bytes=")
            && log.contains("lag_seconds=")
            && !log.contains("secret"),
        "{log}"
    );
}

#[tokio::test]
async fn killed_at_any_point_it_misses_nothing() {
    let (postgres, server, mut dice) =
        (database(), RedisServer::start(), fastrand::Rng::with_seed(15));
    let mut command = cocache(&["follow", "--postgres", &postgres.url(), "--redis", &server.url()]);
    command.args(RULES).args(["--confirm-delay", "0s"]).stderr(Stdio::null());
    let cache = CoherentCache::builder("product")
        .backend(&Redis::connect(server.url()).await.unwrap())
        .build()
        .await
        .unwrap();
    // Once the first clear is over, no other may hide a miss.
    server.run(&["SET", "cocache:product:bystander", "0"]);
    let has_bystander = || server.query::<bool>(&["EXISTS", "cocache:product:bystander"]);
    let first = Process::spawn(&mut command, "");
    let system = postgres.psql("SELECT system_identifier FROM pg_control_system()");
    let note =
        || server.query::<Option<String>>(&["GET", &format!("cocache::follower:{system}:cocache")]);
    eventually("it has cleared", async || {
        !has_bystander() && note().is_some_and(|it| !it.contains("owed"))
    })
    .await;
    drop(first);
    server.run(&["SET", "cocache:product:bystander", "0"]);

    // Each product is changed once, so that no later change can put a missed one right. The kills
    // fall ever later: before the stream has begun, before the eviction, and between checkpoints.
    for id in 1..=PRODUCTS {
        cached_prices(&cache, &postgres).await;
        let (follower, life) =
            (Process::spawn(&mut command, ""), dice.u64(..u64::from(id.unsigned_abs()).pow(2) * 8));
        let before_the_change = dice.u64(..=life);
        tokio::time::sleep(Duration::from_millis(before_the_change)).await;
        postgres.psql(&format!("UPDATE products SET price = 1 WHERE id = {id}"));
        tokio::time::sleep(Duration::from_millis((life - before_the_change) / 10)).await;
        drop(follower);
    }
    let _last = Process::spawn(&mut command, "");
    eventually("the cache agrees", async || {
        cached_prices(&cache, &postgres).await == prices(&postgres)
    })
    .await;
    assert!(has_bystander(), "a clear");
}

#[test]
fn it_prints_its_sql_and_removes_what_that_made() {
    let postgres = database();
    postgres.psql(
        r#"ALTER TABLE products REPLICA IDENTITY DEFAULT; CREATE TABLE "a=b" (id int PRIMARY KEY)"#,
    );
    let made = || {
        postgres.psql("SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots")
    };
    let follow = || {
        cocache(&["follow", "--postgres", &postgres.url(), "--slot", "one", "--publication", "all"])
    };
    let (_, json, _) =
        run(follow().args(["--key", r"products=product:\id", "--print-sql", "--json"]));
    assert!(json.starts_with(r#"{"sql":"#), "{json}");
    let (code, sql, _) =
        run(follow().args(RULES).args(["--key", r#""a=b"=other:{id}"#, "--print-sql"]));
    assert_eq!((code, made()), (0, String::new()));
    assert!(
        sql.contains("REPLICA IDENTITY FULL;") && sql.contains(r#"ADD TABLE ONLY public."a=b";"#),
        "{sql}"
    );
    postgres.psql(&sql);
    assert_eq!(made(), "all\none");
    let (code, said, _) = run(follow().arg("--remove"));
    assert_eq!((code, &*said), (0, "the publication all was dropped\nthe slot one was dropped\n"));
    assert_eq!((made(), run(follow().arg("--remove")).0), (String::new(), 2));
}

#[test]
fn a_mistake_is_named_and_no_password_is_shown() {
    let (postgres, redis, dir) = (
        database(),
        RedisServer::with_args(&["--requirepass", "right"]),
        tempfile::tempdir().unwrap(),
    );
    let file = dir.path().join("rules.toml");
    fs::write(&file, "[[key]]\ntabel = 'postgres://ada:secret@db'\n").unwrap();
    let (url, wrong) =
        (postgres.url_of("postgres:secret"), redis.url().replace("://", "://:secret@"));
    for (args, expected) in [
        (&["--redis", &wrong][..], "at least one rule"),
        (&["--redis", &wrong, "--tenant", "products=product:{id}:{price}"], "has to give a tenant"),
        (&["--key", "products:{id}"], "products=product:{id}"),
        (&["--key", "products=product:{id"], "needs a `}`"),
        (&["--key", RULES[1]], "COCACHE_REDIS"),
        (&["--key", RULES[1], &wrong], "unexpected argument 'redis://...'"),
        (&["password=secret"], "unexpected argument 'password=...'"),
        (&["--key", RULES[1], "--prefix", "prodcut=p/"], "which no rule names"),
        (&["--rules", file.to_str().unwrap()], "line 2: unknown field `tabel`"),
        (
            &["--redis", &wrong, "--key", "no\u{1b}[2Jwhere=product:{id}"],
            "there is no table `no [2Jwhere`",
        ),
        (&["--redis", &wrong, "--key", RULES[1]], "access denied"),
    ] {
        let (code, _, error) = run(cocache(&["follow", "--postgres", &url]).args(args));
        assert!(
            code == 2 && error.contains(expected) && !error.contains("secret"),
            "{args:?}: {error}"
        );
    }
    let (_, help, _) = run(cocache(&["follow", "--help"])
        .env("COCACHE_POSTGRES", &url)
        .env("COCACHE_REDIS", &wrong));
    assert!(help.contains("COCACHE_POSTGRES") && !help.contains("secret"), "{help}");
}
