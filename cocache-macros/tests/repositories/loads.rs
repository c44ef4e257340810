//! What a method gets when its upstream fails, hangs or is slow. Time is virtual.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use renamed::{Clock, ErrorKind, cocache};
use tokio::time::{sleep, timeout};

#[derive(Clone, Debug, PartialEq)]
enum Fault {
    Upstream,
    Cache(ErrorKind),
}

impl From<renamed::Error> for Fault {
    fn from(error: renamed::Error) -> Self {
        Self::Cache(error.kind())
    }
}

#[cocache(name = "rate", value = u64)]
trait Rates {
    #[cache(get, key = ("plain", id))]
    async fn plain(&self, id: u32) -> Result<u64, Fault>;

    #[cache(get, key = ("detached", name, id), detached)]
    async fn detached(&self, name: &str, id: u32) -> Result<u64, Fault>;

    #[cache(get, key = ("shared", id), shared)]
    async fn shared(&self, id: u32) -> Result<u64, Fault>;

    #[cache(get_many(id in ids), key = ("many", name, id), shared)]
    async fn many(&self, name: &str, ids: &[u32]) -> Result<HashMap<u32, u64>, Fault>;

    #[cache(get, key = ("token", id), ttl = Duration::from_secs(*result), unless = *result == 1)]
    async fn token(&self, id: u32) -> Result<u64, Fault>;
}

#[cocache(name = "price", value = u64, ttl = "10s", grace = "1h", refresh_ahead = "5s", max_concurrent_loads = 4)]
trait Prices {
    #[cache(get, detached, not_found = false)]
    async fn price(&self, id: u32) -> Result<u64, Fault>;
}

/// Each call gives its own number.
#[derive(Clone, Default)]
struct Upstream(Arc<Mutex<State>>);

#[derive(Clone, Copy, Default)]
struct State {
    calls: u64,
    millis: u64,
    fails: bool,
}

impl Upstream {
    fn set(&self, millis: u64, fails: bool) {
        let mut state = self.0.lock().unwrap();
        (state.millis, state.fails) = (millis, fails);
    }

    fn calls(&self) -> u64 {
        self.0.lock().unwrap().calls
    }

    async fn call(&self) -> Result<u64, Fault> {
        self.0.lock().unwrap().calls += 1;
        let State { calls, millis, fails } = *self.0.lock().unwrap();
        sleep(Duration::from_millis(millis)).await;
        if fails { Err(Fault::Upstream) } else { Ok(calls) }
    }
}

impl Rates for Upstream {
    async fn plain(&self, _: u32) -> Result<u64, Fault> {
        self.call().await
    }

    async fn detached(&self, _: &str, _: u32) -> Result<u64, Fault> {
        self.call().await
    }

    async fn shared(&self, _: u32) -> Result<u64, Fault> {
        self.call().await
    }

    async fn many(&self, _: &str, ids: &[u32]) -> Result<HashMap<u32, u64>, Fault> {
        let call = self.call().await?;
        Ok(ids.iter().map(|id| (*id, call)).collect())
    }

    async fn token(&self, _: u32) -> Result<u64, Fault> {
        self.call().await
    }
}

impl Prices for Upstream {
    async fn price(&self, _: u32) -> Result<u64, Fault> {
        self.call().await
    }
}

async fn rates(millis: u64, fails: bool) -> (CachedRates<Upstream>, Upstream) {
    let upstream = Upstream::default();
    upstream.set(millis, fails);
    let builder =
        CachedRates::builder(upstream.clone()).clock(Clock::starting_at(SystemTime::now()));
    (builder.build().await.unwrap(), upstream)
}

#[tokio::test(start_paused = true)]
async fn a_hundred_callers_share_one_failure() {
    let (rates, upstream) = rates(10, true).await;
    assert_eq!(join_all((0..100).map(|_| rates.shared(1))).await, vec![Err(Fault::Upstream); 100]);
    assert_eq!(
        join_all((0..100).map(|_| rates.many("a", &[1, 2]))).await,
        vec![Err(Fault::Upstream); 100]
    );
    assert_eq!(upstream.calls(), 2);
    assert_eq!(rates.detached("a", 1).await, Err(Fault::Upstream));
}

#[tokio::test(start_paused = true)]
async fn later_callers_load_again_after_a_load_has_hung_for_load_timeout() {
    let (rates, upstream) = rates(1_000_000, false).await;
    let hung = rates.clone();
    tokio::spawn(async move { hung.plain(1).await });
    assert_eq!(rates.shared(1).await, Err(Fault::Cache(ErrorKind::Timeout)));
    upstream.set(0, false);
    let later =
        timeout(Duration::from_secs(1), async { (rates.plain(1).await, rates.shared(1).await) });
    assert_eq!(later.await.unwrap(), (Ok(3), Ok(4)));
}

