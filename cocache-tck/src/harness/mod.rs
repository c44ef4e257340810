//! What the cases stand on.

mod fleet;
mod gate;
mod gated;
mod source;

use std::{sync::Arc, time::Duration};

use cocache_api::{
    CacheEvictedEventBus, CacheValue, Capabilities, ClientSideCache, DigestStore, DistributedCache,
    RecordStore, TtlAt,
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestRunner},
};
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::{
    fleet::{Builder, Fleet, Instance, run_fleet},
    gate::Gate,
    gated::{Point, Step},
    source::Source,
};
use crate::{Capability, StoreFixture};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// Long enough for a slow machine to see an entry before it expires, and short enough to wait for.
pub(crate) const BRIEF: Duration = Duration::from_millis(300);

pub(crate) type Store = Arc<dyn DistributedCache<String>>;

/// A [`StoreFixture`] without its type, so that the cases are compiled once.
pub(crate) trait Parts {
    fn store(&self) -> LocalBoxFuture<'_, Store>;
    fn bus(&self) -> LocalBoxFuture<'_, Option<Arc<dyn CacheEvictedEventBus>>>;
    fn local(&self) -> Option<Box<dyn ClientSideCache<String>>>;
    fn corrupt<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, ()>;
    fn set_deaf(&self, deaf: bool) -> LocalBoxFuture<'_, ()>;
}

impl<F: StoreFixture> Parts for F {
    fn store(&self) -> LocalBoxFuture<'_, Store> {
        StoreFixture::store(self).boxed_local()
    }

    fn bus(&self) -> LocalBoxFuture<'_, Option<Arc<dyn CacheEvictedEventBus>>> {
        StoreFixture::bus(self).boxed_local()
    }

    fn local(&self) -> Option<Box<dyn ClientSideCache<String>>> {
        StoreFixture::local(self)
    }

    fn corrupt<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, ()> {
        StoreFixture::corrupt(self, key).boxed_local()
    }

    fn set_deaf(&self, deaf: bool) -> LocalBoxFuture<'_, ()> {
        StoreFixture::set_deaf(self, deaf).boxed_local()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Patience(pub(crate) Duration);

impl Patience {
    /// Starts a fixture and runs a case with it, on a runtime of its own. A case that hangs fails.
    pub(crate) fn run<W>(self, start: impl Future<Output = W>, case: impl AsyncFnOnce(&W)) {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        runtime.expect("a tokio runtime").block_on(async {
            let world = start.await;
            timeout(self.0 * 4, case(&world)).await.expect("the case hangs");
        });
    }

    pub(crate) async fn until(self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        let began = Instant::now();
        while !condition().await {
            assert!(began.elapsed() < self.0, "not within {:?}: {what}", self.0);
            sleep(Duration::from_millis(2)).await;
        }
    }
}

/// A cache name that no other case has.
pub(crate) fn unique_name() -> String {
    format!("tck-{:x}-{:016x}", std::process::id(), fastrand::u64(..))
}

pub(crate) fn records(store: &Store) -> &dyn RecordStore<String> {
    store.records().expect("this spec is for a store that gives its `records()`")
}

pub(crate) fn digests(store: &Store) -> &dyn DigestStore<String> {
    store.digests().expect("this spec is for a store that gives its `digests()`")
}

pub(crate) fn present(value: &str) -> CacheValue<String> {
    lasting(Some(value), HOUR)
}

pub(crate) fn lasting(value: Option<&str>, ttl: Duration) -> CacheValue<String> {
    CacheValue::new(value.map(str::to_owned), TtlAt::after(ttl))
}

/// Stores keep relative TTLs, so a request's own time is lost on the way.
#[track_caller]
pub(crate) fn assert_close(actual: TtlAt, expected: TtlAt) {
    assert!(
        actual.epoch_millis().abs_diff(expected.epoch_millis()) < 5000,
        "the expiry is {actual:?}, not {expected:?}"
    );
}

/// A claim that is forgotten would skip its cases without anyone noticing. `Clear` is left out,
/// since for a fleet it also depends on the bus.
pub(crate) fn assert_claims(claims: &[Capability], reported: Capabilities) {
    assert_claim(claims, Capability::Leases, reported.leases());
    assert_claim(claims, Capability::Fences, reported.fences());
}

pub(crate) fn assert_claim(claims: &[Capability], capability: Capability, reported: bool) {
    let fault =
        if reported { "reports it: add it to" } else { "does not report it: take it out of" };
    assert!(
        claims.contains(&capability) == reported,
        "{capability:?}: the store's `capabilities()` {fault} this macro's claims, as in `(module, Fixture, [{capability:?}])`"
    );
}

/// Text that separators, patterns, quoting and case folding get wrong.
pub(crate) const AWKWARD: [&str; 14] = [
    "",
    " ",
    "a",
    "A",
    "a ",
    "a@@b",
    "@@",
    "a@",
    "a:b",
    "*",
    "%_[x]\\",
    "'; --\"",
    "line\r\nbreak{tag}",
    "\u{7f13}\u{5b58}\u{1f980}",
];

/// Runs `check` on seeded random sequences, and fails with the shortest one that makes it panic.
pub(crate) fn check_sequences<T: std::fmt::Debug>(
    op: impl Strategy<Value = T>,
    check: impl AsyncFn(Vec<T>),
) {
    let config = Config {
        cases: 48,
        max_shrink_iters: 200,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let runtime = tokio::runtime::Handle::current();
    let result = tokio::task::block_in_place(|| {
        TestRunner::new(config).run(&proptest::collection::vec(op, 1..24), |ops| {
            runtime.block_on(check(ops));
            Ok(())
        })
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}
