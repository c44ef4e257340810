use std::sync::Arc;

use crate::{CacheEvictedEventBus, DistributedCache};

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
