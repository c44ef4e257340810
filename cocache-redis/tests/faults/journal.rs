//! A journal and its counters on a Redis that fails.

use std::time::Duration;

use cocache_core::{CoherentCache, ErrorKind, JournalBuilder, SharedCounter};
use cocache_redis::{Redis, RedisConfig};
use testbed::{Cluster, Logs, Proxy, RedisServer, Sentinel, Table, Traffic, eventually};

type Builder = JournalBuilder<u32, i64, i64, SharedCounter<u32>>;

const STREAM: &str = "cocache::journal:{views:0}";

async fn start(
    config: impl Into<RedisConfig>,
    table: &Table,
    configure: impl FnOnce(Builder) -> Builder,
) -> SharedCounter<u32> {
    let redis = Redis::connect(config).await.unwrap();
    let cache = CoherentCache::builder("views").backend(&redis).build().await.unwrap();
    configure(SharedCounter::builder(&cache)).start(&redis, table.clone()).await.unwrap()
}

/// With one stream, which only `flush` empties.
fn by_hand(builder: Builder) -> Builder {
    builder.streams(1).flush_interval(Duration::MAX)
}

/// Tries until the increment is accepted, which must not be in doubt meanwhile.
async fn add_once(views: &SharedCounter<u32>, key: u32, amount: i64) -> i64 {
    let mut total = 0;
    eventually("it is accepted", async || {
        let added = views.add(&key, amount).await;
        assert!(
            added.as_ref().err().is_none_or(|error| !error.may_have_been_applied()),
            "{added:?}"
        );
        added.map(|sum| total = sum).is_ok()
    })
    .await;
    total
}

async fn flush(views: &SharedCounter<u32>) {
    eventually("it is flushed", async || views.flush().await.is_ok()).await;
}

#[tokio::test]
async fn an_error_says_whether_the_update_may_have_been_applied_and_none_is_sent_twice() {
    let (mut server, table) = (RedisServer::start(), Table::default());
    let network = Proxy::start(&server).await;
    let views = start(network.url(), &table, by_hand).await;
    views.add(&1, 1).await.unwrap();
    views.add(&1, 1).await.unwrap();

    server.freeze();
    assert!(views.add(&1, 10).await.unwrap_err().may_have_been_applied());
    server.thaw();
    eventually("it has landed, once", async || views.get(&1).await.ok() == Some(12)).await;

    network.black_hole(Traffic::All);
    let (added, ()) = tokio::join!(views.add(&1, 100), async {
        eventually("it is on its way", async || network.swallowed() > 0).await;
        network.heal();
        network.cut();
    });
    flush(&views).await;
    let expected = if added.is_ok() { 112..=112 } else { 12..=12 };
    assert!(expected.contains(&table.of(1)), "{added:?}");

    let direct = start(server.url(), &table, by_hand).await;
    server.stop();
    assert!(!direct.add(&1, 1000).await.unwrap_err().may_have_been_applied());
}

#[tokio::test]
async fn a_full_redis_refuses_updates_and_can_still_be_emptied() {
    let (server, table) = (RedisServer::start(), Table::default());
    let views = start(server.url(), &table, by_hand).await;
    views.add(&1, 1).await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = views.add(&1, 10).await.unwrap_err();
    assert_eq!((error.cause().kind(), error.may_have_been_applied()), (ErrorKind::Refused, false));
    views.flush().await.unwrap();
    assert_eq!(
        (table.of(1), views.get(&1).await.unwrap(), server.query::<u64>(&["XLEN", STREAM])),
        (1, 1, 0)
    );
}

