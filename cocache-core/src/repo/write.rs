use std::{collections::BTreeSet, sync::Arc};

use super::{Cache, RepoKey};
use crate::{
    CacheKey, Tag, WriteGuard, key::StorageKey, records::HeldTags, transaction, write::ClearGuard,
};

/// When a method's transaction commits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    /// Before the method returns, or within the caller's scope.
    Seen,
    /// At some time after the method has returned.
    Unseen,
}

impl Commit {
    /// For an `in_transaction` method. A call outside a scope is reported.
    pub fn in_transaction<V: Send + Sync + 'static>(cache: &Cache<V>, method: &str) -> Self {
        if transaction::is_open() {
            return Self::Seen;
        }
        cache.instance().monitor.unscoped_call(method);
        Self::Unseen
    }
}

/// What one write changes in one cache. A key or tag that is too long was never cached, and is left out.
pub struct Keys<'c, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    keys: BTreeSet<StorageKey>,
    tags: Vec<Tag>,
    clears: bool,
}

impl<'c, V: Send + Sync + 'static> Keys<'c, V> {
    pub fn new(cache: &'c Cache<V>) -> Self {
        Self { cache, keys: BTreeSet::new(), tags: Vec::new(), clears: false }
    }

    pub fn add(&mut self, key: &(impl CacheKey + Sync)) {
        self.keys.extend(self.cache.storage_key(key).ok());
    }

    pub fn push(&mut self, tag: Tag) {
        self.tags.push(tag);
    }

    pub fn clear(&mut self) {
        self.clears = true;
    }

    pub async fn fence(self, commit: Commit) -> Write<'c, V> {
        let Self { cache, keys, tags, clears } = self;
        let tags = if tags.is_empty() {
            Vec::new()
        } else {
            cache.tags().map(|handle| handle.storage_keys(tags).0).unwrap_or_default()
        };
        let guard = WriteGuard::begin(cache, keys, tags).await;
        let clear = if clears { ClearGuard::begin(&cache.instance().writer).await } else { None };
        Write { cache, guard, clear, commit }
    }

    async fn evict(self) {
        let Self { cache, keys, tags, .. } = self;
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

/// A write whose keys and tags in one cache are fenced.
pub struct Write<'c, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    guard: WriteGuard<RepoKey, V>,
    clear: Option<ClearGuard<V>>,
    commit: Commit,
}

impl<V: Send + Sync + 'static> Write<'_, V> {
    /// Also evicts the keys and tags that only the result could tell.
    pub async fn end(self, succeeded: bool, from_result: Keys<'_, V>) {
        if self.commit == Commit::Unseen {
            // Dropping a fence leaves it standing, and evicts once more when it has expired.
            return drop(Box::pin(from_result.fence(Commit::Unseen)).await);
        }
        tokio::join!(self.finish(succeeded, None), from_result.evict());
    }

    pub(super) async fn put(self, succeeded: bool, saved: Option<Arc<V>>) {
        if self.commit == Commit::Seen {
            self.finish(succeeded, saved).await;
        }
    }

    async fn finish(self, succeeded: bool, saved: Option<Arc<V>>) {
        let Self { cache, guard, clear, .. } = self;
        // No token was held before the write, so a reader who declares tags takes this for a miss.
        let saved = saved.map(|saved| {
            cache.prepare(cache.instance().expiry.entry(Some(saved), None), &[], &HeldTags::new())
        });
        guard.end(succeeded, saved).await;
        if let Some(clear) = clear {
            Box::pin(clear.end(succeeded)).await;
        }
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
