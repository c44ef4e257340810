//! The checks before the start, and the set-up.

use std::{future::pending, time::Duration};

use cocache_core::{CacheRegistry, CoherentCache, Error, ErrorKind, MemoryBackend};
use cocache_postgres::{Follower, FollowerBuilder, Rule};
use testbed::{Logs, Postgres};

use crate::fleet::{Fleet, Running, rules};

async fn refusal(builder: FollowerBuilder) -> Error {
    let caches = CacheRegistry::new();
    let _cache = CoherentCache::<i32, i32>::builder("row").registry(&caches).build().await.unwrap();
    let follower = builder.build(&MemoryBackend::new(), &caches).unwrap();
    let ended = tokio::time::timeout(Duration::from_secs(60), follower.run(pending())).await;
    ended.unwrap_or_else(|_| panic!("it is not refused: {:?}", follower.status())).unwrap_err()
}

fn following(url: &str, table: &str, template: &str) -> FollowerBuilder {
    Follower::builder(url).rule(Rule::key(table, "row", template).unwrap())
}

fn made(postgres: &Postgres) -> String {
    postgres.psql(
        "SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots",
    )
}

#[tokio::test]
async fn a_rule_that_cannot_work_is_refused_with_its_remedy_and_nothing_is_changed() {
    let postgres = Postgres::logical();
    postgres.psql(
        "CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (id int, x int, PRIMARY KEY (id) INCLUDE (x));
        CREATE TABLE types (a numeric, b char(3), c timestamp, d float8, e int[], f text COLLATE folded, g int GENERATED ALWAYS AS (1) STORED);
        CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE parted (id int) PARTITION BY HASH (id); CREATE VIEW v AS TABLE t; CREATE UNLOGGED TABLE u (id int PRIMARY KEY);
        CREATE TABLE mixed (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE UNLOGGED TABLE part PARTITION OF mixed DEFAULT;",
    );
    for (table, template, expected) in [
        ("nowhere", "{id}", "there is no table `nowhere`"),
        ("t; DROP TABLE t", "{id}", "there is no table"),
        ("a.b.c.d", "{id}", "there is no table"),
        ("t", r#"{"Id"}"#, r#"the column "Id" of public.t does not exist"#),
        ("t", "{x}", "Run: ALTER TABLE public.t REPLICA IDENTITY FULL;"),
        (
            "keyless",
            "",
            "its every UPDATE and DELETE would fail. Run: ALTER TABLE public.keyless REPLICA IDENTITY FULL;",
        ),
        ("deferred", "{id}", "has no replica identity"),
        ("parted", "{id}", "ALTER TABLE public.parted ADD PRIMARY KEY"),
        ("v", "{id}", "Name the tables behind a view"),
        ("u", "{id}", "ALTER TABLE public.u SET LOGGED"),
        ("mixed", "{id}", "ALTER TABLE public.part SET LOGGED"),
        ("types", "{a}", "of the type numeric"),
        ("types", "{b}", "of the type character(3)"),
        ("types", "{c}", "of the type timestamp"),
        ("types", "{d}", "of the type double precision"),
        ("types", "{e}", "of the type integer[]"),
        ("types", "{f}", "of the type text"),
        ("types", "{g}", "is generated"),
    ] {
        let error = refusal(
            following(&postgres.url(), table, template)
                .rule(Rule::key("t", "row", "{id}").unwrap()),
        )
        .await;
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(expected),
            "{table} {template}: {error}"
        );
    }
    assert_eq!(made(&postgres), "");
    postgres.psql("UPDATE keyless SET id = 1; TABLE t");
}

#[tokio::test]
async fn every_fault_of_the_server_and_the_role_is_named_at_once() {
    let postgres = Postgres::with_settings(&["max_replication_slots = 0"]);
    postgres.psql("CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE app LOGIN; ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf();");
    testbed::eventually("the setting is in", async || {
        postgres.psql("SHOW synchronous_standby_names") == "*"
    })
    .await;
    let error = refusal(following(&postgres.url_of("app"), "t", "{id}")).await.to_string();
    for remedy in [
        "ALTER SYSTEM SET wal_level = logical;",
        "ALTER ROLE app REPLICATION;",
        "ALTER SYSTEM SET synchronous_standby_names = 'standby_name'",
        "ALTER TABLE public.t OWNER TO app;",
        "GRANT CREATE ON DATABASE postgres TO app;",
        "ALTER SYSTEM SET max_replication_slots = 4;",
    ] {
        assert!(error.contains(remedy), "{remedy} is not in {error}");
    }
}

#[tokio::test]
async fn a_publication_or_slot_that_would_lose_changes_is_refused() {
    let postgres = Postgres::logical();
    postgres.psql(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION inserts FOR TABLE t WITH (publish = 'insert');
        CREATE PUBLICATION filtered FOR TABLE t WHERE (id > 5); SELECT pg_create_physical_replication_slot('standby');",
    );
    let builder = following(&postgres.url(), "t", "{id}");
    for (builder, expected) in [
        (builder.clone().publication("inserts"), "leaves some changes out"),
        (builder.clone().publication("filtered"), "filters the rows"),
        (builder.clone().slot("standby"), "belongs to another database or plugin"),
    ] {
        let error = refusal(builder).await.to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(builder.slot("standby").remove().await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test]
async fn a_mistake_in_the_builder_is_named() {
    let (caches, backend) = (CacheRegistry::new(), MemoryBackend::new());
    let unclearable =
        CoherentCache::<i32, String>::builder("bare").backend(&backend).key_prefix("");
    let _open = unclearable.registry(&caches).build().await.unwrap();
    let port = testbed::Port::reserve();
    let url = &*format!("postgres://app@127.0.0.1:{}/shop", port.number());
    for (builder, expected) in [
        (Follower::builder(url), "at least one rule"),
        (
            Follower::builder(url).rule(Rule::key("t", "bare", "").unwrap()),
            "`clear` needs a `key_prefix`",
        ),
        (following(url, "t", "").slot("x'; --"), "the `slot` needs"),
        (following(url, "t", ""), r#"the cache "row", which is not in the registry"#),
        (Follower::builder(url).rule(Rule::tag("t", "kind", "").unwrap()), "needs `tags`"),
    ] {
        let error = builder.build(&backend, &caches).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn after_the_administrators_sql_a_role_without_rights_follows_over_tls_and_scram() {
    let (mut fleet, logs) = (Fleet::start().await, Logs::capture());
    let (authority, stranger) = (fleet.postgres.require_tls(), testbed::TlsServer::start());
    fleet.run("CREATE ROLE app LOGIN PASSWORD 'top secret@'; ALTER TABLE products REPLICA IDENTITY DEFAULT").await;
    let url = |password: &str, query: &str| {
        format!("{}?{query}", fleet.postgres.url_of(&format!("app:{password}")))
    };
    let verified = format!("sslmode=verify-full&sslrootcert={}", authority.display());
    let builder = rules(Follower::builder(url("top%20secret%40", &verified)));

    fleet.postgres.psql(&builder.setup_sql().await.unwrap());
    assert_eq!(builder.setup_sql().await.unwrap(), "-- Everything is in place.\n");
    let _follower =
        Running::start(fleet.follower(builder, &fleet.redis.url()).await).following().await;
    fleet.converge("the start").await;
    fleet.run("UPDATE products SET seller_id = 3").await;
    fleet.converge("a change").await;

    let foreign =
        format!("sslmode=verify-ca&sslrootcert={}", stranger.server.dir().join("ca.pem").display());
    for (password, query, expected) in [
        ("wrong%20secret", &*verified, "password authentication failed"),
        ("top%20secret%40", "sslmode=disable", "no encryption"),
        ("top%20secret%40", &foreign, "certificate"),
    ] {
        let error = refusal(following(&url(password, query), "products", "{id}")).await;
        assert!(
            error.to_string().contains(expected) && !format!("{error:?}").contains("secret"),
            "{error}"
        );
    }
    testbed::eventually("it has reported", async || logs.count("retained_wal_bytes") > 0).await;
    assert_eq!(logs.count("secret"), 0);
}

#[tokio::test]
async fn a_new_rule_adds_its_table_and_clears_only_its_own_cache_and_remove_leaves_nothing() {
    let fleet = Fleet::start().await;
    fleet.follow().await.stop().await;
    let builder = fleet.builder().rule(Rule::key("sellers", "list", "{id}").unwrap());
    let follower =
        Running::start(fleet.follower(builder.clone(), &fleet.redis.url()).await).following().await;
    assert_eq!(
        fleet.postgres.psql("SELECT tablename FROM pg_publication_tables ORDER BY 1"),
        "products\nsellers"
    );
    assert_eq!(follower.status().clears, 1);

    assert!(builder.remove().await.unwrap_err().to_string().contains("stop its followers first"));
    follower.stop().await;
    testbed::eventually("it is removed", async || builder.remove().await.is_ok()).await;
    builder.remove().await.unwrap();
    assert_eq!(made(&fleet.postgres), "");
}
