//! The bounds that all caches share: bytes in the local tiers, and loads at a database.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::CacheBuilder;
use futures_util::future::{OptionFuture, join_all, try_join_all};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use crate::{Cache, Caches, config, read};

const QUERY: Duration = Duration::from_millis(10);

async fn start(file: Value) -> Caches {
    let [caches] = Caches::fleet();
    caches.start_with(config(file), async |_| Ok(())).await.unwrap().0
}

#[tokio::test(start_paused = true)]
async fn the_local_tiers_keep_to_one_budget_and_share_it_by_their_needs() {
    const BUDGET: u64 = 1 << 20;
    let caches = start(json!({ "local_max_bytes": BUDGET })).await;
    let build = |name| Cache::builder(name).build_in(&caches);
    let [first, second] = &try_join_all(["first", "second"].map(build)).await.unwrap()[..] else {
        panic!()
    };
    let bytes = || [first, second].map(|cache| cache.stats().local_bytes);
    let fill = async |cache: &Cache, keys: std::ops::Range<u64>| {
        for key in keys {
            cache.get_with(&key, async || io::Result::Ok(Some("x".repeat(1000)))).await.unwrap();
            assert!(bytes().iter().sum::<u64>() <= BUDGET, "{:?}", bytes());
        }
    };
    fill(first, 0..2000).await;
    assert!(bytes()[0] > BUDGET * 3 / 4, "alone, it may take nearly all: {:?}", bytes());
    fill(second, 0..2000).await;
    assert!(bytes().iter().all(|bytes| *bytes > BUDGET / 3), "{:?}", bytes());
    second.clear().await.unwrap();
    fill(first, 2000..4000).await;
    assert!(bytes()[0] > BUDGET * 3 / 4, "it gets back what has come free: {:?}", bytes());
}

/// Counts the queries that run at once.
#[derive(Clone, Default)]
struct Database(Arc<(AtomicUsize, AtomicUsize)>);

impl Database {
    async fn query(&self) {
        let (running, most) = &*self.0;
        most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(QUERY).await;
        running.fetch_sub(1, SeqCst);
    }

    fn most_at_once(&self) -> usize {
        self.0.1.load(SeqCst)
    }

    /// Each load makes a query, reads three keys of `inputs` side by side if there are any, and makes another.
    fn builder(&self, name: &str, inputs: Option<Cache>) -> CacheBuilder<u64, String> {
        let database = self.clone();
        Cache::builder(name).source(move |key| {
            let (database, inputs) = (database.clone(), inputs.clone());
            async move {
                database.query().await;
                if let Some(inputs) = &inputs {
                    join_all((key..key + 3).map(|key| read(inputs, key))).await;
                    database.query().await;
                }
                io::Result::Ok(Some(key.to_string()))
            }
        })
    }
}

#[tokio::test(start_paused = true)]
async fn caches_of_one_database_share_its_limit_and_those_of_another_do_not() {
    let file = json!({ "max_concurrent_loads": 3, "databases": { "reports": 2 } });
    let (caches, main, reports) = (start(file).await, Database::default(), Database::default());
    let builders = [
        main.builder("a", None),
        main.builder("b", None),
        reports.builder("c", None).database("reports"),
    ];
    let all = try_join_all(builders.map(|it| it.build_in(&caches))).await.unwrap();
    join_all(all.iter().flat_map(|cache| (0..10).map(|key| read(cache, key)))).await;
    assert_eq!([main.most_at_once(), reports.most_at_once()], [3, 2]);
}

/// Pages get all turns first. They then need rows, some of whose loads other callers lead.
#[tokio::test(start_paused = true)]
async fn loads_inside_loads_neither_deadlock_nor_exceed_the_limit() {
    for (limit, own_limit) in [(1, None), (1, Some(1)), (2, Some(1)), (4, None)] {
        let file = json!({ "max_concurrent_loads": limit, "defaults": { "max_concurrent_loads": own_limit } });
        let (caches, database) = (start(file).await, Database::default());
        let rows = database.builder("row", None).build_in(&caches).await.unwrap();
        let parts = database.builder("part", Some(rows.clone())).build_in(&caches).await.unwrap();
        let pages = database.builder("page", Some(parts.clone())).build_in(&caches).await.unwrap();
        let began = Instant::now();
        join_all(
            [&pages, &parts, &rows].iter().flat_map(|cache| (0..8).map(|key| read(cache, key))),
        )
        .await;
        assert!(began.elapsed() < QUERY * 200, "{limit}, {own_limit:?}: {:?}", began.elapsed());
        assert_eq!(database.most_at_once(), limit);
    }
}

