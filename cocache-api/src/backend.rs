use std::sync::Arc;

use crate::{CacheEvictedEventBus, Codec, DistributedCache, Error};

/// Gives each cache its shared tier and its bus.
///
/// Caches of one name that are built on the same deployment must meet in the same store and hear
/// each other on the bus. Closing one cache's store must leave the others working.
#[diagnostic::on_unimplemented(
    note = "a backend has to be able to store `{V}`: Redis's default JSON codec needs `#[derive(PartialEq, Serialize, Deserialize)]`"
)]
pub trait Backend<V> {
    /// The shared tier for one cache.
    fn store(&self) -> Arc<dyn DistributedCache<V>>;

    /// The bus for one cache.
    fn bus(&self) -> Arc<dyn CacheEvictedEventBus>;
}

/// A backend for all caches of a process, which a URL is enough to reach. `Caches` in cocache-core runs on one.
pub trait Deployment: Backend<String> + Sized + Send + Sync + 'static {
    /// What it encodes values with. Caches in memory use it too, so that a test sees what production would.
    type Codec: Codec<String> + Default;

    /// Connects, and keeps all keys and channels in the `namespace` if there is one.
    ///
    /// It fails for what waiting cannot mend, such as a bad URL or a wrong password. A server that is away
    /// is no error, since the service has to start without it.
    fn open(url: &str, namespace: Option<&str>)
    -> impl Future<Output = Result<Self, Error>> + Send;
}
