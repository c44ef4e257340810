//! Redis is healthy, and this instance asks more of it than it can answer at once.

use std::{io, time::Duration};

use cocache_core::{CoherentCache, WriteOutcome};
use cocache_redis::Text;
use futures_util::future::join_all;
use testbed::{Proxy, RedisServer, Traffic, eventually};
use tokio::task::JoinSet;

use crate::{cache, connect};

const LARGE: u64 = 1 << 40;

struct Busy {
    texts: CoherentCache<u64, String>,
    proxy: Proxy,
    server: RedisServer,
}

impl Busy {
    /// Redis holds 1,000 bytes for each of `keys` ids, and 4 MiB for [`LARGE`].
    async fn start(keys: u64, store_timeout: Duration) -> Self {
        let server = RedisServer::start();
        let filler = cache(&connect(server.url()).await.with_codec(Text)).build().await.unwrap();
        filler.set_many((0..keys).map(|id| (id, "x".repeat(1000)))).await.unwrap();
        filler.set(&LARGE, "x".repeat(4 << 20)).await.unwrap();

        let proxy = Proxy::start(&server).await;
        let builder =
            cache(&connect(proxy.url()).await.with_codec(Text)).store_timeout(store_timeout);
        let texts = builder.source(|_| async { io::Result::Ok(Some(String::new())) }).build();
        Self { texts: texts.await.unwrap(), proxy, server }
    }

    /// One task for each id, which gives the length of its value.
    fn read(&self, ids: impl IntoIterator<Item = u64>) -> JoinSet<usize> {
        let read = |id| {
            let texts = self.texts.clone();
            async move { texts.get(&id).await.unwrap().unwrap().len() }
        };
        ids.into_iter().map(read).collect()
    }
}

#[tokio::test]
async fn reads_that_queue_for_longer_than_the_timeout_wait_their_turn() {
    let busy = Busy::start(50_000, Duration::from_secs(3)).await;
    busy.proxy.throttle(8 << 20);
    assert_eq!(busy.read(0..50_000).join_all().await, vec![1000; 50_000]);
    assert_eq!((busy.texts.stats().source_loads, busy.texts.stats().store_errors), (0, 0));
}

#[tokio::test]
async fn a_value_that_takes_longer_than_the_timeout_to_arrive_is_no_failure() {
    let busy = Busy::start(0, Duration::from_secs(3)).await;
    busy.proxy.throttle(1 << 20);
    assert_eq!(busy.read([LARGE]).join_all().await, [4 << 20]);
}

#[tokio::test]
async fn changes_overtake_reads_of_which_only_so_many_are_in_flight() {
    let busy = Busy::start(0, Duration::from_secs(600)).await;
    let peer = cache::<u8>(&connect(busy.server.url()).await).build().await.unwrap();
    busy.proxy.black_hole(Traffic::Reads);
    let _stuck = busy.read(0..20_000);
    eventually("reads are in flight", async || busy.proxy.swallowed() > 0).await;

    let is_fenced =
        async { io::Result::Ok(busy.server.query::<String>(&["TYPE", "cocache:user:7"])) };
    assert_eq!(busy.texts.update(&7, is_fenced).await.unwrap(), "zset");
    assert_eq!(busy.texts.evict(&7).await.unwrap(), WriteOutcome::Applied);
    eventually("the peer hears", async || peer.stats().events_received == 3).await;
    assert!(busy.proxy.swallowed() < 1024 * 120, "more than 1,024 reads were sent");
    assert_eq!(busy.texts.stats().source_loads, 0);
}

#[tokio::test]
async fn a_flood_of_evictions_is_published_once_and_resets_nobody() {
    let busy = Busy::start(0, Duration::from_secs(600)).await;
    let peer = cache::<u8>(&connect(busy.server.url()).await).build().await.unwrap();
    let (resets, published) = (peer.stats().resets, busy.server.calls("publish"));
    let ids: Vec<u64> = (0..30_000).collect();
    for outcome in join_all(ids.chunks(1000).map(|ids| busy.texts.evict_many(ids))).await {
        assert_eq!(outcome.unwrap(), WriteOutcome::Applied);
    }
    eventually("the peer hears", async || peer.stats().events_received >= 30_000).await;
    // It delivers whatever is still to be repeated.
    busy.texts.close().await.unwrap();
    assert_eq!((busy.server.calls("publish") - published, peer.stats().resets), (30_000, resets));
}

#[tokio::test]
async fn reads_whose_callers_have_left_are_not_sent() {
    let busy = Busy::start(20_000, Duration::from_secs(600)).await;
    let keys: Vec<u64> = (1..20_000).collect();
    // On this one thread, nothing has been written when they are dropped.
    for key in &keys {
        assert!(futures_util::FutureExt::now_or_never(busy.texts.get(key)).is_none());
    }
    assert_eq!((busy.read([0]).join_all().await, busy.server.calls("getrange")), (vec![1000], 1));
}

#[tokio::test]
async fn small_reads_overtake_a_large_one() {
    let busy = Busy::start(100, Duration::from_secs(600)).await;
    busy.proxy.black_hole(Traffic::LargeReads);
    let _stuck = busy.read([LARGE]);
    eventually("it is in flight", async || busy.proxy.swallowed() > 0).await;
    assert_eq!(busy.read(0..100).join_all().await, [1000; 100]);
}

#[tokio::test]
async fn a_large_value_that_never_arrives_costs_only_its_own_key() {
    let busy = Busy::start(2, Duration::from_secs(3)).await;
    busy.proxy.black_hole(Traffic::LargeReads);
    let values = busy.texts.get_many(&[0, LARGE, 1]).await.unwrap();
    assert_eq!(
        values.iter().flatten().map(|value| value.len()).collect::<Vec<_>>(),
        [1000, 0, 1000]
    );
    let stats = busy.texts.stats();
    assert_eq!((stats.source_loads, stats.store_errors, stats.degraded), (1, 0, false));
}

#[tokio::test]
async fn values_of_every_size_around_the_limit_of_a_small_read_come_back_whole() {
    let busy = Busy::start(0, Duration::from_secs(600)).await;
    let sizes = [0, 1, 65_535, 65_536, 65_537, 65_538, 200_000];
    busy.texts.set_many(sizes.map(|size| (size as u64, "x".repeat(size)))).await.unwrap();
    let read = join_all(sizes.map(|size| busy.read([size as u64]).join_all())).await;
    assert_eq!((read.concat(), busy.texts.stats().shared_hits), (sizes.to_vec(), 7));
}
