//! The cache's own source: which of the user's functions a load calls, and for how long.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use async_trait::async_trait;
use cocache_api::{BoxError, CacheSource, Error, ErrorKind, Loaded};
use futures_util::{StreamExt, stream::FuturesUnordered};
use smallvec::smallvec;

use super::rows::match_rows;
use crate::{
    derived::for_key,
    key::{PerKey, StorageKey},
    read::{Failure, KeyLoad, Load, LoadLimits, Loads},
};

/// How many keys of a batch are loaded side by side when there is no batch source.
const CONCURRENT_LOADS: usize = 16;

pub(super) enum Source<K, V> {
    /// It loads one key a call.
    Closure(Box<dyn CacheSource<K, V>>),
    /// It may have a `load_many` of its own.
    Custom(Box<dyn CacheSource<K, V>>),
}

/// Loads many keys in one call. `keys` are the storage keys of `ids`.
#[async_trait]
pub(super) trait BatchSource<K, V>: Send + Sync {
    async fn load(&self, ids: &[K], keys: &[&StorageKey]) -> Result<PerKey<KeyLoad<V>>, BoxError>;
}

pub(super) struct Sources<K, V> {
    cache_name: Arc<str>,
    limits: Arc<LoadLimits>,
    single: Option<Source<K, V>>,
    batch: Option<Box<dyn BatchSource<K, V>>>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> Sources<K, V> {
    /// `None` if there is neither. Either one stands in for the other.
    pub(super) fn new(
        cache_name: Arc<str>,
        limits: Arc<LoadLimits>,
        single: Option<Source<K, V>>,
        batch: Option<Box<dyn BatchSource<K, V>>>,
    ) -> Option<Arc<Self>> {
        (single.is_some() || batch.is_some())
            .then(|| Arc::new(Self { cache_name, limits, single, batch }))
    }

    /// For a read of `ids`.
    pub(super) fn loader(self: &Arc<Self>, ids: PerKey<K>) -> Arc<Load<'static, V>> {
        let sources = Arc::clone(self);
        Arc::new(move |wanted| {
            let ids: PerKey<K> =
                wanted.iter().map(|(position, _)| ids[*position].clone()).collect();
            let sources = Arc::clone(&sources);
            Box::pin(async move {
                let keys: PerKey<_> = wanted.iter().map(|(_, key)| key).collect();
                sources.load(&ids, &keys).await
            })
        })
    }

    async fn load(&self, ids: &[K], keys: &[&StorageKey]) -> Loads<V> {
        match (&self.single, &self.batch) {
            (Some(Source::Closure(single) | Source::Custom(single)), _) if ids.len() == 1 => {
                Ok(smallvec![self.load_one(&**single, &ids[0]).await])
            }
            (_, Some(batch)) => self.load_batch(&**batch, ids, keys).await,
            (Some(Source::Custom(custom)), None) => self.load_many(&**custom, ids).await,
            (Some(Source::Closure(single)), None) => {
                let load = |at: usize| for_key(keys[at], self.load_one(&**single, &ids[at]));
                Ok(load_each(ids.len(), CONCURRENT_LOADS, load).await)
            }
            (None, None) => Ok(ids.iter().map(|_| KeyLoad::Unknown).collect()),
        }
    }

    async fn load_one(&self, source: &dyn CacheSource<K, V>, id: &K) -> KeyLoad<V> {
        self.call(source.load(id)).await.map_or_else(KeyLoad::Failed, KeyLoad::Done)
    }

    async fn load_batch(
        &self,
        batch: &dyn BatchSource<K, V>,
        ids: &[K],
        keys: &[&StorageKey],
    ) -> Loads<V> {
        let mut loads = self.call(batch.load(ids, keys)).await.map_err(Failure::ForAll)?;
        // Only a call for one key can say which row belongs to a key that is spelled differently.
        if let Some(Source::Closure(single) | Source::Custom(single)) = &self.single {
            let unknown: Vec<_> =
                (0..ids.len()).filter(|&at| matches!(loads[at], KeyLoad::Unknown)).collect();
            let load = |at: usize| self.load_one(&**single, &ids[unknown[at]]);
            let again = load_each(unknown.len(), CONCURRENT_LOADS, load).await;
            for (at, load) in unknown.into_iter().zip(again) {
                loads[at] = load;
            }
        }
        Ok(loads)
    }