#[tokio::test(start_paused = true)]
async fn a_load_outlives_callers_that_give_up() {
    let ((rates, upstream), patience) = (rates(400, false).await, Duration::from_millis(250));
    timeout(patience, rates.detached("a", 1)).await.unwrap_err();
    assert_eq!(timeout(patience, rates.detached("a", 1)).await.unwrap(), Ok(1));
    timeout(patience, rates.many("a", &[1, 2])).await.unwrap_err();
    assert_eq!(timeout(patience, rates.many("a", &[2])).await.unwrap(), Ok([(2, 2)].into()));
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_method_has_a_ttl_of_its_own_and_a_condition() {
    let (rates, _) = rates(0, false).await;
    for (seconds, expected) in [(0, 1), (0, 2), (1, 2), (1, 3)] {
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(rates.token(1).await, Ok(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_is_refreshed_in_the_background_and_has_grace() {
    let upstream = Upstream::default();
    let builder =
        CachedPrices::builder(upstream.clone()).clock(Clock::starting_at(SystemTime::now()));
    let prices = builder.build().await.unwrap();
    for (seconds, fails, expected) in [(0, false, 1), (7, false, 1), (1, false, 2), (60, true, 2)] {
        sleep(Duration::from_secs(seconds)).await;
        upstream.set(10, fails);
        assert_eq!(prices.price(1).await, Ok(expected));
    }
    let stats = prices.cache().stats();
    assert_eq!((stats.refreshes, stats.grace_answers), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_hung_upstream_gets_no_more_calls_than_the_limit_however_long_callers_wait() {
    let upstream = Upstream::default();
    upstream.set(3_600_000, false);
    let rates =
        CachedRates::builder(upstream.clone()).max_concurrent_loads(4).build().await.unwrap();
    let reads = join_all((0..1000).map(|id| rates.plain(id)));
    timeout(Duration::from_secs(600), reads).await.unwrap_err();
    assert_eq!(upstream.calls(), 4);
}

#[tokio::test]
async fn under_strict_a_read_returns_the_stores_error_or_is_refused() {
    #[cocache(name = "rate", value = u64)]
    trait Strict {
        #[cache(get, shared)]
        async fn rate(&self, id: u32) -> Result<u64, Fault>;
    }

    impl Strict for Upstream {
        async fn rate(&self, _: u32) -> Result<u64, Fault> {
            self.call().await
        }
    }

    struct Down;

    #[async_trait::async_trait]
    impl cocache_api::CacheStore<u64> for Down {
        async fn get(&self, _: &str) -> cocache_api::Lookup<u64> {
            Err(renamed::Error::unavailable("down"))
        }

        async fn set(&self, key: &str, _: renamed::CacheValue<u64>) -> Result<(), renamed::Error> {
            self.evict(key).await
        }

        async fn evict(&self, _: &str) -> Result<(), renamed::Error> {
            Err(renamed::Error::unavailable("down"))
        }
    }

    impl cocache_api::DistributedCache<u64> for Down {}

    let upstream = Upstream::default();
    let error = CachedRates::builder(upstream.clone()).strict(true).build().await.unwrap_err();
    assert!(error.to_string().contains("`plain` has to be able to return"), "{error}");

    let strict = CachedStrict::builder(upstream.clone()).strict(true);
    let strict =
        strict.store(Arc::new(Down)).bus(Arc::new(renamed::NoOpBus)).build().await.unwrap();
    assert_eq!(
        (strict.rate(1).await, upstream.calls()),
        (Err(Fault::Cache(ErrorKind::Unavailable)), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn two_limited_caches_that_read_each_other_do_not_wait_for_ever() {
    #[cocache(name = "node", value = u32, max_concurrent_loads = 1)]
    trait Nodes {
        #[cache(get)]
        async fn depth(&self, id: u32) -> Option<u32>;
    }

    /// Every node but 0 asks the other cache for that one.
    #[derive(Clone, Default)]
    struct Linked(Arc<std::sync::OnceLock<CachedNodes<Linked>>>);

    impl Linked {
        fn parent(&self, id: u32) -> futures_util::future::BoxFuture<'_, Option<u32>> {
            Box::pin(self.0.get().unwrap().depth(id / 2))
        }
    }

    impl Nodes for Linked {
        async fn depth(&self, id: u32) -> Option<u32> {
            sleep(Duration::from_millis(1)).await;
            if id == 0 { Some(0) } else { Some(self.parent(id).await? + 1) }
        }
    }

    let sources = [Linked::default(), Linked::default()];
    for (own, other) in [(0, 1), (1, 0)] {
        let cache = CachedNodes::builder(sources[own].clone()).build().await.unwrap();
        sources[other].0.get_or_init(|| cache);
    }
    let reads = join_all(sources.iter().map(|source| source.parent(2)));
    assert_eq!(timeout(Duration::from_secs(600), reads).await.unwrap(), [Some(1), Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_fans_out_into_a_hung_cache_adds_one_call_to_its_limit() {
    let upstream = Upstream::default();
    upstream.set(3_600_000, false);
    let rates =
        CachedRates::builder(upstream.clone()).max_concurrent_loads(2).build().await.unwrap();
    let pages = renamed::CoherentCache::<u8, usize>::builder("page").max_concurrent_loads(1);
    let pages = pages.build().await.unwrap();
    let render =
        async || Ok::<_, Fault>(Some(join_all((0..500).map(|id| rates.plain(id))).await.len()));
    timeout(Duration::from_secs(600), pages.get_with(&1, render)).await.unwrap_err();
    assert_eq!(upstream.calls(), 3);
}
