//! The calls that take tags, and the tags that a cache gives to what is written through it.

use std::sync::Arc;

use cocache_api::{CacheUse, Error, ErrorKind, Loaded};

use super::{CoherentCache, LoadError};
use crate::{
    AsKey,
    derived::WriteReads,
    key::{StorageKey, Tag, Target},
    local::{Declared, Keep},
    records::{Freshness, HeldTags, Prepared},
    tags::Tags,
    transaction::Changes,
    write::WriteGuard,
};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// [`get_with`](Self::get_with) for an entry that has `tags` too. One that was cached without
    /// them is a miss.
    ///
    /// ```
    /// # use cocache_core::{BoxError, CoherentCache, Tag};
    /// # use std::{io, sync::Arc};
    /// # async fn search(_: &str) -> io::Result<Option<Vec<u64>>> { todo!() }
    /// async fn find(results: &CoherentCache<String, Vec<u64>>, words: &str) -> Result<Option<Arc<Vec<u64>>>, BoxError> {
    ///     Ok(results.get_with_tags(words, &[Tag::new("table", "products")], || search(words)).await?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `get_with`, or if the cache was built without [`tags`](crate::CacheBuilder::tags).
    pub async fn get_with_tags<Q, F, E>(
        &self,
        key: &Q,
        tags: &[Tag],
        loader: impl FnOnce() -> F + Send,
    ) -> Result<Option<Arc<V>>, LoadError<E>>
    where
        Q: AsKey<K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>> + Send,
        E: Send + 'static,
    {
        self.tags().map_err(LoadError::Cache)?;
        self.get_declared(key, tags, || async { Ok(loader().await?.map(Loaded::new)) }).await
    }

    /// [`begin_write`](Self::begin_write) that fences `tags` too, side by side with the keys.
    ///
    /// # Errors
    ///
    /// If a tag is too long, the cache was built without [`tags`](crate::CacheBuilder::tags), or a
    /// [required](crate::CacheBuilder::require_fences) fence is not up.
    /// Nothing is fenced then.
    pub fn begin_write_with_tags<'k, Q: AsKey<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
        tags: impl IntoIterator<Item = Tag>,
    ) -> impl Future<Output = Result<WriteGuard<V>, Error>> + Send {
        let keys = Changes::of_keys(keys.into_iter().filter_map(|key| self.storage_key(key).ok()));
        let tags = self.tags().map(|handle| handle.storage_keys(tags));
        async move {
            match tags? {
                (tags, None) => self.fence(keys, Changes::of_keys(tags)).await.checked().await,
                (_, Some(too_long)) => Err(too_long),
            }
        }
    }

    pub(crate) fn tags(&self) -> Result<&Tags, Error> {
        let untagged = || {
            self.instance().monitor.error(ErrorKind::Config, "this cache was built without `tags`: give its builder `.tags(&tags)`, or `.tags(caches.tags().await?)`")
        };
        self.inner.tags.as_ref().ok_or_else(untagged)
    }

    pub(super) fn key_tags<Q: AsKey<K> + ?Sized>(&self, key: &Q) -> Vec<Tag> {
        self.inner.key_tags.as_ref().map_or_else(Vec::new, |tags| tags(&key.to_key()))
    }

    /// The storage key, with `tags` and those that follow from the key.
    pub(crate) fn target<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        tags: &[Tag],
    ) -> Result<Target, Error> {
        Ok(Target { key: self.storage_key(key)?, tags: [tags, &self.key_tags(key)].concat() })
    }

    /// Readies a write whose result is to be cached under `target`.
    ///
    /// It takes the tokens that the value is likely to need. That has to come before the write, or
    /// another write of a tag could pass between the commit and the tokens.
    pub(crate) async fn before_write_through(&self, target: Target) -> WriteThrough {
        let (instance, mut held) = (self.instance(), HeldTags::new());
        if let Some(recorder) = &instance.recorder {
            let earlier = instance.local.tags_of(instance.keys.bare(&target.key));
            Box::pin(recorder.hold(&[&target.tags, &earlier], Freshness::Known, &mut held)).await;
        }
        WriteThrough { target, held, reads: WriteReads::new() }
    }

    /// The entry that a write-through may store.
    pub(crate) fn saved(&self, write: WriteThrough, value: Arc<V>) -> (StorageKey, Prepared<V>) {
        let WriteThrough { target: Target { key, tags }, held, reads } = write;
        let entry = self.instance().expiry.entry(Some(value), None);
        let declared = Declared { tags: &tags, of_value: None };
        let mut prepared = match &self.instance().recorder {
            Some(recorder) => recorder.prepare(&key, entry, &declared, &held, None),
            None => entry.into(),
        };
        // Only a load can record what a value is made from, so the write leaves the key to the next one.
        // That loses nothing, since the source has the value.
        if reads.is_empty() && self.instance().writer.usage.begin_write_through() {
            self.instance().announcements.add(CacheUse::WritesThrough);
        } else {
            prepared.keep = Keep::Nowhere;
        }
        (key, prepared)
    }
}

/// Where a write's result is to be cached, and the tokens that were taken for it.
pub(crate) struct WriteThrough {
    target: Target,
    held: HeldTags,
    pub(crate) reads: WriteReads,
}
