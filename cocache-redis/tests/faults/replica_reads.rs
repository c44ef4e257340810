//! A proxy that sends plain reads to a replica.

use std::{convert::Infallible, sync::Arc, time::Duration};

use cocache_core::{CacheBuilder, CoherentCache, Journal, Loss, NoOpBus, fresh};
use cocache_redis::Redis;
use testbed::{Behaviour, Managed, RedisServer, Table, eventually};

use crate::pair::{Cache, KEY, Source, builder, read, until_a_shared_hit, without_heartbeats};

/// The replica has never lagged, and no event or heartbeat tells of the change that it then misses.
#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_the_master_knows_of_is_never_read() {
    for version in [None, Some(1)] {
        let service = Managed::start(Behaviour::ReadsFromReplica);
        service.set_lag(Some(Duration::ZERO));
        let builder = async || {
            let builder = builder(without_heartbeats(service.url())).await;
            version.into_iter().fold(builder, CacheBuilder::schema_version)
        };
        let silent = builder().await.bus(Arc::new(NoOpBus)).build().await.unwrap();
        silent.set_many([(7, 0), (8, 0)]).await.unwrap();
        let rows = builder().await.build().await.unwrap();
        service.await_replica();
        service.set_lag(None);
        silent.set_many([(7, 1), (8, 1)]).await.unwrap();

        let pages = CoherentCache::<u64, u64>::builder("page").build().await.unwrap();
        let page = pages.get_with(&1, async || Ok::<_, Infallible>(Some(read(&rows).await)));
        assert_eq!(page.await.unwrap().as_deref(), Some(&1), "a load's input");
        assert_eq!(fresh(rows.get(&8)).await.unwrap().as_deref(), Some(&1), "a fresh read");
        assert_eq!(service.servers[1].calls("pttl"), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_proxy_a_replica_costs_no_script_unless_that_cannot_be_seen() {
    const READS: u64 = 100;
    for (rights, by_script) in [("+client", false), ("-client", true)] {
        let service = Managed::start(Behaviour::ReadsFromReplica);
        let master = &service.servers[0];
        master.run(&["ACL", "SETUSER", "default", rights]);
        let cache = builder(without_heartbeats(master.url())).await.build().await.unwrap();
        let before = master.calls("evalsha");
        for key in 0..READS {
            assert_eq!(cache.get(&key).await.unwrap(), None);
        }
        // The background work runs a few scripts too.
        let scripts = master.calls("evalsha") - before;
        assert!(
            if by_script { scripts >= READS } else { scripts < READS / 2 },
            "{rights}: {scripts}"
        );
    }
}

/// Only the notes can show what this one does.
fn with_a_hidden_replica() -> Managed {
    Managed::start(Behaviour::ReadsFromReplica).hiding_replicas()
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_do_not_come_from_a_replica_that_lags() {
    let (service, source) = (with_a_hidden_replica(), Source::default());
    service.set_lag(None);
    let writer = source.warm_instance(service.url()).await;
    service.set_lag(Some(Duration::ZERO));
    service.await_replica();
    service.set_lag(None);
    assert_eq!(service.servers[1].query::<u64>(&["GET", KEY]), 0);

    source.write();
    writer.evict(&7).await.unwrap();
    assert_eq!(read(&writer).await, 1);
    assert_eq!(read(&source.instance(service.url()).await).await, 1);

    // The replica does not have this key, so a scan there would leave it.
    writer.set(&8, 99).await.unwrap();
    writer.clear().await.unwrap();
    assert_eq!(service.servers[0].entries(), 0);
}

/// No heartbeat comes in time to notice the lag. Plain entries and records each have their way to be read.
#[tokio::test(flavor = "multi_thread")]
async fn nor_from_one_that_lags_only_between_two_heartbeats() {
    for version in [None, Some(1)] {
        let service = with_a_hidden_replica();
        service.set_lag(Some(Duration::ZERO));
        let builder = async || {
            let builder = builder(without_heartbeats(service.url())).await;
            version.into_iter().fold(builder, CacheBuilder::schema_version)
        };
        let other = builder().await.build().await.unwrap();
        other.set_many([(6, 0), (7, 0), (8, 0)]).await.unwrap();
        let listener = builder().await.build().await.unwrap();
        let deaf = builder().await.bus(Arc::new(NoOpBus)).build().await.unwrap();
        service.await_replica();
        service.set_lag(None);
        let value = async |cache: &Cache, key| cache.get(&key).await.unwrap().map(|it| *it);

        deaf.evict(&8).await.unwrap();
        assert_eq!(value(&deaf, 8).await, None, "its own change");
        other.set(&7, 1).await.unwrap();
        eventually("it has heard", async || listener.stats().events_received == 1).await;
        assert_eq!(value(&listener, 7).await, Some(1), "another's change");

        listener.get(&1).await.and(listener.get(&2).await).unwrap();
        assert!(service.servers[1].calls("pttl") > 0, "other keys are still read there");
        let resets = listener.stats().resets;
        other.clear().await.unwrap();
        eventually("it has heard", async || listener.stats().resets > resets).await;
        assert_eq!(value(&listener, 6).await, None, "a clear");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_heartbeat_lets_a_changed_key_be_read_without_a_script_again() {
    let server = RedisServer::start();
    let cache = builder(server.url()).await.build().await.unwrap();
    cache.set(&7, 1).await.unwrap();
    eventually("it is a plain read", async || {
        cache.clear_local();
        read(&cache).await == 1 && server.calls("getrange") > 0
    })
    .await;
}

/// The cache has passed its first check. The replica then misses a change whose event is still to come.
async fn with_a_replica_that_falls_behind() -> (Managed, Cache) {
    let (service, source) = (with_a_hidden_replica(), Source::default());
    service.set_lag(Some(Duration::ZERO));
    let cache = source.warm_instance(service.url()).await;
    service.await_replica();
    service.set_lag(None);
    source.write();
    service.servers[0].run(&["DEL", KEY]);
    (service, cache)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lag_that_begins_later_is_noticed_and_its_copies_go() {
    let (_service, cache) = with_a_replica_that_falls_behind().await;
    // This makes a copy of the replica's value, unless the lag has been noticed by then.
    until_a_shared_hit(&cache, drop).await;
    eventually("it has the new value", async || read(&cache).await == 1).await;
    until_a_shared_hit(&cache, |version| assert_eq!(version, 1)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_it_is_when_each_read_has_a_runtime_of_its_own() {
    let (_service, cache) = with_a_replica_that_falls_behind().await;
    let read_apart = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        cache.clear_local();
        runtime.unwrap().block_on(read(&cache))
    };
    eventually("it has the new value", async || {
        std::thread::scope(|threads| threads.spawn(read_apart).join().unwrap()) == 1
    })
    .await;
}

/// Without the right to notes, nothing shows that the replica lags, as when another replica answers them.
#[tokio::test(flavor = "multi_thread")]
async fn a_clear_reaches_the_keys_that_a_known_replica_lacks() {
    let service = Managed::start(Behaviour::ReadsFromReplica);
    service.servers[0].run(&["ACL", "SETUSER", "default", "-incr"]);
    service.set_lag(None);
    let cache = builder(service.url()).await.build().await.unwrap();
    cache.set(&7, 1).await.unwrap();
    cache.clear().await.unwrap();
    assert_eq!(service.servers[0].entries(), 0);
}

/// The replica keeps the first update after it has been acknowledged, and never gets the second.
#[tokio::test(flavor = "multi_thread")]
async fn a_flusher_writes_each_update_once_whatever_a_replica_holds() {
    let (service, table) = (Managed::start(Behaviour::ReadsFromReplica), Table::default());
    service.set_lag(Some(Duration::ZERO));
    let redis = Redis::connect(service.url()).await.unwrap();
    let views = CoherentCache::<u32, i64>::builder("views").backend(&redis);
    let views = views.store_timeout(Duration::from_secs(30)).build().await.unwrap();
    let journal = Journal::merging(&views, |sum, more| *sum += more).flush_interval(Duration::MAX);
    let journal = journal.accept_loss(Loss::OnRestart).start(&redis, table.clone()).await.unwrap();
    journal.put(&1, 5).await.unwrap();
    service.await_replica();
    service.set_lag(None);
    journal.flush().await.unwrap();
    journal.put(&1, 2).await.unwrap();
    journal.flush().await.unwrap();
    assert_eq!(table.of(1), 7);
}
