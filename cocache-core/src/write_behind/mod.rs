//! A bounded queue that merges updates and writes them to the source later, in batches.

mod builder;
mod errors;
mod flusher;
mod pending;

use std::{fmt, sync::Arc};

use cocache_api::Error;

use self::flusher::Flusher;
pub use self::{
    builder::WriteBehindBuilder,
    errors::{Rejected, Unwritten},
};
use crate::{AsKey, CoherentCache};

/// Takes updates of type `U` now, and writes them to a sink later. Clones are the same queue.
///
/// Each batch is a fenced write, so the shared tier never holds a value that the source lacks, and
/// other instances see an update once it is written. One batch is written at a time. A batch that
/// fails is retried with backoff, in smaller parts, for as long as the queue is open.
///
/// - **A crash loses whatever has not been written.**
/// - **A retry can repeat a batch** that the sink had committed before it failed or timed out. A
///   sum can therefore count twice.
/// - **A batch that timed out can still commit**, after a later one. See
///   [`sink_timeout`](WriteBehindBuilder::sink_timeout).
///
/// Dropping the last handle closes the queue in the background, and logs how many updates that
/// could not write. Call [`close`](Self::close) to get them back.
///
/// ```
/// use cocache_core::{CoherentCache, WriteBehind};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let views = CoherentCache::<u64, u64>::builder("views").build().await?;
/// let queue = WriteBehind::merging(&views, |sum: &mut u64, more| *sum += more).start(|batch| async move {
///     assert_eq!(batch, [(7, 3)]); // UPDATE ... SET views = views + 3 WHERE id = 7
///     std::io::Result::Ok(())
/// })?;
/// queue.put(&7, 1).await?;
/// queue.put(&7, 2).await?;
/// queue.close().await?;
/// # Ok(())
/// # }
/// ```
pub struct WriteBehind<
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + 'static = V,
> {
    owner: Arc<Owner<K, V, U>>,
}

struct Owner<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static>(
    Arc<Flusher<K, V, U>>,
);

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static> Drop
    for Owner<K, V, U>
{
    fn drop(&mut self) {
        let flusher = Arc::clone(&self.0);
        self.0.cache.instance().tasks.runtime().spawn(async move {
            if let Err(lost) = flusher.close().await {
                tracing::error!(
                    cache = &**flusher.cache.instance().monitor.name(),
                    updates = lost.updates().len(),
                    "a write-behind queue was dropped with updates that it could not write"
                );
            }
        });
    }
}

impl<K: Clone + Send + Sync + 'static, V: Clone + Send + Sync + 'static> WriteBehind<K, V> {
    /// Starts to build a queue of whole values, in which the latest for a key wins.
    pub fn latest(cache: &CoherentCache<K, V>) -> WriteBehindBuilder<K, V, V> {
        WriteBehindBuilder::new(
            cache,
            Box::new(|older, newer| *older = newer),
            Some(|value| Arc::new(value.clone())),
        )
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static>
    WriteBehind<K, V, U>
{
    /// Starts to build a queue in which `merge` folds a newer update into an older one. It must be
    /// associative and quick.
    pub fn merging(
        cache: &CoherentCache<K, V>,
        merge: impl Fn(&mut U, U) + Send + Sync + 'static,
    ) -> WriteBehindBuilder<K, V, U> {
        WriteBehindBuilder::new(cache, Box::new(merge), None)
    }

    /// Queues an update. If the queue is full and has none for this key, it waits for room; if the
    /// future is dropped meanwhile, the update has not been queued.
    ///
    /// # Errors
    ///
    /// Hands the update back if the queue is closed or the storage key is too long.
    pub async fn put<Q: AsKey<K> + ?Sized>(&self, key: &Q, update: U) -> Result<(), Rejected<U>> {
        match self.owner.0.cache.storage_key(key) {
            Ok(storage_key) => self.owner.0.put(storage_key, key.to_key(), update).await,
            Err(error) => Err(Rejected::new(error, update)),
        }
    }

    /// The newest value that was put into a [`latest`](Self::latest) queue and is not yet written,
    /// or else the cache's. A merging queue always gives the cache's.
    ///
    /// # Errors
    ///
    /// As for [`CoherentCache::get`].
    pub async fn get<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<Option<Arc<V>>, Error> {
        let flusher = &self.owner.0;
        let (instance, storage_key) = (flusher.cache.instance(), flusher.cache.storage_key(key)?);
        // No event tells of a `put`, so what a load makes from this cannot be cached.
        if flusher.shows_unwritten() {
            instance.input.note_bypass(Some(instance.keys.bare(&storage_key)));
        }
        match flusher.unwritten_value(&storage_key) {
            Some(value) => Ok(Some(value)),
            None => flusher.cache.get(key).await,
        }
    }

    /// Writes everything that was put before this call. Dropping the future loses nothing.
    ///
    /// # Errors
    ///
    /// After [`attempts`](WriteBehindBuilder::attempts) failures in a row, it takes what is left of
    /// that out of the queue and hands it back. A flush that was waiting for the same updates fails
    /// too, with none.
    pub async fn flush(&self) -> Result<(), Unwritten<K, U>> {
        self.owner.0.flush().await
    }

    /// Refuses further updates, and [flushes](Self::flush). Call it before closing the cache.
    ///
    /// # Errors
    ///
    /// As for `flush`.
    pub async fn close(&self) -> Result<(), Unwritten<K, U>> {
        self.owner.0.close().await
    }

    /// How many updates are queued or being written.
    pub fn pending(&self) -> usize {
        self.owner.0.pending()
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static> Clone
    for WriteBehind<K, V, U>
{
    fn clone(&self) -> Self {
        Self { owner: Arc::clone(&self.owner) }
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static>
    fmt::Debug for WriteBehind<K, V, U>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBehind").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
