use std::{fmt, sync::Arc};

use cocache_api::{
    Cache, CacheGetter, CacheSetter, CacheValue, Error, JoinCache, JoinKeyExtractor, JoinValue,
    WriteOutcome,
};

/// The [`JoinCache`] over any two caches, joins included. Its methods are those of the traits.
///
/// ```
/// use cocache_core::{CacheGetter, CoherentCache, Join};
///
/// struct Product { seller_id: u32 }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), cocache_core::Error> {
/// let products = CoherentCache::<u64, Product>::builder("product").build().await?;
/// let sellers = CoherentCache::<u32, String>::builder("seller").build().await?;
/// products.set(&7, Product { seller_id: 1 }).await?;
/// sellers.set(&1, "Acme".to_owned()).await?;
///
/// let details = Join::new(products, sellers, |product: &Product| product.seller_id);
/// assert_eq!(**details.get(&7).await?.unwrap().second().unwrap(), "Acme");
/// # Ok(())
/// # }
/// ```
pub struct Join<C1, C2, V1, K2> {
    first: C1,
    second: C2,
    extractor: Arc<dyn JoinKeyExtractor<V1, K2>>,
}

impl<C1, C2, V1, K2> Join<C1, C2, V1, K2> {
    /// Reads `first`, and then `second` at the key that `extractor` finds in the first value.
    pub fn new<V2>(
        first: C1,
        second: C2,
        extractor: impl JoinKeyExtractor<V1, K2> + 'static,
    ) -> Self
    where
        C2: Cache<K2, V2>,
        K2: Sync,
        V2: Send + Sync,
    {
        Self { first, second, extractor: Arc::new(extractor) }
    }

    fn second_key(&self, first: Option<&CacheValue<V1>>) -> Option<K2> {
        self.extractor.extract(first?.value()?)
    }

    fn second_side<V2>(&self, pair: &JoinValue<V1, V2>) -> Option<(K2, Arc<V2>)> {
        self.extractor.extract(pair.first()).zip(pair.second().cloned())
    }
}

fn pair<V1, V2>(
    first: CacheValue<V1>,
    second: Option<CacheValue<V2>>,
) -> CacheValue<JoinValue<V1, V2>> {
    let ttl_at =
        second.as_ref().map_or(first.ttl_at(), |second| second.ttl_at().min(first.ttl_at()));
    let second = second.and_then(CacheValue::into_value);
    CacheValue::new(first.into_value().map(|first| JoinValue::new(first, second)), ttl_at)
}

impl<K1, V1, K2, V2, C1, C2> CacheGetter<K1, JoinValue<V1, V2>> for Join<C1, C2, V1, K2>
where
    K1: Sync,
    K2: Send + Sync,
    V1: Send + Sync,
    V2: Send + Sync,
    C1: CacheGetter<K1, V1>,
    C2: CacheGetter<K2, V2>,
{
    async fn get_cache(&self, key: &K1) -> Result<Option<CacheValue<JoinValue<V1, V2>>>, Error> {
        let first = self.first.get_cache(key).await?;
        let second = match self.second_key(first.as_ref()) {
            Some(key) => self.second.get_cache(&key).await?,
            None => None,
        };
        Ok(first.map(|first| pair(first, second)))
    }

    /// Two batch reads, however many keys there are.
    async fn get_cache_many(
        &self,
        keys: &[K1],
    ) -> Result<Vec<Option<CacheValue<JoinValue<V1, V2>>>>, Error> {
        let firsts = self.first.get_cache_many(keys).await?;
        let keys: Vec<_> = firsts.iter().map(|first| self.second_key(first.as_ref())).collect();
        let refers: Vec<_> = keys.iter().map(Option::is_some).collect();
        let keys: Vec<_> = keys.into_iter().flatten().collect();
        let mut seconds = self.second.get_cache_many(&keys).await?.into_iter();
        let join = |(first, refers): (Option<_>, bool)| {
            Some(pair(first?, if refers { seconds.next().flatten() } else { None }))
        };
        Ok(firsts.into_iter().zip(refers).map(join).collect())
    }
}

/// A pair without a second value leaves the second cache as it is.
impl<K1, V1, K2, V2, C1, C2> CacheSetter<K1, JoinValue<V1, V2>> for Join<C1, C2, V1, K2>
where
    K1: Sync,
    K2: Send + Sync,
    V1: Send + Sync,
    V2: Send + Sync,
    C1: Cache<K1, V1>,
    C2: Cache<K2, V2>,
{
    async fn set(
        &self,
        key: &K1,
        pair: impl Into<Arc<JoinValue<V1, V2>>> + Send,
    ) -> Result<WriteOutcome, Error> {
        let pair = pair.into();
        let second = async {
            match self.second_side(&pair) {
                Some((key, second)) => self.second.set(&key, second).await,
                None => Ok(WriteOutcome::Applied),
            }
        };
        both(self.first.set(key, Arc::clone(pair.first())), second).await
    }

    async fn set_cache(
        &self,
        key: &K1,
        entry: CacheValue<JoinValue<V1, V2>>,
    ) -> Result<WriteOutcome, Error> {
        let first = CacheValue::from_arc(
            entry.value().map(|pair| Arc::clone(pair.first())),
            entry.ttl_at(),
        );
        let second = async {
            match entry.value().and_then(|pair| self.second_side(pair)) {
                Some((key, second)) => {
                    self.second
                        .set_cache(&key, CacheValue::from_arc(Some(second), entry.ttl_at()))
                        .await
                }
                None => Ok(WriteOutcome::Applied),
            }
        };
        both(self.first.set_cache(key, first), second).await
    }

    async fn evict(&self, key: &K1) -> Result<WriteOutcome, Error> {
        self.first.evict(key).await
    }
}

impl<K1, V1, K2, V2, C1, C2> JoinCache<K1, V1, K2, V2> for Join<C1, C2, V1, K2>
where
    K1: Sync,
    K2: Send + Sync,
    V1: Send + Sync,
    V2: Send + Sync,
    C1: Cache<K1, V1>,
    C2: Cache<K2, V2>,
{
    async fn evict_both(&self, first: &K1, second: &K2) -> Result<WriteOutcome, Error> {
        both(self.first.evict(first), self.second.evict(second)).await
    }
}

/// Begins both changes in the first poll, so that a caller who leaves cannot split them.
async fn both(
    first: impl Future<Output = Result<WriteOutcome, Error>>,
    second: impl Future<Output = Result<WriteOutcome, Error>>,
) -> Result<WriteOutcome, Error> {
    let (first, second) = tokio::join!(first, second);
    Ok(first?.and(second?))
}

impl<C1: Clone, C2: Clone, V1, K2> Clone for Join<C1, C2, V1, K2> {
    fn clone(&self) -> Self {
        Self {
            first: self.first.clone(),
            second: self.second.clone(),
            extractor: Arc::clone(&self.extractor),
        }
    }
}

impl<C1: fmt::Debug, C2: fmt::Debug, V1, K2> fmt::Debug for Join<C1, C2, V1, K2> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join")
            .field("first", &self.first)
            .field("second", &self.second)
            .finish_non_exhaustive()
    }
}
