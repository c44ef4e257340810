//! How many round trips each operation takes, counted on the wire.

use std::{
    io,
    sync::{Arc, Mutex},
};

use cocache_core::CoherentCache;
use testbed::{Proxy, RedisServer, eventually};

use crate::{cache, connect, named, until_copied};

struct Metered {
    names: CoherentCache<u64, String>,
    proxy: Proxy,
    server: RedisServer,
}

impl Metered {
    /// Redis already knows the script, and has the key 1.
    async fn start() -> Self {
        let server = RedisServer::start();
        let proxy = Proxy::start(&server).await;
        let redis = connect(proxy.url()).await;
        let names = cache(&redis).source(named).build().await.unwrap();
        names.get(&1).await.unwrap();
        until_copied(&names, 1).await;
        Self { names, proxy, server }
    }

    async fn round_trips(&self, work: impl Future) -> usize {
        let before = self.proxy.round_trips();
        work.await;
        self.proxy.round_trips() - before
    }
}

#[tokio::test]
async fn a_local_hit_takes_none_and_a_shared_hit_one_without_a_script() {
    let meter = Metered::start().await;
    assert_eq!(meter.round_trips(meter.names.get(&1)).await, 0);

    meter.names.clear_local();
    let scripts = meter.server.calls("evalsha");
    assert_eq!(meter.round_trips(meter.names.get(&1)).await, 1);
    assert_eq!(meter.server.calls("evalsha"), scripts);
}

#[tokio::test]
async fn a_cold_miss_waits_for_two_of_three_alone_or_in_a_batch_and_publishes_nothing() {
    let meter = Metered::start().await;
    for (ids, copies) in [(&[2][..], 2), (&[3, 4, 5, 6, 7, 8, 9, 0], 10)] {
        // On this one thread, the proxy cannot have seen the fill when the read returns.
        assert_eq!(meter.round_trips(meter.names.get_many(ids)).await, 2);
        assert_eq!(meter.round_trips(until_copied(&meter.names, copies)).await, 1);
    }
    assert_eq!(meter.server.calls("publish"), 0);
}

#[tokio::test]
async fn a_change_takes_one_and_a_fenced_write_two() {
    let meter = Metered::start().await;
    let names = &meter.names;
    assert_eq!(meter.round_trips(names.evict(&1)).await, 1);
    assert_eq!(meter.round_trips(names.evict_many(&[1, 2, 3])).await, 1);
    assert_eq!(meter.round_trips(names.set(&1, String::new())).await, 1);
    assert_eq!(meter.round_trips(names.update(&1, named(1))).await, 2);
    // The first of these tells the catalog, in the background.
    let save = async || names.write_through(&1, async { io::Result::Ok(String::new()) }).await;
    save().await.unwrap();
    let catalog = || meter.server.query::<Vec<String>>(&["ZRANGE", "cocache::catalog", "0", "-1"]);
    eventually("it has", async || catalog().concat().contains("writes_through")).await;
    names.evict(&1).await.unwrap();
    assert_eq!(meter.round_trips(save()).await, 2);
    assert_eq!(meter.server.calls("publish"), 12);
}

#[tokio::test]
async fn a_hundred_ids_with_fifty_cached_cost_one_call_with_fifty() {
    let (meter, calls) = (Metered::start().await, Arc::new(Mutex::new(Vec::new())));
    let ids: Vec<u64> = (1..=100).collect();
    meter.names.get_many(&ids[..50]).await.unwrap();
    until_copied(&meter.names, 50).await;

    let (redis, log) = (connect(meter.server.url()).await, Arc::clone(&calls));
    let source = move |ids: Vec<u64>| {
        log.lock().unwrap().push(ids.clone());
        async { io::Result::Ok(ids.into_iter().map(|id| (id, id.to_string()))) }
    };
    let names = cache(&redis).batch_source(source).build().await.unwrap();
    assert!(names.get_many(&ids).await.unwrap().iter().all(Option::is_some));
    assert_eq!(*calls.lock().unwrap(), [&ids[50..]]);
}

#[tokio::test]
async fn reads_that_wait_together_leave_together() {
    let meter = Metered::start().await;
    let ids: Vec<u64> = (1..=64).collect();
    meter.names.get_many(&ids).await.unwrap();
    until_copied(&meter.names, 64).await;
    meter.names.clear_local();
    let reads = futures_util::future::join_all(ids.iter().map(|id| meter.names.get(id)));
    assert_eq!((meter.round_trips(reads).await, meter.names.stats().shared_hits), (1, 64));
}
