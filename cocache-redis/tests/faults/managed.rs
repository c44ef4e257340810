//! Servers behind a proxy that hides who they are, or what has happened to them.

use std::{future::ready, io, time::Duration};

use cocache_api::{Claim, Stored, Token};
use cocache_core::{Journal, Loss};
use cocache_redis::{Credentials, Redis, RedisConfig};
use testbed::{Behaviour, Cluster, Logs, Managed, RedisServer, Table, eventually};

use crate::{
    fleet::Fleet,
    pair::{KEY, Source, read, until_a_shared_hit, without_heartbeats},
};

#[tokio::test(flavor = "multi_thread")]
async fn an_eviction_that_a_hidden_failover_loses_is_made_again() {
    for behaviour in [Behaviour::HidesFailovers, Behaviour::NoRunId] {
        let (service, source) = (Managed::start(behaviour), Source::default());
        let pair =
            [source.warm_instance(service.url()).await, source.warm_instance(service.url()).await];
        service.await_replica();
        service.set_lag(None);
        source.write();
        pair[0].evict(&7).await.unwrap();
        service.fail_over();

        let has_old_value = || service.servers[1].query::<Option<u64>>(&["GET", KEY]) == Some(0);
        eventually("the old value has gone from Redis", async || !has_old_value()).await;
        for cache in &pair {
            eventually("it has the new value", async || read(cache).await == 1).await;
            until_a_shared_hit(cache, |version| assert_eq!(version, 1)).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn so_is_one_that_was_lost_on_a_hidden_shard_without_the_servers_note() {
    let (service, source) = (Managed::start(Behaviour::HidesShards), Source::default());
    let (cache, ids) = (source.warm_instance(service.url()).await, (0..8).collect::<Vec<_>>());
    cache.get_many(&ids).await.unwrap();
    let [shard, replica, other_shard] = &service.servers[..] else { unreachable!() };
    eventually("all are stored", async || cache.stats().local_size == 8).await;
    assert!(shard.entries() > 0 && other_shard.entries() > 0);
    assert_eq!(other_shard.query::<Vec<String>>(&["KEYS", "*{0}:note:*"]).len(), 1);
    service.await_replica();
    service.set_lag(None);
    source.write();
    cache.evict_many(&ids).await.unwrap();
    let resets = cache.stats().resets;
    let checks = shard.calls("incr");
    eventually("it has checked twice", async || shard.calls("incr") > 2 * checks + 8).await;
    assert_eq!((cache.stats().resets, replica.entries() > 0), (resets, true), "no false alarm");

    service.fail_over();
    eventually("the old values have gone from Redis", async || replica.entries() == 0).await;
    assert!(cache.get_many(&ids).await.unwrap().iter().all(|row| row.as_deref() == Some(&1)));
}

/// The second eviction is sent before the first is acknowledged, and reaches the new master.
#[tokio::test(flavor = "multi_thread")]
async fn so_is_one_that_was_lost_while_another_was_in_flight() {
    let (service, source) = (Managed::start(Behaviour::HidesFailovers), Source::default());
    // No heartbeat raises the note meanwhile.
    let cache = source.warm_instance(without_heartbeats(service.url())).await;
    cache.evict(&6).await.unwrap();
    service.await_replica();
    service.set_lag(None);
    service.fail_over_after("INCR");
    let second = async {
        eventually("the first has arrived", async || service.servers[0].entries() == 0).await;
        cache.evict(&8).await
    };
    let (first, second) = tokio::join!(cache.evict(&7), second);
    first.and(second).unwrap();
    eventually("the old value has gone", async || service.servers[1].entries() == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_heals_after_a_hidden_failover() {
    let service = Managed::start(Behaviour::HidesFailovers);
    let mut fleet = Fleet::of_three(service.url()).await;
    service.await_replica();
    service.set_lag(None);
    fleet.last_writes().await;
    fleet.stop_reading().await;
    service.fail_over();
    eventually("each instance has noticed", async || {
        !service.servers[1].query::<Vec<String>>(&["KEYS", "*:history:*"]).is_empty()
    })
    .await;
    fleet.until_each("each has dropped its copies", |stats| stats.local_size == 0).await;
    fleet.assert_heals([]).await;
}

/// An instance of that format writes the `run_id` into the stream's `server`, and knows no `run`.
fn share_the_epoch_with_format_2(server: &RedisServer) {
    let [meta]: [String; 1] = server.query::<Vec<_>>(&["KEYS", "*:meta"]).try_into().unwrap();
    let name: String = server.query(&["HGET", &meta, "run"]);
    server.run(&["HSET", &meta, "server", name.split('+').next().unwrap()]);
    server.run(&["HDEL", &meta, "run"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_begins_an_epoch_after_a_hidden_failover() {
    for (behaviour, is_shared) in [
        (Behaviour::HidesFailovers, false),
        (Behaviour::HidesFailovers, true),
        (Behaviour::NoRunId, false),
    ] {
        let (service, table) = (Managed::start(behaviour), Table::default());
        let redis = Redis::connect(service.url()).await.unwrap();
        let cache = cocache_core::CoherentCache::<u32, i64>::builder("views").backend(&redis);
        let cache = cache.store_timeout(Duration::from_secs(30)).build().await.unwrap();
        let journal = Journal::merging(&cache, |sum, more| *sum += more).streams(1);
        let journal =
            journal.accept_loss(Loss::OnRestart).start(&redis, table.clone()).await.unwrap();
        let mut in_doubt = 0;
        for round in 0..3 {
            // The subscription and the heartbeat each notice a failover, and replace the connection.
            while let Err(error) = journal.put(&1, 1).await {
                in_doubt += 1;
                assert!(round == 2 && in_doubt < 3, "{error}");
            }
            journal.flush().await.unwrap();
            if round == 0 {
                if is_shared {
                    share_the_epoch_with_format_2(&service.servers[0]);
                }
                service.await_replica();
                service.set_lag(None);
            } else if round == 1 {
                let histories = || {
                    let keys: Vec<String> = service.servers[1].query(&["KEYS", "*:history:*"]);
                    keys.iter()
                        .map(|key| service.servers[1].query(&["GET", key]))
                        .collect::<Vec<u64>>()
                };
                let (before, resets) = (histories(), cache.stats().resets);
                service.fail_over();
                let has_noticed = async || histories() != before && cache.stats().resets > resets;
                eventually("it has noticed", has_noticed).await;
            }
        }
        assert!((3..=3 + in_doubt).contains(&table.of(1)), "{behaviour:?}: {}", table.of(1));
        assert!(table.state().positions.len() >= 2, "{behaviour:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_noticed_without_a_run_id() {
    for is_running in [true, false] {
        let (mut service, source) = (Managed::start(Behaviour::NoRunId), Source::default());
        let writer = source.warm_instance(service.url()).await;
        let running = if is_running { Some(source.instance(service.url()).await) } else { None };
        // An uptime is in whole seconds, so it cannot tell two starts apart that are closer than this.
        let uptime =
            || service.servers[0].info("uptime_in_seconds").unwrap().parse::<u32>().unwrap();
        let then = uptime();
        eventually("the server has run for a while", async || uptime() >= then + 3).await;
        service.servers[0].run(&["SAVE"]);
        source.write();
        writer.evict(&7).await.unwrap();
        writer.close().await.unwrap();
        drop(writer);

        service.servers[0].restart();
        let reader = match running {
            Some(running) => running,
            None => source.instance(service.url()).await,
        };
        until_a_shared_hit(&reader, |version| assert_eq!(version, 1)).await;
    }
}

#[tokio::test]
async fn a_server_without_a_run_id_is_not_blamed_on_a_right() {
    let (service, logs) = (Managed::start(Behaviour::NoRunId), Logs::capture());
    Source::default().warm_instance(service.url()).await;
    assert_eq!((logs.count("no `run_id`"), logs.count("+info")), (1, 0), "{}", logs.text());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_becomes_the_replica_of_an_unreachable_one_is_not_read() {
    let (server, source) = (RedisServer::start(), Source::default());
    let (cache, absent) = (source.warm_instance(server.url()).await, RedisServer::stopped(&[]));
    server.run(&["REPLICAOF", "127.0.0.1", &absent.port().to_string()]);
    source.write();
    eventually("it reads the source", async || read(&cache).await == 1).await;
    assert_eq!(server.query::<u64>(&["GET", KEY]), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_renewed_on_the_connections_that_are_open() {
    let (service, life) = (Managed::start(Behaviour::ExpiringTokens), Duration::from_secs(6));
    let token = service.token(life);
    let login = move || ready(io::Result::Ok(Credentials::new("app", token()).valid_for(life)));
    let config = RedisConfig::new(service.url()).credentials(login);
    let config = config.heartbeat(Duration::from_secs(1), Duration::from_secs(60));
    let cache = Source::default().warm_instance(config).await;

    let token = service.token(life);
    let _never_renewed =
        Redis::connect(service.url().replace("://", &format!("://:{}@", token()))).await;
    eventually("a later token has ended", async || service.expired_connections() > 0).await;
    assert_eq!(service.expired_connections(), 1);
    let stats = cache.stats();
    assert_eq!((stats.local_size, stats.bus_errors, stats.store_errors), (1, 0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_marker_that_travels_with_its_slot_clears_nothing() {
    let (cluster, source) = (Cluster::start(), Source::default());
    let writer = source.warm_instance(RedisConfig::cluster(cluster.urls())).await;
    writer.close().await.unwrap();
    // As the second of two reshardings leaves it: an old marker of one master is in another's place.
    let marker = |node: &RedisServer| node.query::<Vec<String>>(&["KEYS", "*:clear:*"]).remove(0);
    let run_id = cluster.nodes[1].info("run_id").unwrap();
    cluster.nodes[0].run(&["SET", &marker(&cluster.nodes[0]), &format!("{run_id} 1000 0")]);

    let reader = source.instance(RedisConfig::cluster(cluster.urls())).await;
    read(&reader).await;
    assert_eq!((reader.stats().shared_hits, reader.stats().source_loads), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_takes_the_whole_of_a_large_value_only_once() {
    for (rights, gets) in [("+getrange", 1), ("-getrange", 2)] {
        let server = RedisServer::start();
        server.run(&["ACL", "SETUSER", "default", rights]);
        let redis = Redis::connect(crate::pair::without_heartbeats(server.url())).await.unwrap();
        let store = cocache_api::Backend::<String>::store(&redis);
        let (key, value) = (crate::pair::KEY, "x".repeat(100_000));
        store
            .set(
                key,
                cocache_api::CacheValue::new(Some(value.clone()), cocache_api::TtlAt::FOREVER),
            )
            .await
            .unwrap();
        let (before, scripts) =
            (server.calls("get"), || server.calls("eval") + server.calls("evalsha"));
        let earlier_scripts = scripts();
        assert_eq!(store.get(key).await.unwrap().unwrap().value(), Some(&value));
        assert!(scripts() >= earlier_scripts + 2, "a key that has changed is read by script");
        assert_eq!(server.calls("get") - before, gets, "{rights}");

        let claim = store.lease(key, Token(1), Duration::from_secs(60)).await.unwrap();
        assert!(matches!(claim, Claim::Filled(entry) if entry.value() == Some(&value)));
        assert_eq!(server.calls("get") - before, 2 * gets, "a lease, with {rights}");

        let stored = store.records().unwrap().get_records(&[key.into()], None).await.pop();
        assert!(matches!(stored, Some(Ok(Stored::Plain(entry))) if entry.value() == Some(&value)));
        assert_eq!(server.calls("get") - before, 3 * gets, "a reader of records, with {rights}");
    }
}
