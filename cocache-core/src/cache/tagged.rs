//! The calls that take tags, and the tags that a cache gives to what is written through it.

use std::sync::Arc;

use cocache_api::{CacheValue, Error, ErrorKind, Loaded};

use super::{CoherentCache, LoadError, WriteGuard};
use crate::{
    AsKey,
    key::{Tag, Target},
    local::Declared,
    records::{HeldTags, Prepared},
    tags::Tags,
};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> CoherentCache<K, V> {
    /// [`get_with`](Self::get_with) for an entry that has `tags` too. One that was cached without
    /// them is a miss.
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
        E: Send,
    {
        self.tags().map_err(LoadError::Cache)?;
        self.get_declared(key, tags, || async { Ok(loader().await?.map(Loaded::new)) }).await
    }

    /// [`begin_write`](Self::begin_write) that fences `tags` too, side by side with the keys.
    ///
    /// # Errors
    ///
    /// If a tag is too long, or the cache was built without [`tags`](crate::CacheBuilder::tags).
    /// Nothing is fenced then.
    pub fn begin_write_with_tags<'k, Q: AsKey<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
        tags: impl IntoIterator<Item = Tag>,
    ) -> impl Future<Output = Result<WriteGuard<K, V>, Error>> + Send {
        let keys = keys.into_iter().filter_map(|key| self.storage_key(key).ok()).collect();
        let tags = self.tags().map(|handle| handle.storage_keys(tags));
        async move {
            match tags? {
                (tags, None) => Ok(WriteGuard::begin(self, keys, tags).await),
                (_, Some(too_long)) => Err(too_long),
            }
        }
    }

    pub(crate) fn tags(&self) -> Result<&Tags, Error> {
        let untagged = || {
            self.instance().monitor.error(ErrorKind::Config, "this cache was built without `tags`")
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

    /// Takes the tokens that the value of a write-through is likely to need. That has to come
    /// before the write, or another write of a tag could pass between the commit and the tokens.
    pub(super) async fn hold_before_write(&self, target: Option<&Target>) -> HeldTags {
        let (instance, mut held) = (self.instance(), HeldTags::new());
        if let Some((recorder, Target { key, tags })) = instance.recorder.as_ref().zip(target) {
            let earlier = instance.local.tags_of(instance.keys.bare(key));
            Box::pin(recorder.hold(&[tags, &earlier], &mut held)).await;
        }
        held
    }

    pub(crate) fn prepare(
        &self,
        entry: CacheValue<V>,
        tags: &[Tag],
        held: &HeldTags,
    ) -> Prepared<V> {
        match &self.instance().recorder {
            Some(recorder) => recorder.prepare(entry, &Declared { tags, of_value: None }, held),
            None => entry.into(),
        }
    }
}
