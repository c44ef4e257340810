use std::{collections::BTreeSet, future::ready, sync::Arc};

use super::{Cache, RepoKey};
use crate::{CacheKey, Tag, WriteGuard, key::StorageKey, records::HeldTags};

/// The keys and tags of one write. One that is too long was never cached, and is left out.
pub struct Keys<'c, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    keys: BTreeSet<StorageKey>,
    tags: Vec<Tag>,
}

impl<'c, V: Send + Sync + 'static> Keys<'c, V> {
    pub fn new(cache: &'c Cache<V>) -> Self {
        Self { cache, keys: BTreeSet::new(), tags: Vec::new() }
    }

    pub fn add(&mut self, key: &(impl CacheKey + Sync)) {
        self.keys.extend(self.cache.storage_key(key).ok());
    }

    pub fn push(&mut self, tag: Tag) {
        self.tags.push(tag);
    }

    pub async fn fence(self) -> Write<V> {
        let Self { cache, keys, tags } = self;
        let tags = if tags.is_empty() {
            Vec::new()
        } else {
            cache.tags().map(|handle| handle.storage_keys(tags).0).unwrap_or_default()
        };
        Write { cache: cache.clone(), guard: WriteGuard::begin(cache, keys, tags).await }
    }

    async fn evict(self) {
        let Self { cache, keys, tags } = self;
        let evict_tags = async {
            if !tags.is_empty()
                && let Ok(handle) = cache.tags()
            {
                let _ = handle.evict(tags).await;
            }
        };
        tokio::join!(cache.instance().writer.evict(keys.into_iter().collect()), evict_tags);
    }
}

/// A write whose keys and tags are fenced.
pub struct Write<V: Send + Sync + 'static> {
    cache: Cache<V>,
    guard: WriteGuard<RepoKey, V>,
}

impl<V: Send + Sync + 'static> Write<V> {
    /// Also evicts the keys and tags that only the result could tell.
    pub async fn end(self, succeeded: bool, from_result: Keys<'_, V>) {
        tokio::join!(self.guard.end(succeeded, None), from_result.evict());
    }

    /// No token was held before the write, so a reader who declares tags takes this for a miss.
    pub(super) async fn put<E>(
        self,
        saved: Result<Option<Arc<V>>, E>,
    ) -> Result<Option<Arc<V>>, E> {
        let Self { cache, guard } = self;
        let prepare = |saved: &Option<Arc<V>>| {
            let entry = cache.instance().expiry.entry(Some(saved.clone()?), None);
            Some(cache.prepare(entry, &[], &HeldTags::new()))
        };
        guard.around(ready(saved), prepare).await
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
