use std::{fmt, sync::Arc};

use cocache_api::{BoxFuture, CacheValue, Error, ErrorKind, Loaded, TtlAt};
use parking_lot::Mutex;
use smallvec::smallvec;

use super::{CoherentCache, hit::value_of};
use crate::{
    AsKey,
    audit::Sample,
    key::{PerKey, Tag, Target},
    local::{Declared, ValueTags},
    read::{Entries, Failure, KeyLoad, Load, Loader, Loads, Wanted, is_not_found},
    tasks::boxed,
};

/// Why [`get_with`](CoherentCache::get_with) failed.
#[derive(Clone, Debug)]
pub enum LoadError<E> {
    /// This caller's own loader failed.
    Loader(E),
    /// The cache failed, and the loader was not called.
    Cache(Error),
}

impl<E: From<Error>> LoadError<E> {
    /// Makes either case the loader's own error type, such as `anyhow::Error`.
    ///
    /// ```
    /// # use cocache_core::{BoxError, CoherentCache, LoadError};
    /// # async fn load() -> Result<Option<u32>, BoxError> { Ok(None) }
    /// async fn is_in_stock(stock: &CoherentCache<u64, u32>) -> Result<bool, BoxError> {
    ///     Ok(stock.get_with(&7, load).await.map_err(LoadError::flatten)?.is_some())
    /// }
    /// ```
    pub fn flatten(self) -> E {
        match self {
            Self::Loader(error) => error,
            Self::Cache(error) => error.into(),
        }
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(error) => error.fmt(f),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

impl<E: std::error::Error> std::error::Error for LoadError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Loader(error) => error.source(),
            Self::Cache(error) => error.source(),
        }
    }
}

/// What a read with a loader has come to.
pub(crate) struct LoaderRead<V, E> {
    pub(crate) value: Result<Option<Arc<V>>, LoadError<E>>,
    /// The loader's error, if an old entry has answered in its place.
    #[cfg_attr(not(feature = "macros"), expect(dead_code, reason = "only the macro needs it"))]
    pub(crate) graced_error: Option<E>,
}

/// How far a read gets without waiting.
pub(crate) enum Probe<V> {
    Answered(CacheValue<V>),
    Miss(Target),
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// The value for `key`, from the first tier that has it or else from the source.
    ///
    /// `None` means that the source has no value, or that there is no source and no tier has one.
    /// Concurrent misses share one load, across the whole fleet if the store has leases.
    ///
    /// A load finishes even if every caller has left. Its error reaches all who waited for it, and is
    /// never cached.
    ///
    /// ```
    /// # use cocache_core::CoherentCache;
    /// # use std::io;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::BoxError> {
    /// let find_price = async |id: u64| io::Result::Ok((id == 7).then_some(100));
    /// let prices = CoherentCache::builder("price").source(find_price).build().await?;
    /// assert_eq!(prices.get(&7).await?.as_deref(), Some(&100));
    /// assert_eq!(prices.get(&8).await?, None);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Source`](ErrorKind::Source) or [`Timeout`](ErrorKind::Timeout) if the load fails;
    /// - [`TooLarge`](ErrorKind::TooLarge) if the storage key is longer than 8 KiB;
    /// - [`Reentrant`](ErrorKind::Reentrant) if a load asks for its own key;
    /// - the store's error, only if the cache is [`strict`](crate::CacheBuilder::strict).
    ///
    /// # Panics
    ///
    /// If the source panics while it loads for this caller. Others who wait for that load retry.
    pub async fn get<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<Option<Arc<V>>, Error> {
        let audit = |sample| self.audit_key(key, sample);
        if let Some(value) = self.local_hit(key, &Declared::NOTHING, value_of, audit) {
            return Ok(value);
        }
        Ok(self.read_source(key).await?.and_then(CacheValue::into_value))
    }

    /// [`get`](Self::get) with the expiry, and with a missing entry told from a miss.
    ///
    /// # Errors
    ///
    /// As for `get`.
    pub async fn get_cache<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> Result<Option<CacheValue<V>>, Error> {
        let audit = |sample| self.audit_key(key, sample);
        if let Some(entry) = self.local_hit(key, &Declared::NOTHING, CacheValue::clone, audit) {
            return Ok(Some(entry));
        }
        self.read_source(key).await
    }

