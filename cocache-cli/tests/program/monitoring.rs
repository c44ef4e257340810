//! The dashboard and the alert rules, against what a cache, a journal and a follower really export.

use std::{collections::BTreeSet, io};

use cocache_core::{CacheRegistry, CoherentCache, SharedCounter};
use cocache_postgres::{Follower, Rule};
use cocache_redis::Redis;
use metrics_exporter_prometheus::PrometheusBuilder;
use testbed::{Postgres, RedisServer, Table, eventually};

const DASHBOARD: &str = include_str!("../../../monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../../monitoring/alerts.yml");
const MANUAL: &str = include_str!("../../../docs/operations.md");

fn series_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| {
            word.starts_with("cocache_")
                && !["cocache_", "cocache_core", "cocache_redis"].contains(word)
        })
        .collect()
}

async fn scrape_everything() -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _on_this_thread = metrics::set_default_local_recorder(&recorder);
    let (postgres, server, registry) =
        (Postgres::logical(), RedisServer::durable(), CacheRegistry::new());
    postgres.psql("CREATE TABLE views (id int PRIMARY KEY)");
    let redis = Redis::connect(server.url()).await.unwrap();
    let cache = CoherentCache::<u32, i64>::builder("views").backend(&redis).registry(&registry);
    let cache = cache.source(async |_| io::Result::Ok(Some(0))).build().await.unwrap();
    cache.get(&1).await.unwrap();
    let _counter = SharedCounter::builder(&cache).start(&redis, Table::default()).await.unwrap();

    let follower =
        Follower::builder(postgres.url()).rule(Rule::key("views", "views", "{id}").unwrap());
    let page = || recorder.handle().render();
    let has_all = async || {
        ["follower_following", "journal_length", "degraded"]
            .iter()
            .all(|name| page().contains(name))
    };
    follower
        .build(&redis, &registry)
        .unwrap()
        .run(eventually("all have reported", has_all))
        .await
        .unwrap();
    page()
}

#[tokio::test]
async fn every_series_that_is_named_is_exported_and_follows_the_conventions() {
    let page = scrape_everything().await;
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let exported: BTreeSet<_> = samples.filter_map(|line| Some(line.split_once('{')?.0)).collect();
    for text in [DASHBOARD, ALERTS, MANUAL] {
        let named = series_in(text);
        let absent: Vec<_> = named.difference(&exported).collect();
        assert!(named.len() > 3 && absent.is_empty(), "not exported: {absent:?}");
    }
    serde_json::from_str::<serde_json::Value>(DASHBOARD).unwrap();

    for (name, kind) in
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
    {
        assert!(page.contains(&format!("# HELP {name} ")), "{name} has no description");
        assert_eq!(kind == "counter", name.ends_with("_total"), "{name} is a {kind}");
        let has_odd_unit =
            ["milli", "micro", "nano", "_ms", "_size"].iter().any(|unit| name.contains(unit));
        assert!(!has_odd_unit, "{name} is not in a base unit");
    }
}