#[tokio::test]
async fn a_server_that_has_lost_the_tail_starts_an_epoch_and_its_counters_anew() {
    let (mut server, table) = (RedisServer::start(), Table::default());
    let views = start(server.url(), &table, by_hand).await;
    views.add(&1, 1).await.unwrap();
    server.run(&["SAVE"]);
    // The old server's clock was far ahead, so the sink passes ids that the next has yet to reach.
    server.run(&["HSET", &format!("{STREAM}:meta"), "id", "8000000000000000"]);
    views.add(&1, 10).await.unwrap();
    views.flush().await.unwrap();

    server.stop();
    server.restart();
    // An append is in doubt if it is written before the client has seen the old connection close.
    eventually("it has reconnected", async || views.get(&1).await.ok() == Some(11)).await;
    assert_eq!(add_once(&views, 1, 100).await, 111);
    flush(&views).await;
    assert_eq!(table.of(1), 111);

    server.run(&["FLUSHALL"]);
    assert_eq!(add_once(&views, 1, 1000).await, 1111);
    flush(&views).await;
    assert_eq!(table.of(1), 1111);
}

#[tokio::test]
async fn a_foreign_entry_is_a_dead_letter_and_the_format_is_the_manuals() {
    let (server, table) = (RedisServer::start(), Table::default());
    let views = start(server.url(), &table, by_hand).await;
    views.add(&7, -3).await.unwrap();
    let entries: Vec<(String, Vec<String>)> = server.query(&["XRANGE", STREAM, "-", "+"]);
    assert_eq!(entries[0].1, ["u", "[7,-3]", "v", "0", "k", "7", "n", "-3"]);
    assert_eq!(server.query::<String>(&["HGET", &format!("{STREAM}:counter:7"), "total"]), "-3");

    let (epoch, id) = entries[0].0.split_once('-').unwrap();
    server.run(&[
        "XADD",
        STREAM,
        &format!("{epoch}-{}", id.parse::<u64>().unwrap() + 2),
        "u",
        "garbage",
    ]);
    views.add(&7, 1).await.unwrap();
    views.flush().await.unwrap();
    let letters = views.dead_letters(None, 9).await.unwrap();
    assert_eq!((table.of(7), letters.len(), letters[0].update()), (-2, 1, None));
}

#[tokio::test]
async fn the_start_warns_of_each_setting_that_can_lose_updates() {
    let (server, logs) =
        (RedisServer::with_args(&["--maxmemory-policy", "allkeys-lru"]), Logs::capture());
    let _views = start(server.url(), &Table::default(), |builder| builder).await;
    eventually("it has warned", async || logs.count("maxmemory-policy allkeys-lru") == 1).await;
    assert_eq!(logs.count("appendonly yes"), 1);
}

#[tokio::test]
async fn an_update_that_has_waited_for_the_replica_survives_a_failover() {
    let (alone, table) = (RedisServer::start(), Table::default());
    let waiting = |builder| by_hand(builder).wait_for_replicas(1);
    let error = start(alone.url(), &table, waiting).await.add(&9, 1).await.unwrap_err();
    assert!(
        error.may_have_been_applied() && error.to_string().contains("wait_for_replicas"),
        "{error}"
    );

    let sentinel = Sentinel::start();
    sentinel.settle();
    let views = start(
        RedisConfig::sentinel(sentinel.urls(), format!("redis://{}", Sentinel::MASTER_NAME)),
        &table,
        waiting,
    )
    .await;
    assert_eq!(views.add(&1, 1).await.unwrap(), 1);
    let old = sentinel.master();
    sentinel.fail_over();
    sentinel.servers[old].freeze();
    let mut total = 0;
    eventually("the new master answers", async || {
        views.get(&1).await.map(|sum| total = sum).is_ok()
    })
    .await;
    flush(&views).await;
    assert_eq!((total, table.of(1)), (1, 1));
}

#[tokio::test]
async fn the_streams_spread_over_a_cluster_and_follow_their_slots() {
    let (cluster, table) = (Cluster::start(), Table::default());
    let views = start(RedisConfig::cluster(cluster.urls()), &table, |builder| builder).await;
    for round in 1..=2 {
        for key in 0..40 {
            assert_eq!(add_once(&views, key, 1).await, round);
        }
        if round == 1 {
            let to = (cluster.first_owner(STREAM) + 1) % 3;
            cluster.begin_move(STREAM, to);
            cluster.finish_move(STREAM, to);
        }
    }
    flush(&views).await;
    assert_eq!(table.state().totals.values().copied().collect::<Vec<_>>(), [2; 40]);
}
