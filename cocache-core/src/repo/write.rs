use std::sync::Arc;

use cocache_api::Error;
use futures_util::future::OptionFuture;

use super::{Cache, Handle};
use crate::{
    CacheKey, Tag, WriteGuard,
    cache::WriteThrough,
    derived::WriteReads,
    key::{StorageKey, Target},
    transaction::{self, Changes, Commit},
    write::Ending,
};

/// When a method's statements commit, if it succeeds.
#[derive(Clone, Copy)]
pub struct OnSuccess(Commit);

impl OnSuccess {
    /// A transaction outside a scope is reported.
    pub fn new<V: Send + Sync + 'static>(handle: Handle, cache: &Cache<V>, method: &str) -> Self {
        Self(match handle {
            Handle::Autocommit => Commit::Settled,
            _ if transaction::is_open() => Commit::Settled,
            Handle::Either => Commit::Unconfirmed,
            Handle::Transaction => {
                cache.instance().monitor.unscoped_call(method);
                Commit::InDoubt
            }
        })
    }
}

/// What a method's call has come to.
#[derive(Clone, Copy)]
pub enum Outcome {
    Succeeded(OnSuccess),
    /// With an error that the method's `rolled_back` names.
    RolledBack,
    Failed,
}

/// What one write changes in one cache. A key or tag that is too long was never cached, and is left out.
pub struct Keys<'c, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    keys: Changes,
    tags: Changes,
    /// Where a `put` caches its result.
    saved: Option<Target>,
}

impl<'c, V: Send + Sync + 'static> Keys<'c, V> {
    pub fn new(cache: &'c Cache<V>) -> Self {
        Self { cache, keys: Changes::default(), tags: Changes::default(), saved: None }
    }

    pub fn add(&mut self, key: &(impl CacheKey + Sync)) {
        self.keys.keys.extend(self.cache.storage_key(key).ok());
    }

    /// [`add`](Self::add) for the key under which the result is cached.
    pub fn save_under(&mut self, key: &(impl CacheKey + Sync)) {
        self.add(key);
        self.saved = self.cache.target(key, &[]).ok();
    }

    pub fn push(&mut self, tag: Tag) {
        self.tags.keys.extend(self.tag_key(tag));
    }

    /// For a key that is known only after the call, and whose text begins like that of `start`.
    pub fn expect_key(&mut self, start: &(impl CacheKey + Sync)) {
        self.keys.unnamed.extend(self.cache.storage_key(start).ok());
    }

    /// The same for a tag.
    pub fn expect_tag(&mut self, start: Tag) {
        self.tags.unnamed.extend(self.tag_key(start));
    }

    /// Clears the keys whose text begins like that of `start`.
    pub fn clear(&mut self, start: &(impl CacheKey + Sync)) {
        self.keys.clears.extend(self.cache.storage_key(start).ok());
    }

    pub async fn fence(self) -> Write<'c, V> {
        let Self { cache, keys, tags, saved } = self;
        let before = saved.as_ref().map(|_| keys.keys.iter().cloned().collect());
        let through = OptionFuture::from(saved.map(|it| cache.before_write_through(it))).await;
        let guard = cache.fence(keys, tags).await;
        Write { cache, guard, through: through.zip(before) }
    }

    fn tag_key(&self, tag: Tag) -> Option<StorageKey> {
        self.cache.tags().ok()?.storage_keys([tag]).0.pop()
    }
}

/// A write whose keys and tags in one cache are fenced.
pub struct Write<'c, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    guard: WriteGuard<V>,
    /// For a `put`, with the keys that were known before the call.
    through: Option<(WriteThrough, Vec<StorageKey>)>,
}

impl<V: Send + Sync + 'static> Write<'_, V> {
    /// Why the method must not be called, if a fence is required and not up.
    pub fn failure(&self) -> Option<Error> {
        self.guard.failure()
    }

    /// Runs the `call` of a `put`.
    pub fn around<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F, V> {
        WriteReads::collect(self.through.as_ref().map(|(through, _)| &through.reads), call)
    }

    /// Ends a write whose method was not called.
    pub async fn abandon(self) {
        Box::pin(self.guard.abandon()).await;
    }

    /// `named` has the keys and tags that were known only after the call.
    pub async fn end(self, outcome: Outcome, named: Keys<'_, V>) {
        self.put(outcome, named, None).await;
    }

    pub(super) async fn put(self, outcome: Outcome, named: Keys<'_, V>, value: Option<Arc<V>>) {
        let Self { cache, guard, through } = self;
        let (commit, is_named) = match outcome {
            Outcome::Succeeded(OnSuccess(commit)) => (commit, true),
            Outcome::RolledBack => (Commit::Settled, true),
            Outcome::Failed => (Commit::InDoubt, false),
        };
        // A call that has changed its own key returns a value that belongs under the new one.
        let through =
            through.filter(|(_, before)| named.keys.keys.iter().all(|key| before.contains(key)));
        let saved = through.zip(value).map(|((through, _), value)| cache.saved(through, value));
        let list = |changes: Changes| is_named.then(|| changes.keys.into_iter().collect());
        guard.end(Ending { commit, named: list(named.keys), saved }, list(named.tags)).await;
    }
}

/// What a write returned. The inherent method takes precedence over the trait's, which is how a
/// `Result` is recognised through any alias.
pub struct Returned<'r, R>(pub &'r R);

impl<'r, T, E> Returned<'r, Result<T, E>> {
    pub fn result(self) -> Result<&'r T, &'r E> {
        self.0.as_ref()
    }
}

pub trait AlwaysSucceeds<'r, R> {
    fn result(self) -> Result<&'r R, &'r ()>;
}

impl<'r, R> AlwaysSucceeds<'r, R> for Returned<'r, R> {
    fn result(self) -> Result<&'r R, &'r ()> {
        Ok(self.0)
    }
}