    async fn load_many(&self, source: &dyn CacheSource<K, V>, ids: &[K]) -> Loads<V> {
        match self.call(source.load_many(ids)).await {
            Ok(values) if values.len() == ids.len() => {
                Ok(values.into_iter().map(KeyLoad::Done).collect())
            }
            Ok(values) => {
                let cause =
                    format!("`load_many` gave {} answers for {} keys", values.len(), ids.len());
                Err(Failure::ForAll(self.error(ErrorKind::Source, cause)))
            }
            // The provided `load_many` is many calls in one, and would time out on every try.
            Err(error) if error.kind() == ErrorKind::Timeout => {
                Ok(load_each(ids.len(), 1, |at| self.load_one(source, &ids[at])).await)
            }
            Err(error) => Err(Failure::ForAll(error)),
        }
    }

    /// One call of the user's code, within `load_timeout`.
    async fn call<T>(&self, call: impl Future<Output = Result<T, BoxError>>) -> Result<T, Error> {
        self.limits.in_time(call).await?.map_err(|cause| self.error(ErrorKind::Source, cause))
    }

    fn error(&self, kind: ErrorKind, cause: impl Into<BoxError>) -> Error {
        Error::new(kind, cause).in_cache(Arc::clone(&self.cache_name))
    }
}

/// One call of `load` for each of so many `keys`, each with its own timeout. After a failure it starts no more.
async fn load_each<V, F: Future<Output = KeyLoad<V>>>(
    keys: usize,
    concurrency: usize,
    load: impl Fn(usize) -> F,
) -> PerKey<KeyLoad<V>> {
    let mut loads: PerKey<_> = (0..keys).map(|_| KeyLoad::Unknown).collect();
    let (mut queued, mut running) = (0..keys, FuturesUnordered::new());
    loop {
        for position in queued.by_ref().take(concurrency - running.len()) {
            let load = load(position);
            running.push(async move { (position, load.await) });
        }
        let Some((position, load)) = running.next().await else { return loads };
        if matches!(load, KeyLoad::Failed(_)) {
            queued = 0..0;
        }
        loads[position] = load;
    }
}

/// A closure that loads one key.
pub(super) struct KeyFn<L>(pub(super) L);

#[async_trait]
impl<K, V, E, F, L> CacheSource<K, V> for KeyFn<L>
where
    K: Clone + Sync,
    V: Send + Sync,
    E: Into<BoxError>,
    F: Future<Output = Result<Option<V>, E>> + Send,
    L: Fn(K) -> F + Send + Sync,
{
    async fn load(&self, key: &K) -> Result<Option<Loaded<V>>, BoxError> {
        Ok(self.0(key.clone()).await.map_err(Into::into)?.map(Loaded::new))
    }
}

/// A closure that loads many keys, and leaves out those that it does not find.
pub(super) struct BatchFn<L>(pub(super) L);

#[async_trait]
impl<K, V, M, E, F, L> BatchSource<K, V> for BatchFn<L>
where
    K: Clone + Eq + Hash + Sync,
    V: Send + Sync,
    M: IntoIterator<Item = (K, V)>,
    E: Into<BoxError>,
    F: Future<Output = Result<M, E>> + Send,
    L: Fn(Vec<K>) -> F + Send + Sync,
{
    async fn load(&self, ids: &[K], keys: &[&StorageKey]) -> Result<PerKey<KeyLoad<V>>, BoxError> {
        let load = self.0(ids.to_vec());
        let mut rows: HashMap<K, V> = load.await.map_err(Into::into)?.into_iter().collect();
        Ok(match_rows(ids, keys, &mut rows))
    }
}
