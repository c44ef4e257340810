use std::sync::Arc;

use cocache_api::{Backend, CacheEvictedEventBus, DistributedCache};
use cocache_redis::{Redis, RedisConfig};
use cocache_tck::{BusFixture, StoreFixture};
use testbed::RedisServer;

/// One way of running Redis.
pub trait Deployment: 'static {
    const USER: &str = "default";
    const DATABASE: u8 = 0;
    const NAMESPACE: Option<&str> = None;

    fn start() -> Self;

    fn config(&self) -> RedisConfig;

    fn masters(&self) -> &[RedisServer];

    fn master_of(&self, _key: &str) -> &RedisServer {
        &self.masters()[0]
    }

    fn store(redis: &Redis) -> Arc<dyn DistributedCache<String>> {
        redis.store()
    }
}

pub struct On<D>(D);

impl<D: Deployment> On<D> {
    async fn connect(&self) -> Redis {
        let redis = Redis::connect(self.0.config()).await.unwrap();
        D::NAMESPACE.map_or_else(|| redis.clone(), |name| redis.with_namespace(name).unwrap())
    }
}

impl<D: Deployment> BusFixture for On<D> {
    async fn start() -> Self {
        Self(D::start())
    }

    async fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        Backend::<String>::bus(&self.connect().await)
    }

    async fn set_deaf(&self, deaf: bool) {
        for master in self.0.masters() {
            master.run(&[
                "ACL",
                "SETUSER",
                D::USER,
                if deaf { "-subscribe" } else { "+subscribe" },
            ]);
            if deaf {
                master.run(&["CLIENT", "KILL", "TYPE", "pubsub", "USER", D::USER]);
            }
        }
    }
}

impl<D: Deployment> StoreFixture for On<D> {
    async fn start() -> Self {
        Self(D::start())
    }

    async fn store(&self) -> Arc<dyn DistributedCache<String>> {
        D::store(&self.connect().await)
    }

    async fn bus(&self) -> Option<Arc<dyn CacheEvictedEventBus>> {
        Some(BusFixture::bus(self).await)
    }

    async fn corrupt(&self, key: &str) {
        let mut commands = redis::pipe();
        if D::DATABASE != 0 {
            commands.cmd("SELECT").arg(D::DATABASE);
        }
        commands.set(key, b"\xff{").exec(&mut self.0.master_of(key).connection().unwrap()).unwrap();
    }

    async fn set_deaf(&self, deaf: bool) {
        BusFixture::set_deaf(self, deaf).await;
    }
}
