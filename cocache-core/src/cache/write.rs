use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{CacheValue, Error, WriteOutcome};
use futures_util::future::OptionFuture;

use super::{CoherentCache, tagged::WriteThrough};
use crate::{
    AsKey, CacheKey, UpdateError,
    clock::Backoff,
    derived::WriteReads,
    key::{PerKey, StorageKey, Target},
    transaction::Changes,
    write::{Fence, WriteGuard},
};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// Drops `key` from every tier and instance. Call it after the source has changed.
    ///
    /// If the process may die between the commit and this call, use [`update`](Self::update).
    ///
    /// ```
    /// # use cocache_core::{CoherentCache, Error, WriteOutcome};
    /// async fn on_renamed(names: &CoherentCache<u64, String>, id: u64) -> Result<(), Error> {
    ///     if names.evict(&id).await? == WriteOutcome::Queued {
    ///         println!("other instances can serve the old name until Redis is back");
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If the storage key is too long. A store or bus that fails gives [`Queued`](WriteOutcome::Queued),
    /// or [`Unfenced`](crate::ErrorKind::Unfenced) in a transaction scope if the cache requires its fences.
    pub async fn evict<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<WriteOutcome, Error> {
        self.instance().writer.try_evict(vec![self.storage_key(key)?]).await
    }

    /// [`evict`](Self::evict) for many keys, in chunks.
    ///
    /// # Errors
    ///
    /// If a storage key is too long. The other keys are evicted all the same.
    pub fn evict_many<'k, Q: AsKey<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send {
        let (keys, too_long) = self.distinct(keys.into_iter().map(|key| (key, ())));
        async move {
            let outcome = self.instance().writer.try_evict(keys.into_keys().collect()).await?;
            too_long.map_or(Ok(outcome), Err)
        }
    }

    /// Evicts `key` after `delay`, as the second half of a delayed double delete. It returns at
    /// once, and [`close`](Self::close) does not forget it.
    ///
    /// # Errors
    ///
    /// If the storage key is too long, or the cache is [`Closed`](crate::ErrorKind::Closed).
    pub fn evict_after<Q: AsKey<K> + ?Sized>(&self, key: &Q, delay: Duration) -> Result<(), Error> {
        let (instance, key) = (self.instance(), self.storage_key(key)?);
        if instance.local.is_closed() {
            return Err(instance.monitor.error(
                crate::ErrorKind::Closed,
                "the cache is closed, so `evict_after` has scheduled nothing: use `evict`",
            ));
        }
        instance.tasks.worker.follow_caller();
        instance.backlog.evict_after([key], delay);
        Ok(())
    }

    /// Caches `value` for the cache's `ttl`, and makes every instance drop its copy.
    ///
    /// When it races another write of the key, the last to arrive wins, whatever the source holds.
    /// [`write_through`](Self::write_through) is the safe form. Under a fence it only evicts.
    ///
    /// ```
    /// # use cocache_core::CoherentCache;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::BoxError> {
    /// let sessions = CoherentCache::<String, u64>::builder("session").build().await?;
    /// sessions.set("f81d4fae", 7).await?;
    /// assert_eq!(sessions.get("f81d4fae").await?.as_deref(), Some(&7));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the storage key is too long, or the value is too large, cannot be encoded or has too many
    /// tags; the old value is then evicted. A store or bus that fails gives [`Queued`](WriteOutcome::Queued),
    /// and what is queued is an eviction.
    ///
    /// A cache without a source could not load an evicted value again. So it refuses, and changes
    /// nothing, inside a [`transaction`](crate::transaction) scope and while its queue is full.
    pub async fn set<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        value: impl Into<Arc<V>>,
    ) -> Result<WriteOutcome, Error> {
        self.set_cache(key, self.instance().expiry.entry(Some(value.into()), None)).await
    }

    /// [`set`](Self::set) for exactly `ttl`. Zero evicts. `Duration::MAX` is a century, or for ever if
    /// the cache's `ttl` is that too.
    ///
    /// # Errors
    ///
    /// As for `set`.
    pub async fn set_with_ttl<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        value: impl Into<Arc<V>>,
        ttl: Duration,
    ) -> Result<WriteOutcome, Error> {
        self.set_cache(key, self.instance().expiry.entry(Some(value.into()), Some(ttl))).await
    }

    /// [`set`](Self::set) for an entry, which may be a missing one. An expired entry evicts.
    ///
    /// # Errors
    ///
    /// As for `set`.
    pub async fn set_cache<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        entry: CacheValue<V>,
    ) -> Result<WriteOutcome, Error> {
        let entry = self.instance().expiry.with_an_end(entry);
        self.instance().writer.set(vec![(self.target(key, &[])?, entry)]).await
    }

    /// [`set`](Self::set) for many keys, in chunks. If a key repeats, its last value counts.
    ///
    /// # Errors
    ///
    /// As for `set`. The other keys are set all the same.
    pub fn set_many<Q: AsKey<K>>(
        &self,
        values: impl IntoIterator<Item = (Q, impl Into<Arc<V>>)>,
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send {
        let values: Vec<_> = values.into_iter().map(|(key, value)| (key, value.into())).collect();
        let (entries, too_long) = self.distinct(values.iter().map(|(key, value)| {
            (key, (self.key_tags(key), self.instance().expiry.entry(Some(Arc::clone(value)), None)))
        }));
        async move {
            let entries = entries
                .into_iter()
                .map(|(key, (tags, entry))| (Target { key, tags }, entry))
                .collect();
            let outcome = self.instance().writer.set(entries).await?;
            too_long.map_or(Ok(outcome), Err)
        }
    }

    /// Runs `write`, which changes `key` in the source and commits, behind a fence, and returns its
    /// result unchanged.
    ///
    /// The old value is gone before `write` starts, and no instance caches the key until it has
    /// ended. So nothing stale is left even if this future is dropped or the process dies, provided
    /// that the commit lands within `fence_ttl` of that. A store that fails does not stop the write; see
    /// [`Stats::queued_writes`](crate::Stats::queued_writes). In a cache that
    /// [requires its fences](crate::CacheBuilder::require_fences), it waits for the store, and
    /// [`try_update`](Self::try_update) fails.
    ///
    /// ```
    /// # use std::io;
    /// # async fn save_name(_: u64, _: &str) -> io::Result<()> { Ok(()) }
    /// async fn rename(names: &cocache_core::CoherentCache<u64, String>) -> io::Result<()> {
    ///     names.update(&7, save_name(7, "Ada")).await // UPDATE ..., and COMMIT
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Only those of `write`. Since its commit may be on its way regardless, the key stays uncached for
    /// `fence_ttl`, and is then evicted at doubling intervals. To spare it that after an error which
    /// cannot have committed, return that error inside `Ok`.
    pub async fn update<Q: AsKey<K> + ?Sized, T, E>(
        &self,
        key: &Q,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.begin_write([key]).await.around(write, |_| None).await
    }

    /// [`update`](Self::update) for a cache that [requires its fences](crate::CacheBuilder::require_fences).
    ///
    /// ```
    /// # use cocache_core::{BoxError, CoherentCache, UpdateError};
    /// # async fn delete_role(_: u64) -> Result<(), BoxError> { Ok(()) }
    /// async fn revoke(roles: &CoherentCache<u64, String>, user: u64) -> Result<(), BoxError> {
    ///     roles.try_update(&user, delete_role(user)).await.map_err(UpdateError::flatten)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Write`](UpdateError::Write) as for `update`. [`Cache`](UpdateError::Cache) if the fence is
    /// not up, in which case `write` has not been started.
    pub async fn try_update<Q: AsKey<K> + ?Sized, T, E>(
        &self,
        key: &Q,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, UpdateError<E>> {
        let guard = self.try_begin_write([key]).await.map_err(UpdateError::Cache)?;
        guard.around(write, |_| None).await.map_err(UpdateError::Write)
    }

    /// [`update`](Self::update) that also caches the value that `write` returns, unless another
    /// write of the key overlapped it, it took longer than a third of `fence_ttl`, the value has a new
    /// tag, or `replica_lag` is set. `T` is `V` or `Arc<V>`.
    ///
    /// Only a load can record that a value was made from other cached values. So this
    /// only evicts if `write` or this cache's loads read a cache, outside [`untracked`](crate::untracked).
    ///
    /// ```
    /// # use cocache_core::CoherentCache;
    /// # use std::io;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::BoxError> {
    /// let prices = CoherentCache::<u64, u32>::builder("price").build().await?;
    /// prices.write_through(&7, async { io::Result::Ok(120) }).await?; // UPDATE ... RETURNING cents
    /// assert_eq!(prices.get(&7).await?.as_deref(), Some(&120));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `update`.
    pub async fn write_through<Q, T, E>(
        &self,
        key: &Q,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E>
    where
        Q: AsKey<K> + ?Sized,
        T: Clone + Into<Arc<V>>,
    {
        let through = self.saving(key).await;
        self.save(self.begin_write([key]).await, through, write).await
    }

    /// [`write_through`](Self::write_through) for a cache that requires its fences.
    ///
    /// # Errors
    ///
    /// As for [`try_update`](Self::try_update).
    pub async fn try_write_through<Q, T, E>(
        &self,
        key: &Q,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, UpdateError<E>>
    where
        Q: AsKey<K> + ?Sized,
        T: Clone + Into<Arc<V>>,
    {
        let through = self.saving(key).await;
        let guard = self.try_begin_write([key]).await.map_err(UpdateError::Cache)?;
        self.save(guard, through, write).await.map_err(UpdateError::Write)
    }

    /// `None` for a key that is too long to be cached.
    async fn saving<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Option<WriteThrough> {
        let through = self.target(key, &[]).ok().map(|target| self.before_write_through(target));
        OptionFuture::from(through).await
    }

    async fn save<T: Clone + Into<Arc<V>>, E>(
        &self,
        guard: WriteGuard<V>,
        through: Option<WriteThrough>,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let write = WriteReads::collect(through.as_ref().map(|it| &it.reads), write);
        guard.around(write, |saved| Some(self.saved(through?, saved.clone().into()))).await
    }

    /// Fences `keys` for a transaction. Call it before the commit, and
    /// [`finish`](WriteGuard::finish) the guard after it.
    ///
    /// It cannot fail: a key that is too long is never cached, and a store that fails has its
    /// evictions queued. A cache that requires its fences waits for the store.
    ///
    /// ```
    /// # use std::io;
    /// # async fn move_stock(_: u64, _: u64) -> io::Result<()> { Ok(()) }
    /// async fn transfer(stock: &cocache_core::CoherentCache<u64, u32>) -> io::Result<()> {
    ///     let write = stock.begin_write([&7, &8]).await;
    ///     move_stock(7, 8).await?; // after an error the guard is dropped, which is safe
    ///     write.finish().await;
    ///     Ok(())
    /// }
    /// ```
    pub fn begin_write<'k, Q: AsKey<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = WriteGuard<V>> + Send {
        let (keys, _) = self.distinct(keys.into_iter().map(|key| (key, ())));
        self.fence_patiently(keys.into_keys().collect())
    }

    /// [`begin_write`](Self::begin_write) for a cache that requires its fences.
    ///
    /// # Errors
    ///
    /// [`Unfenced`](crate::ErrorKind::Unfenced) if they are not up. Do not commit then.
    pub fn try_begin_write<'k, Q: AsKey<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<WriteGuard<V>, Error>> + Send {
        let (keys, _) = self.distinct(keys.into_iter().map(|key| (key, ())));
        async { self.fence_keys(keys.into_keys()).await.checked().await }
    }

    /// For a caller that cannot be refused, and so waits until required fences are up.
    async fn fence_patiently(&self, keys: PerKey<StorageKey>) -> WriteGuard<V> {
        let mut backoff = Backoff::for_outage();
        loop {
            match self.fence_keys(keys.iter().cloned()).await.checked().await {
                Ok(guard) => return guard,
                Err(error) => self.instance().monitor.waiting_for_fence(error),
            }
            backoff.pause().await;
        }
    }

    /// Fences keys and tags side by side. The guard knows whether required fences are up.
    pub(crate) async fn fence(&self, keys: Changes, tags: Changes) -> WriteGuard<V> {
        let handle = self.inner.tags.as_ref().filter(|_| !tags.is_empty());
        let (keys, tags) = tokio::join!(
            Fence::begin(&self.instance().writer, keys),
            OptionFuture::from(handle.map(|handle| Box::pin(handle.fence(tags))))
        );
        WriteGuard::new(Some(keys), tags, Arc::clone(&self.inner) as _)
    }

    pub(crate) fn fence_keys<I: IntoIterator<Item = StorageKey>>(
        &self,
        keys: I,
    ) -> impl Future<Output = WriteGuard<V>> + Send + use<'_, K, V, I> {
        self.fence(Changes::of_keys(keys), Changes::default())
    }

    /// Drops this instance's local copies, and nothing else.
    pub fn clear_local(&self) {
        self.instance().local.reset();
    }

    /// Evicts every key under this cache's prefix, on every instance. No load that began before it
    /// can fill after it, if the store has leases. It takes as long as the store needs to go
    /// through its keys.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if the prefix is empty, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the store or the bus cannot clear.
    pub async fn clear(&self) -> Result<WriteOutcome, Error> {
        self.instance().writer.clear("").await
    }

    /// [`clear`](Self::clear) for the keys whose first part is exactly `part`, such as one tenant's.
    ///
    /// `"acme"` reaches `("acme", 7)` and leaves `("acme2", 7)` alone, and no sign in it is a pattern. Every
    /// instance drops all its local copies, and reads the other keys from the shared tier again.
    ///
    /// ```
    /// # use cocache_core::{CoherentCache, Error};
    /// async fn forget(tickets: &CoherentCache<(String, u64), String>, org: &str) -> Result<(), Error> {
    ///     tickets.clear_under(org).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `clear`, or if a cache with neither a source nor a shared tier would lose its other values. The
    /// first part of a key that is a plain string ends at its first `:`, so there `part` may have no `:` or `\`.
    pub fn clear_under(
        &self,
        part: &(impl CacheKey + ?Sized),
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send {
        let start = self.instance().keys.under(part);
        async move { self.instance().writer.clear_under(&start?).await }
    }

    /// The last item for each storage key, and the error of a key that was left out.
    fn distinct<'k, Q: AsKey<K> + ?Sized + 'k, T>(
        &self,
        items: impl Iterator<Item = (&'k Q, T)>,
    ) -> (BTreeMap<StorageKey, T>, Option<Error>) {
        let (mut distinct, mut too_long) = (BTreeMap::new(), None);
        for (key, item) in items {
            match self.storage_key(key) {
                Ok(key) => drop(distinct.insert(key, item)),
                Err(error) => too_long = Some(error),
            }
        }
        (distinct, too_long)
    }
}
