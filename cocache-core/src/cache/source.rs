//! The cache's own source, and the adapters that make one from a closure.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use async_trait::async_trait;
use cocache_api::{BoxError, CacheSource, Error, ErrorKind, Loaded};
use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::read::{Failure, Loads, Origin};

/// How many keys of a batch are loaded side by side when there is no batch source.
const CONCURRENT_LOADS: usize = 16;

pub(super) struct Sources<K, V>(Arc<Routes<K, V>>);

struct Routes<K, V> {
    cache_name: Arc<str>,
    one: Arc<dyn CacheSource<K, V>>,
    many: Arc<dyn CacheSource<K, V>>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> Sources<K, V> {
    /// Either source stands in for the other.
    pub(super) fn new(
        cache_name: Arc<str>,
        one: Option<Arc<dyn CacheSource<K, V>>>,
        many: Option<Arc<dyn CacheSource<K, V>>>,
    ) -> Option<Self> {
        let one = one.or_else(|| many.clone())?;
        let many = many.unwrap_or_else(|| Arc::clone(&one));
        Some(Self(Arc::new(Routes { cache_name, one, many })))
    }

    pub(super) fn origin(&self, keys: Vec<K>) -> Origin<'static, V> {
        let routes = Arc::clone(&self.0);
        Origin::Source(Arc::new(move |positions| {
            let keys: Vec<K> =
                positions.into_iter().map(|position| keys[position].clone()).collect();
            let routes = Arc::clone(&routes);
            Box::pin(async move { routes.load(&keys).await })
        }))
    }
}

impl<K: Sync, V: Send + Sync> Routes<K, V> {
    async fn load(&self, keys: &[K]) -> Loads<V> {
        let loaded = match keys {
            [key] => self.one.load(key).await.map(|value| vec![value]),
            _ => self.many.load_many(keys).await,
        };
        let cause = match loaded {
            Ok(values) if values.len() == keys.len() => return Ok(values),
            Ok(values) => {
                format!("`load_many` gave {} answers for {} keys", values.len(), keys.len()).into()
            }
            Err(cause) => cause,
        };
        Err(Failure::Shared(
            Error::new(ErrorKind::Source, cause).in_cache(Arc::clone(&self.cache_name)),
        ))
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

    async fn load_many(&self, keys: &[K]) -> Result<Vec<Option<Loaded<V>>>, BoxError> {
        let mut values: Vec<_> = keys.iter().map(|_| None).collect();
        let (mut queued, mut running) = (keys.iter().enumerate(), FuturesUnordered::new());
        loop {
            for (position, key) in queued.by_ref().take(CONCURRENT_LOADS - running.len()) {
                running.push(async move { (position, self.load(key).await) });
            }
            match running.next().await {
                Some((position, value)) => values[position] = value?,
                None => return Ok(values),
            }
        }
    }
}

/// A closure that loads many keys, and leaves out those that it does not find.
pub(super) struct BatchFn<L>(pub(super) L);

#[async_trait]
impl<K, V, M, E, F, L> CacheSource<K, V> for BatchFn<L>
where
    K: Clone + Eq + Hash + Sync,
    V: Send + Sync,
    M: IntoIterator<Item = (K, V)>,
    E: Into<BoxError>,
    F: Future<Output = Result<M, E>> + Send,
    L: Fn(Vec<K>) -> F + Send + Sync,
{
    async fn load(&self, key: &K) -> Result<Option<Loaded<V>>, BoxError> {
        Ok(self.load_many(std::slice::from_ref(key)).await?.pop().flatten())
    }

    async fn load_many(&self, keys: &[K]) -> Result<Vec<Option<Loaded<V>>>, BoxError> {
        let load = self.0(keys.to_vec());
        let mut found: HashMap<K, V> = load.await.map_err(Into::into)?.into_iter().collect();
        Ok(keys.iter().map(|key| found.remove(key).map(Loaded::new)).collect())
    }
}
