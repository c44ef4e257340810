use std::sync::Arc;

use cocache_api::{CacheValue, Error};
use foldhash::HashMap;

use super::{CoherentCache, read::Probe};
use crate::{
    AsKey,
    key::Target,
    local::{Declared, Found},
};

/// A batch after the local tier has answered what it can.
pub(crate) struct Probed<V> {
    /// For each key as asked: its entry, or its place among the misses.
    asked: Vec<Result<CacheValue<V>, usize>>,
    /// The distinct keys that are left.
    pub(crate) misses: Vec<Target>,
    /// For each miss, the position at which it was first asked for.
    pub(crate) positions: Vec<usize>,
}

impl<V> Probed<V> {
    pub(crate) fn new(
        probes: impl Iterator<Item = Result<Probe<V>, Error>>,
    ) -> Result<Self, Error> {
        let mut batch = Self {
            asked: Vec::with_capacity(probes.size_hint().0),
            misses: Vec::new(),
            positions: Vec::new(),
        };
        let mut places = HashMap::default();
        for (position, probe) in probes.enumerate() {
            let asked = match probe? {
                Probe::Answered(entry) => Ok(entry),
                Probe::Miss(miss) => {
                    // A batch of hits needs no room, and after one miss more are likely.
                    if batch.misses.is_empty() {
                        let left = batch.asked.capacity() - position;
                        places.reserve(left);
                        batch.misses.reserve(left);
                        batch.positions.reserve(left);
                    }
                    Err(*places.entry(Arc::clone(&miss.key)).or_insert_with(|| {
                        batch.misses.push(miss);
                        batch.positions.push(position);
                        batch.misses.len() - 1
                    }))
                }
            };
            batch.asked.push(asked);
        }
        Ok(batch)
    }

    /// The entries in the order asked, given one for each miss.
    pub(crate) fn complete(
        self,
        read: &[Option<Found<V>>],
    ) -> impl Iterator<Item = Option<CacheValue<V>>> {
        self.asked.into_iter().map(|asked| {
            asked.map_or_else(|miss| read[miss].as_ref().map(|found| found.entry.clone()), Some)
        })
    }
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// One answer of [`get`](Self::get) for each key, in the same order and with the same
    /// guarantees. Keys may repeat.
    ///
    /// What the local tier lacks is read from the shared tier in chunks, and what that lacks is
    /// loaded with one call of the [`batch_source`](crate::CacheBuilder::batch_source). Keys that
    /// another reader is loading are waited for.
    ///
    /// A chunk has 256 keys in Redis. Without a batch source, `source` is called for 16 keys at a time,
    /// and each call has its own `load_timeout`. A batch that fails does not fail other callers who
    /// asked for only some of its keys.
    ///
    /// ```
    /// # use cocache_core::CoherentCache;
    /// # use std::io;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::BoxError> {
    /// let find_price = async |id: u64| io::Result::Ok((id == 7).then_some(100));
    /// let prices = CoherentCache::builder("price").source(find_price).build().await?;
    /// let found = prices.get_many(&[7, 8, 7]).await?;
    /// assert_eq!(found, [Some(100.into()), None, Some(100.into())]);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get`. One failure fails the batch, and what has been loaded by then is kept.
    pub fn get_many<'k, Q: AsKey<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> impl Future<Output = Result<Vec<Option<Arc<V>>>, Error>> + Send {
        let keys = keys.into_iter().collect();
        async move {
            Ok(self.read_many(keys).await?.into_iter().map(|entry| entry?.into_value()).collect())
        }
    }

    pub(super) async fn read_many<Q: AsKey<K> + ?Sized>(
        &self,
        keys: Vec<&Q>,
    ) -> Result<Vec<Option<CacheValue<V>>>, Error> {
        let probe = |key| self.probe(key, &Declared::NOTHING, |sample| self.audit_key(key, sample));
        let batch = Probed::new(keys.iter().copied().map(probe))?;
        let owned = batch.positions.iter().map(|&position| keys[position].to_key()).collect();
        let read = self.read_sources(owned, &batch.misses).await?;
        Ok(batch.complete(&read).collect())
    }
}