#[tokio::test(start_paused = true)]
async fn loads_that_their_own_cache_holds_back_leave_the_database_to_the_others() {
    let (caches, database) =
        (start(json!({ "max_concurrent_loads": 2 })).await, Database::default());
    let slow =
        database.builder("slow", None).max_concurrent_loads(1).build_in(&caches).await.unwrap();
    let other = database.builder("other", None).build_in(&caches).await.unwrap();
    let began = Instant::now();
    let timed = async { (read(&other, 0).await, began.elapsed()).1 };
    let (_, took) = tokio::join!(biased; join_all((0..20).map(|key| read(&slow, key))), timed);
    assert_eq!(took, QUERY);
}

/// Each page holds a connection while it reads a row, so further pages must not get its turn meanwhile.
#[tokio::test(start_paused = true)]
async fn pages_that_hold_a_connection_leave_some_for_their_rows() {
    let (caches, pool) =
        (start(json!({ "max_concurrent_loads": 2 })).await, Arc::new(Semaphore::new(4)));
    let build = |name, inputs: Option<Cache>| {
        let pool = Arc::clone(&pool);
        let source = move |key| {
            let (pool, inputs) = (Arc::clone(&pool), inputs.clone());
            async move {
                let _connection = pool.acquire().await.unwrap();
                sleep(QUERY).await;
                OptionFuture::from(inputs.as_ref().map(|rows| read(rows, key))).await;
                io::Result::Ok(Some(String::new()))
            }
        };
        Cache::builder(name).source(source).build_in(&caches)
    };
    let rows = build("row", None).await.unwrap();
    let (pages, began) = (build("page", Some(rows.clone())).await.unwrap(), Instant::now());
    join_all([&pages, &rows].iter().flat_map(|cache| (0..20).map(|key| read(cache, key)))).await;
    assert!(began.elapsed() < QUERY * 100, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn loads_of_two_databases_that_read_each_others_caches_do_not_deadlock() {
    let file = json!({ "max_concurrent_loads": 1, "databases": { "reports": 1 } });
    let (caches, database) = (start(file).await, Database::default());
    let build = async |name, is_report, inputs| {
        let builder = database.builder(name, inputs);
        if is_report { builder.database("reports") } else { builder }
            .build_in(&caches)
            .await
            .unwrap()
    };
    let (rows, sums) = (build("row", false, None).await, build("sum", true, None).await);
    let page = build("page", false, Some(sums.clone())).await;
    let report = build("report", true, Some(rows.clone())).await;
    let (all, began) = ([&page, &report, &rows, &sums], Instant::now());
    join_all(all.iter().flat_map(|cache| (0..4).map(|key| read(cache, key)))).await;
    assert!(began.elapsed() < QUERY * 100, "{:?}", began.elapsed());
}

/// The report waits for the one turn of `part`, whose load needs the report's database.
#[tokio::test(start_paused = true)]
async fn a_caches_own_limit_between_two_loads_of_one_database_is_no_deadlock() {
    for main_limit in [None, Some(1)] {
        let file = json!({ "max_concurrent_loads": main_limit, "databases": { "reports": 1 } });
        let (caches, database) = (start(file).await, Database::default());
        let sums =
            database.builder("sum", None).database("reports").build_in(&caches).await.unwrap();
        let parts = database.builder("part", Some(sums)).max_concurrent_loads(1);
        let parts = parts.build_in(&caches).await.unwrap();
        let reports = database.builder("report", Some(parts.clone())).database("reports");
        let (reports, began) = (reports.build_in(&caches).await.unwrap(), Instant::now());
        tokio::join!(read(&reports, 0), read(&parts, 10));
        assert!(began.elapsed() < QUERY * 100, "{:?}", began.elapsed());
    }
}

/// The report waits for the turn of `part`, whose load waits for a sum that the report is loading.
#[tokio::test(start_paused = true)]
async fn a_read_that_waits_for_its_caches_turn_does_not_hold_up_those_beside_it() {
    let file = json!({ "max_concurrent_loads": 1, "databases": { "reports": 1 } });
    let (caches, database) = (start(file).await, Database::default());
    let sums = database.builder("sum", None).database("reports").build_in(&caches).await.unwrap();
    let (parts, reports) =
        (Cache::builder("part").max_concurrent_loads(1), Cache::builder("report"));
    let parts = parts.build_in(&caches).await.unwrap();
    let reports = reports.database("reports").build_in(&caches).await.unwrap();
    let part = async || io::Result::Ok(Some((sleep(QUERY / 2).await, read(&sums, 7).await).1));
    let report = async || {
        let (part, sum) = tokio::join!(biased; parts.get_with(&2, part), read(&sums, 7));
        part.map(|_| Some(sum))
    };
    let began = Instant::now();
    let (part, report) =
        tokio::join!(biased; parts.get_with(&1, part), reports.get_with(&1, report));
    assert!(
        part.is_ok() && report.is_ok() && began.elapsed() < QUERY * 100,
        "{:?}",
        began.elapsed()
    );
}
