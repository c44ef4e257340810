use std::{collections::BTreeSet, future::ready, sync::Arc};

use super::{Cache, RepoKey};
use crate::{CacheKey, WriteGuard, key::StorageKey};

/// The keys of one write.
pub struct Keys<'c, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    keys: BTreeSet<StorageKey>,
}

impl<'c, V: Send + Sync + 'static> Keys<'c, V> {
    pub fn new(cache: &'c Cache<V>) -> Self {
        Self { cache, keys: BTreeSet::new() }
    }

    /// A key that is too long was never cached.
    pub fn add(&mut self, key: &(impl CacheKey + Sync)) {
        self.keys.extend(self.cache.storage_key(key).ok());
    }

    pub async fn fence(self) -> Write<V> {
        Write {
            cache: self.cache.clone(),
            guard: WriteGuard::begin(self.cache, self.keys.into_iter().collect()).await,
        }
    }
}

/// A write whose keys are fenced.
pub struct Write<V: Send + Sync + 'static> {
    cache: Cache<V>,
    guard: WriteGuard<RepoKey, V>,
}

impl<V: Send + Sync + 'static> Write<V> {
    /// Also evicts the keys that only the result could tell.
    pub async fn end(self, succeeded: bool, from_result: Keys<'_, V>) {
        let unfence = self.guard.around(ready(if succeeded { Ok(()) } else { Err(()) }), |()| None);
        let _ = tokio::join!(
            unfence,
            self.cache.instance().writer.evict(from_result.keys.into_iter().collect())
        );
    }

    pub(super) async fn put<E>(
        self,
        saved: Result<Option<Arc<V>>, E>,
    ) -> Result<Option<Arc<V>>, E> {
        let instance = self.cache.instance();
        self.guard
            .around(ready(saved), |saved| {
                saved.clone().map(|saved| instance.expiry.entry(Some(saved), None))
            })
            .await
    }
}

/// What a write returned. The inherent method takes precedence over the trait's, which is how a
/// `Result` is recognised through any alias.
pub struct Returned<'r, R>(pub &'r R);

impl<'r, T, E> Returned<'r, Result<T, E>> {
    pub fn success(self) -> Option<&'r T> {
        self.0.as_ref().ok()
    }
}

pub trait AlwaysSucceeds<'r, R> {
    fn success(self) -> Option<&'r R>;
}

impl<'r, R> AlwaysSucceeds<'r, R> for Returned<'r, R> {
    fn success(self) -> Option<&'r R> {
        Some(self.0)
    }
}