    /// When the entry for `key` expires. It loads as [`get`](Self::get) does.
    ///
    /// # Errors
    ///
    /// As for `get`.
    pub async fn get_ttl_at<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Result<Option<TtlAt>, Error> {
        Ok(self.get_cache(key).await?.map(|entry| entry.ttl_at()))
    }

    /// [`get`](Self::get) with a loader in place of the cache's source.
    ///
    /// The loader may borrow. It runs in this task with no timeout, and ends if this future is
    /// dropped. A waiting caller takes over with its own then, or after `load_timeout`. If it
    /// fails, only this caller gets the error: those who waited elect one more loader, and after
    /// that each runs its own. Under `grace`, an [`io::ErrorKind::NotFound`](std::io::ErrorKind) is an
    /// answer, for which no old entry stands in.
    ///
    /// ```
    /// # use cocache_core::CoherentCache;
    /// # use std::io;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::BoxError> {
    /// let names = CoherentCache::<u64, String>::builder("name").build().await?;
    /// let table = ["Ada", "Grace"];
    /// let load = async || io::Result::Ok(table.get(1).map(|name| name.to_string()));
    /// assert_eq!(*names.get_with(&1, load).await?.unwrap(), "Grace");
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The loader's error, or the cache's as for `get`.
    pub async fn get_with<Q, F, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F + Send,
    ) -> Result<Option<Arc<V>>, LoadError<E>>
    where
        Q: AsKey<K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>> + Send,
        E: Send + 'static,
    {
        self.get_declared(key, &[], || async { Ok(loader().await?.map(Loaded::new)) }).await
    }

    /// [`get_with`](Self::get_with) for a loader that says how long its value is to be cached, or
    /// that it is [`uncached`](Loaded::uncached).
    ///
    /// ```
    /// # use cocache_core::{BoxError, CoherentCache, Loaded};
    /// # use std::{io, sync::Arc, time::Duration};
    /// # async fn log_in() -> io::Result<(String, Duration)> { todo!() }
    /// async fn token(tokens: &CoherentCache<(), String>) -> Result<Option<Arc<String>>, BoxError> {
    ///     let load = async || {
    ///         let (token, expires_in) = log_in().await?;
    ///         io::Result::Ok(Some(Loaded::new(token).with_ttl(expires_in)))
    ///     };
    ///     Ok(tokens.get_with_ttl(&(), load).await?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_with`.
    pub async fn get_with_ttl<Q, F, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F + Send,
    ) -> Result<Option<Arc<V>>, LoadError<E>>
    where
        Q: AsKey<K> + ?Sized,
        F: Future<Output = Result<Option<Loaded<V>>, E>> + Send,
        E: Send + 'static,
    {
        self.get_declared(key, &[], loader).await
    }

    pub(super) async fn get_declared<Q, F, E>(
        &self,
        key: &Q,
        tags: &[Tag],
        loader: impl FnOnce() -> F + Send,
    ) -> Result<Option<Arc<V>>, LoadError<E>>
    where
        Q: AsKey<K> + ?Sized,
        F: Future<Output = Result<Option<Loaded<V>>, E>> + Send,
        E: Send + 'static,
    {
        self.instance().note_loader();
        // The audit cannot call a loader that borrows from its caller.
        if let Some(value) = self.local_hit(key, &Declared { tags, of_value: None }, value_of, drop)
        {
            return Ok(value);
        }
        match self.probe_filter(key, tags).map_err(LoadError::Cache)? {
            Probe::Answered(entry) => Ok(entry.into_value()),
            Probe::Miss(miss) => {
                boxed(|| self.read_with(miss, None, is_not_found, loader)).await.value
            }
        }
    }

    /// Asks the local tier, and then the key filter.
    pub(crate) fn probe<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        declared: &Declared<'_, V>,
        on_sample: impl FnOnce(Sample<V>),
    ) -> Result<Probe<V>, Error> {
        self.local_hit(key, declared, CacheValue::clone, on_sample).map_or_else(
            || self.probe_filter(key, declared.tags),
            |entry| Ok(Probe::Answered(entry)),
        )
    }

    #[inline(never)]
    pub(crate) fn probe_filter<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        tags: &[Tag],
    ) -> Result<Probe<V>, Error> {
        let target = self.target(key, tags)?;
        // The filter does not know the rows that a transaction has just inserted, and can be as late as a
        // local copy.
        let missing =
            if self.bypasses_copies() { None } else { self.instance().reader.ask_filter(&target) };
        Ok(missing.map_or(Probe::Miss(target), Probe::Answered))
    }

    /// Boxed, so that a hit does not pay for the size of this future.
    fn read_source<'a, Q: AsKey<K> + ?Sized>(
        &'a self,
        key: &'a Q,
    ) -> BoxFuture<'a, Result<Option<CacheValue<V>>, Error>> {
        Box::pin(async move {
            match self.probe_filter(key, &[])? {
                Probe::Answered(entry) => Ok(Some(entry)),
                Probe::Miss(miss) => Ok(self
                    .read_sources(smallvec![key.to_key()], &[miss])
                    .await?
                    .pop()
                    .flatten()
                    .map(|found| found.entry)),
            }
        })
    }

    /// Reads `misses`, which stand for `keys`.
    pub(super) async fn read_sources(
        &self,
        keys: PerKey<K>,
        misses: &[Target],
    ) -> Result<Entries<V>, Error> {
        let loader = self.source_loader(keys);
        let read = self.instance().reader.read(misses, None, &loader).await;
        let entries = read.map_err(|failure| self.shared_error(failure))?;
        if let Loader::Detached(load) = loader
            && let Some((position, sample)) = self.sample_shared(misses, &entries)
        {
            sample.audit(load, position);
        }
        Ok(entries)
    }

    pub(super) fn source_loader(&self, keys: PerKey<K>) -> Loader<'static, V> {
        match &self.inner.sources {
            Some(sources) => Loader::Detached(self.carry(sources.loader(keys))),
            None => Loader::None,
        }
    }

    pub(crate) async fn read_with<F, E>(
        &self,
        miss: Target,
        of_value: Option<ValueTags<V>>,
        not_found: fn(&E) -> bool,
        loader: impl FnOnce() -> F + Send,
    ) -> LoaderRead<V, E>
    where
        F: Future<Output = Result<Option<Loaded<V>>, E>> + Send,
        E: Send,
    {
        let (loader, kept) = (Mutex::new(Some(loader)), Mutex::new(None));
        let load = |_: Wanted| -> BoxFuture<'_, Loads<V>> {
            let (loader, kept) = (loader.lock().take(), &kept);
            Box::pin(async move {
                // The read of one key ends with its first load, so there is no second call.
                let loaded = loader.ok_or(Failure::CallerOnly { not_found: false })?().await;
                loaded
                    .map(|value| smallvec![KeyLoad::Done(value)])
                    .map_err(|error| Failure::keep(error, not_found, kept))
            })
        };
        let read = self.instance().reader.read(&[miss], of_value, &Loader::Borrowed(&load)).await;
        let mut error = kept.lock().take();
        let value = match read {
            Ok(mut entries) => {
                Ok(entries.pop().flatten().and_then(|found| found.entry.into_value()))
            }
            Err(failure) => Err(error
                .take()
                .map_or_else(|| LoadError::Cache(self.shared_error(failure)), LoadError::Loader)),
        };
        LoaderRead { value, graced_error: error }
    }

    /// Gives the caller's task-local values to a `load` that goes on without it.
    pub(crate) fn carry(&self, load: Arc<Load<'static, V>>) -> Arc<Load<'static, V>> {
        self.inner.carriers.iter().fold(load, |load, carry| carry(load))
    }

    pub(super) fn shared_error(&self, failure: Failure) -> Error {
        match failure {
            Failure::ForAll(error) => error,
            Failure::CallerOnly { .. } => {
                self.instance().monitor.error(ErrorKind::Source, "the loader failed")
            }
        }
    }
}
