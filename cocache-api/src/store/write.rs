use std::time::Duration;

use crate::{CacheValue, DistributedCache, Error, ErrorKind, Record, RecordWrite, Token};

/// One write in a batch. Each stands for the store's method of the same name.
#[derive(Debug)]
#[non_exhaustive]
pub enum StoreWrite<V> {
    /// [`CacheStore::set`](crate::CacheStore::set).
    Set(CacheValue<V>),
    /// [`CacheStore::evict`](crate::CacheStore::evict).
    Evict,
    /// [`DistributedCache::expire`], with its `ttl`.
    Expire(Duration),
    /// [`DistributedCache::fill`].
    Fill(Token, CacheValue<V>),
    /// [`DistributedCache::release`].
    Release(Token),
    /// [`DistributedCache::fence`], with its `ttl`.
    Fence(Token, Duration),
    /// [`DistributedCache::unfence`].
    Unfence(Token, Option<CacheValue<V>>),
    /// [`DistributedCache::hold`], with its `ttl`.
    Hold(Token, Duration),
    /// [`RecordStore::write_record`](crate::RecordStore::write_record). Only a store that has
    /// [`records`](DistributedCache::records) gets it.
    Record(RecordWrite, Record<V>),
}

impl<V: Send + Sync> StoreWrite<V> {
    /// Calls the store's method for this write. It gives `false` for a fill that was refused, and
    /// `true` for everything else.
    ///
    /// # Errors
    ///
    /// Those of that method.
    pub async fn apply<S: DistributedCache<V> + ?Sized>(
        self,
        store: &S,
        key: &str,
    ) -> Result<bool, Error> {
        match self {
            Self::Set(entry) => store.set(key, entry).await?,
            Self::Evict => store.evict(key).await?,
            Self::Expire(ttl) => store.expire(key, ttl).await?,
            Self::Fill(token, entry) => return store.fill(key, token, entry).await,
            Self::Release(token) => store.release(key, token).await?,
            Self::Fence(token, ttl) => store.fence(key, token, ttl).await?,
            Self::Unfence(token, entry) => store.unfence(key, token, entry).await?,
            Self::Hold(token, ttl) => store.hold(key, token, ttl).await?,
            Self::Record(write, record) => {
                let unsupported =
                    || Error::new(ErrorKind::Unsupported, "this store has no records");
                return store
                    .records()
                    .ok_or_else(unsupported)?
                    .write_record(key, write, record)
                    .await;
            }
        }
        Ok(true)
    }
}

impl<V> Clone for StoreWrite<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Set(entry) => Self::Set(entry.clone()),
            Self::Evict => Self::Evict,
            Self::Expire(ttl) => Self::Expire(*ttl),
            Self::Fill(token, entry) => Self::Fill(*token, entry.clone()),
            Self::Release(token) => Self::Release(*token),
            Self::Fence(token, ttl) => Self::Fence(*token, *ttl),
            Self::Unfence(token, entry) => Self::Unfence(*token, entry.clone()),
            Self::Hold(token, ttl) => Self::Hold(*token, *ttl),
            Self::Record(write, record) => Self::Record(*write, record.clone()),
        }
    }
}
