//! A journal and its counters on a Redis that fails.

use std::{sync::Arc, time::Duration};

use cocache_core::{
    Batch, BoxError, CoherentCache, CounterSource, ErrorKind, JournalBuilder, Loss, Position,
    SharedCounter, Sink, SinkError,
};
use cocache_redis::{Redis, RedisConfig};
use testbed::{Cluster, Proxy, RedisServer, Sentinel, Table, Traffic, eventually};

type Builder = JournalBuilder<u32, i64, i64, SharedCounter<u32>>;

const STREAM: &str = "cocache::journal:{views:0}";

async fn start(
    config: impl Into<RedisConfig>,
    table: &Table,
    configure: impl FnOnce(Builder) -> Builder,
) -> SharedCounter<u32> {
    let redis = Redis::connect(config).await.unwrap();
    let cache = CoherentCache::builder("views").backend(&redis).build().await.unwrap();
    configure(SharedCounter::builder(&cache).accept_loss(Loss::OnRestart))
        .start(&redis, table.clone())
        .await
        .unwrap()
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
    let fields = ["u", "[7,-3]", "v", "4294967295", "k", "7", "n", "-3", "b", "0", "p", ""];
    assert_eq!(entries[0].1, fields);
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
async fn a_redis_that_can_lose_updates_is_refused_with_each_way_out() {
    let server = RedisServer::with_args(&["--maxmemory-policy", "allkeys-lru"]);
    let redis = Redis::connect(server.url()).await.unwrap();
    let cache = CoherentCache::builder("views").backend(&redis).build().await.unwrap();
    let start = async |builder: Builder| builder.start(&redis, Table::default()).await.map(drop);
    let error = start(SharedCounter::builder(&cache)).await.unwrap_err();
    for way_out in [
        "`appendonly yes`",
        "`wait_for_replicas(1)`",
        "`accept_loss(Loss::OnRestart)`",
        "`noeviction`",
        "`accept_loss(Loss::OnEviction)`",
    ] {
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(way_out),
            "{error}"
        );
    }
    let evicting = || SharedCounter::builder(&cache).accept_loss(Loss::OnEviction);
    start(SharedCounter::builder(&cache).wait_for_replicas(1)).await.unwrap_err();
    start(evicting()).await.unwrap_err();
    start(evicting().wait_for_replicas(1)).await.unwrap();
    start(evicting().accept_loss(Loss::OnRestart)).await.unwrap();
}

#[tokio::test]
async fn a_redis_that_was_down_at_the_start_is_checked_before_the_first_update() {
    let mut server = RedisServer::stopped(&[]);
    let redis = Redis::connect_lazy(server.url()).unwrap();
    let cache = CoherentCache::<u32, i64>::builder("views").backend(&redis).build().await.unwrap();
    let views = SharedCounter::builder(&cache).start(&redis, Table::default()).await.unwrap();
    server.restart();
    eventually("it is refused", async || {
        views.add(&1, 1).await.unwrap_err().cause().kind() == ErrorKind::Config
    })
    .await;
}

#[tokio::test]
async fn a_redis_that_does_not_say_who_it_is_is_refused() {
    let server = RedisServer::durable();
    server.run(&["ACL", "SETUSER", "default", "-info"]);
    let redis = Redis::connect(server.url()).await.unwrap();
    let cache = CoherentCache::<u32, i64>::builder("views").backend(&redis).build().await.unwrap();
    let error = SharedCounter::builder(&cache).start(&redis, Table::default()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("`+info`"), "{error}");
}

#[tokio::test]
async fn the_counters_of_an_empty_journal_are_never_another_owners() {
    let (server, mut counters) = (RedisServer::durable(), Vec::new());
    for name in ["views", "likes"] {
        let redis = Redis::connect(server.url()).await.unwrap();
        let cache = CoherentCache::builder(name).backend(&redis).build().await.unwrap();
        let builder = by_hand(SharedCounter::builder(&cache)).name("shared");
        counters.push(builder.start(&redis, Table::default()).await.unwrap());
    }
    add_once(&counters[0], 1, 1000).await;
    flush(&counters[0]).await;
    assert_eq!((counters[1].get(&1).await.unwrap(), counters[0].get(&1).await.unwrap()), (0, 1000));
}

#[tokio::test]
async fn refused_updates_whose_list_a_failover_has_lost_are_dead_letters_in_doubt() {
    let (mut server, table) = (RedisServer::start(), Table::default());
    let views = start(server.url(), &table, by_hand).await;
    table.state().refused_key = Some(7);
    table.state().has_dry_run = true;
    for _ in 0..3 {
        add_once(&views, 7, 1).await;
    }
    server.run(&["SAVE"]);
    flush(&views).await;
    server.restart();
    flush(&views).await;
    let letters = views.dead_letters(None, 9).await.unwrap();
    assert!(
        letters.len() == 3 && letters.iter().all(cocache_core::DeadLetter::is_in_doubt),
        "{letters:?}"
    );
}

