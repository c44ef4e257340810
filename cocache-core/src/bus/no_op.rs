use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, ClientId, Error, Reach, WeakSubscriber,
};

/// A bus that never calls anyone.
///
/// It suits a cache with a single instance. With more, each serves its old copy until `local_ttl`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoOpBus;

#[async_trait]
impl CacheEvictedEventBus for NoOpBus {
    async fn publish(&self, _: &[CacheEvictedEvent]) -> Result<(), Error> {
        Ok(())
    }

    async fn register(&self, _: WeakSubscriber) -> Result<(), Error> {
        Ok(())
    }

    fn unregister(&self, _: &WeakSubscriber) {}

    async fn publish_clear(&self, _: &str, _: &ClientId) -> Result<(), Error> {
        Ok(())
    }

    fn reach(&self) -> Reach<'_> {
        Reach::Process
    }
}
