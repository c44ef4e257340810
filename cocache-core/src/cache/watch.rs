//! One key's value as a stream.

use std::sync::Arc;

use cocache_api::Error;
use smallvec::smallvec;

use super::CoherentCache;
use crate::{
    AsKey,
    derived::{Watch, watch_while},
    read::Loader,
};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// The value for `key` now, and again after each change on any instance. It is for feature flags and settings.
    ///
    /// It misses no last change, even through an expiry or a lost subscription. All watchers of a key share
    /// each load. A value that is made from other cached values changes with them. The stream ends when the
    /// cache is [closed](Self::close), and keeps it open until then.
    ///
    /// ```
    /// use cocache_core::CoherentCache;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::Error> {
    /// let flags = CoherentCache::<String, bool>::builder("flag").build().await?;
    /// let mut checkout = flags.watch("checkout");
    /// assert_eq!(checkout.next().await.unwrap()?, None);
    ///
    /// flags.set("checkout", true).await?;
    /// assert_eq!(checkout.next().await.unwrap()?.as_deref(), Some(&true));
    /// # Ok(())
    /// # }
    /// ```
    pub fn watch<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Watch<Option<Arc<V>>, Error> {
        // It is made here, so that it gets the caller's task-local values.
        let loader: Arc<Loader<'static, V>> = self.source_loader(smallvec![key.to_key()]).into();
        let (cache, target) = (self.clone(), self.target(key, &[]));
        watch_while(&self.instance().tasks.runtime(), move || {
            let (cache, target, loader) = (cache.clone(), target.clone(), Arc::clone(&loader));
            (!cache.instance().local.is_closed()).then_some(async move {
                let read = cache.instance().reader.read(&[target?], None, &loader).await;
                let found = read.map_err(|failure| cache.shared_error(failure))?.pop().flatten();
                Ok(found.and_then(|found| found.entry.into_value()))
            })
        })
    }
}