#[tokio::test]
async fn a_refused_update_is_not_taken_for_written_when_a_failover_loses_its_dead_letter() {
    let (mut server, table) = (RedisServer::start(), Table::default());
    let views = start(server.url(), &table, by_hand).await;
    table.state().refused_key = Some(7);
    for key in [7, 1] {
        add_once(&views, key, 1).await;
    }
    server.run(&["SAVE"]);
    // One batch skips the first, and the next moves the sink's position on.
    flush(&views).await;
    server.restart();
    eventually("it counts again", async || views.get(&1).await.ok() == Some(1)).await;
    flush(&views).await;
    let letters = views.dead_letters(None, 9).await.unwrap();
    let updates: Vec<_> = letters.iter().map(cocache_core::DeadLetter::update).collect();
    assert_eq!((updates, table.of(1)), (vec![Some(&(7, 1))], 1));
}

#[tokio::test]
async fn two_namespaces_count_into_one_database() {
    let (server, table) = (RedisServer::durable(), Table::default());
    let mut counters = Vec::new();
    for namespace in ["blue", "green"] {
        let redis = Redis::connect(server.url()).await.unwrap().with_namespace(namespace).unwrap();
        let cache = CoherentCache::builder("views").backend(&redis).build().await.unwrap();
        counters.push(
            by_hand(SharedCounter::builder(&cache)).start(&redis, table.clone()).await.unwrap(),
        );
    }
    for views in counters.iter().cycle().take(6) {
        add_once(views, 1, 1).await;
        flush(views).await;
    }
    assert_eq!(table.of(1), 6);
}

#[tokio::test]
async fn a_dead_letter_that_comes_back_after_its_replay_is_in_doubt() {
    let (mut server, table) = (RedisServer::start(), Table::default());
    let views = start(server.url(), &table, by_hand).await;
    table.state().refused_key = Some(7);
    add_once(&views, 7, 1).await;
    flush(&views).await;
    server.run(&["SAVE"]);
    table.state().refused_key = None;
    let letter = views.dead_letters(None, 9).await.unwrap().remove(0);
    assert!(!letter.is_in_doubt() && views.replay(&letter).await.unwrap());
    flush(&views).await;

    server.restart();
    eventually("it is back", async || {
        views.dead_letters(None, 9).await.is_ok_and(|all| all[0].is_in_doubt())
    })
    .await;
    assert_eq!(views.replay(&letter).await.unwrap_err().kind(), ErrorKind::Refused);
    flush(&views).await;
    assert_eq!(table.of(7), 1);
}

/// Empties Redis while a batch is with the sink, and counts on meanwhile.
struct Interrupted {
    table: Table,
    gate: Arc<tokio::sync::Barrier>,
}

impl Sink<u32, i64> for Interrupted {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        self.table.position(stream).await
    }

    async fn write(&self, batch: Batch<u32, i64>) -> Result<(), SinkError> {
        if self.table.of(1) == 0 {
            self.gate.wait().await;
            self.gate.wait().await;
        }
        self.table.write(batch).await
    }
}

impl CounterSource<u32> for Interrupted {
    async fn total(&self, key: &u32, stream: &str) -> Result<(i64, Position), BoxError> {
        self.table.total(key, stream).await
    }
}

#[tokio::test]
async fn after_a_flushall_during_a_flush_the_counter_comes_to_agree_with_the_database() {
    let (server, table) = (RedisServer::durable(), Table::default());
    let (redis, gate) =
        (Redis::connect(server.url()).await.unwrap(), Arc::new(tokio::sync::Barrier::new(2)));
    let cache = CoherentCache::builder("views").backend(&redis).build().await.unwrap();
    let sink = Interrupted { table: table.clone(), gate: gate.clone() };
    let views = by_hand(SharedCounter::builder(&cache)).start(&redis, sink).await.unwrap();
    add_once(&views, 1, 500).await;
    tokio::join!(flush(&views), async {
        gate.wait().await;
        server.run(&["FLUSHALL"]);
        assert_eq!(add_once(&views, 1, 1).await, 1);
        gate.wait().await;
    });
    flush(&views).await;
    assert_eq!((views.get(&1).await.unwrap(), table.of(1)), (501, 501));
}

#[tokio::test]
async fn a_counters_start_reads_only_its_own_entries_of_a_backlog() {
    let (server, table) = (RedisServer::start(), Table::default());
    let idle = |builder| by_hand(builder).batch_size(usize::MAX);
    let views = start(server.url(), &table, idle).await;
    for key in [2, 1, 2] {
        add_once(&views, key, 1).await;
    }
    assert!(
        futures_util::future::join_all((0..3000).map(|_| views.add(&1, 1)))
            .await
            .iter()
            .all(Result::is_ok)
    );
    server.run(&["DEL", &format!("{STREAM}:counter:2")]);

    server.run(&["CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "10000"]);
    assert_eq!((add_once(&views, 2, 1).await, add_once(&views, 3, 1).await), (3, 1));
    let log = format!("{:?}", server.query::<redis::Value>(&["SLOWLOG", "GET", "10000"]));
    assert!(log.contains("XRANGE") && !log.contains("\"1000\""), "a page of the backlog was read");
}

#[tokio::test]
async fn a_batch_is_bounded_in_bytes() {
    let (server, table) = (RedisServer::start(), Table::default());
    let filler = start(server.url(), &table, by_hand).await;
    for key in 0..100 {
        add_once(&filler, key, 1).await;
    }
    drop(filler);
    flush(&start(server.url(), &table, |builder| by_hand(builder).batch_bytes(700)).await).await;
    let sizes = table.state().batch_sizes.clone();
    assert!(
        sizes.iter().sum::<usize>() == 100 && sizes.iter().all(|size| *size <= 11),
        "{sizes:?}"
    );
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
