//! Pages of today's release beside the last one, which knows nothing of what they were made from.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use testbed::{RedisServer, eventually};

const PATIENCE: Duration = Duration::from_secs(30);

macro_rules! release {
    ($name:ident, $core:ident, $redis:ident) => {
        /// Rows that all have the value in `row`, and pages that are copies of them.
        async fn $name(
            server: &RedisServer,
            row: &Arc<AtomicU64>,
            grace: Duration,
        ) -> [$core::CoherentCache<u64, u64>; 2] {
            let (redis, row) =
                ($redis::Redis::connect(server.url()).await.unwrap(), Arc::clone(row));
            let builder =
                |name| $core::CoherentCache::builder(name).backend(&redis).store_timeout(PATIENCE);
            let load = move |_| std::future::ready(io::Result::Ok(Some(row.load(SeqCst))));
            let rows = builder("row").source(load).build().await.unwrap();
            let inner = rows.clone();
            let pages = builder("page").grace(grace).source(move |id| {
                let rows = inner.clone();
                async move { rows.get(&id).await.map(|row| row.as_deref().copied()) }
            });
            [rows, pages.build().await.unwrap()]
        }
    };
}

release!(old, before_core, before_redis);
release!(new, cocache_core, cocache_redis);

#[tokio::test(flavor = "multi_thread")]
async fn the_last_release_never_serves_a_derived_entry_and_its_writes_end_one() {
    // With grace, the last release reads records too.
    for grace in [Duration::ZERO, Duration::from_secs(60)] {
        let (server, row) = (RedisServer::start(), Arc::new(AtomicU64::new(0)));
        let ([old_rows, old_pages], [_rows, pages]) =
            (old(&server, &row, grace).await, new(&server, &row, grace).await);
        for way in 1..=4 {
            let is_cached = async || {
                let hits = pages.stats().local_hits;
                *pages.get(&way).await.unwrap().unwrap() == way - 1
                    && pages.stats().local_hits > hits
                    && server.query::<String>(&["TYPE", &format!("cocache:page:{way}")]) == "hash"
            };
            eventually("the page is in both tiers", is_cached).await;
            let commit = async { io::Result::Ok(row.fetch_add(1, SeqCst) + 1) };
            match way {
                1 => drop(old_rows.update(&way, commit).await.unwrap()),
                2 => drop(old_rows.write_through(&way, commit).await.unwrap()),
                3 => drop((commit.await, old_rows.evict(&way).await.unwrap())),
                _ => drop((commit.await, old_rows.clear().await.unwrap())),
            }
            assert_eq!(*old_pages.get(&way).await.unwrap().unwrap(), way);
            assert_eq!(old_pages.stats().shared_hits, 0);
            eventually("today's has the new page", async || {
                *pages.get(&way).await.unwrap().unwrap() == way
            })
            .await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_racing_writes_of_both_releases_each_reads_the_others_rows_and_nothing_stays_stale() {
    let (server, row) = (RedisServer::start(), Arc::new(AtomicU64::new(0)));
    let ([old_rows, _], [rows, pages]) =
        (old(&server, &row, Duration::ZERO).await, new(&server, &row, Duration::ZERO).await);
    let commit = async || io::Result::Ok(row.fetch_add(1, SeqCst) + 1);
    for _ in 0..100 {
        let old = async {
            for _ in 0..5 {
                old_rows.update(&1, commit()).await.unwrap();
                old_rows.get(&1).await.unwrap();
            }
        };
        let new = async {
            for _ in 0..5 {
                pages.get(&1).await.unwrap();
                rows.update(&1, commit()).await.unwrap();
                pages.get(&1).await.unwrap();
            }
        };
        tokio::join!(old, new);
        let is_true = async || {
            let read = [
                old_rows.get(&1).await.unwrap(),
                rows.get(&1).await.unwrap(),
                pages.get(&1).await.unwrap(),
            ];
            read.iter().all(|it| it.as_deref() == Some(&row.load(SeqCst)))
        };
        eventually("all agree with the source", is_true).await;
    }
    assert!(old_rows.stats().shared_hits > 0 && rows.stats().shared_hits > 0);
}
