//! A network that swallows, delays or cuts what passes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use cocache_api::{CacheEvictedEvent, CacheEvictedSubscriber, WeakSubscriber};
use cocache_core::{Backend, Error, NamedCache};
use cocache_redis::{Redis, RedisConfig};
use testbed::{Proxy, RedisServer, Traffic, eventually};

use crate::fleet::{Fleet, KEYS, NAME};

/// The first `behind_proxy` of three instances go through the proxy.
async fn start(behind_proxy: usize) -> (RedisServer, Proxy, Fleet) {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    let url = |instance| if instance < behind_proxy { proxy.url() } else { server.url() };
    let fleet = Fleet::start((0..3).map(|instance| url(instance).into())).await;
    (server, proxy, fleet)
}

#[tokio::test(flavor = "multi_thread")]
async fn black_hole_on_the_commands() {
    let (server, proxy, mut fleet) = start(3).await;
    proxy.black_hole(Traffic::Commands);
    fleet.until_each("requests time out", |stats| stats.store_errors > 0).await;
    fleet.last_writes().await;
    proxy.heal();
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn black_hole_on_the_subscriptions() {
    let (server, proxy, mut fleet) = start(3).await;
    proxy.black_hole(Traffic::Subscriptions);
    fleet.last_writes().await;
    fleet.until_each("the heartbeat is missed", |stats| stats.degraded).await;
    proxy.heal();
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn black_hole_for_one_instance() {
    let (server, proxy, mut fleet) = start(1).await;
    proxy.black_hole(Traffic::All);
    let (cut_off, peer, key) = (&fleet.instances[0], &fleet.instances[1], KEYS - 1);
    peer.write(key).await;
    eventually("it stops serving the old value", async || cut_off.read(key).await == 1).await;

    fleet.last_writes().await;
    proxy.heal();
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_time_out_and_are_applied_later() {
    let (server, proxy, mut fleet) = start(2).await;
    proxy.delay(Duration::from_millis(700));
    eventually("requests time out", async || fleet.stats(0).store_errors > 0).await;
    fleet.last_writes().await;
    proxy.heal();
    fleet.assert_heals([&server]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gap_too_short_for_the_heartbeat() {
    let (server, proxy, mut fleet) = start(1).await;
    proxy.black_hole(Traffic::Subscriptions);
    fleet.last_writes().await;
    proxy.heal();
    proxy.cut();
    fleet.assert_heals([&server]).await;
}

/// Takes longer over its events than they take to arrive.
#[derive(Default)]
struct Slow(Mutex<Vec<String>>);

impl NamedCache for Slow {
    fn cache_name(&self) -> &str {
        NAME
    }
}

impl CacheEvictedSubscriber for Slow {
    fn on_evicted(&self, _: &CacheEvictedEvent) {
        std::thread::sleep(Duration::from_millis(1));
    }

    fn on_reset(&self) {}

    fn on_disconnected(&self, cause: &Error) {
        self.0.lock().unwrap().push(cause.to_string());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_subscriber_that_falls_behind_is_told() {
    let server = RedisServer::start();
    let config = RedisConfig::new(server.url())
        .heartbeat(Duration::from_millis(100), Duration::from_secs(2));
    let (bus, slow) =
        (Backend::<u8>::bus(&Redis::connect(config).await.unwrap()), Arc::<Slow>::default());
    bus.register(WeakSubscriber::new(&slow)).await.unwrap();

    let mut flood = redis::pipe();
    for _ in 0..20_000 {
        flood.publish(NAME, "key@@peer");
    }
    flood.exec(&mut server.connection().unwrap()).unwrap();
    eventually("it is told", async || !slow.0.lock().unwrap().is_empty()).await;
    let causes = slow.0.lock().unwrap();
    assert!(causes[0].contains("fallen behind"), "{causes:?}");
}
