//! The handle through which tags are evicted.
//!
//! Tags have an instance of their own, under the one name that no cache can have. So their writes
//! get the same fences, events, retries and repeats as those of keys.

mod builder;
mod error;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use cocache_api::{Backend, CacheEvictedEventBus, Error, Reach, WriteOutcome};
use parking_lot::Mutex;

pub use self::{builder::TagsBuilder, error::UpdateError};
use crate::{
    derived::{Listed, TagInput},
    instance::{CloseError, Instance},
    key::{StorageKey, Tag},
    observe::Stats,
    records::Tokens,
    settings::require,
    transaction::Changes,
    write::{Fence, WriteGuard},
};

/// Evicts entries by what they depend on, in every cache and instance of a backend.
///
/// Make one for the process, and give it to each cache that has tags. Clones are cheap handles. A
/// write through it reaches those caches before it returns, and all others when its event arrives.
/// Evicting a tag costs the same for one entry as for a million.
///
/// ```
/// use cocache_core::{CoherentCache, MemoryBackend, Tag, Tags};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let tags = Tags::new(&MemoryBackend::new()).await?; // or `&redis`
/// let catalog = CoherentCache::<u32, Vec<u64>>::builder("catalog")
///     .tags(&tags)
///     .key_tags(|seller| [Tag::new("seller", seller)])
///     .source(|_seller| async { std::io::Result::Ok(Some(vec![7, 8])) })
///     .build()
///     .await?;
/// catalog.get(&2).await?;
///
/// tags.update([Tag::new("seller", 2)], async { std::io::Result::Ok("your INSERT") }).await?;
/// catalog.get(&2).await?;
/// assert_eq!(catalog.stats().source_loads, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Tags(Arc<Inner>);

struct Inner {
    instance: Arc<Instance<String>>,
    tokens: Arc<Tokens>,
    input: Arc<TagInput>,
    _listed: Option<Listed>,
    bus: Arc<dyn CacheEvictedEventBus>,
    /// The kinds that repositories name, each with the number of parts that follow it.
    declared: Mutex<BTreeMap<&'static str, usize>>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.instance.close().detach();
    }
}

impl Tags {
    /// With the default settings. Tokens do not pass through the backend's codec.
    ///
    /// # Errors
    ///
    /// As for [`TagsBuilder::build`].
    pub async fn new(backend: &(impl Backend<String> + ?Sized)) -> Result<Self, Error> {
        Self::builder(backend).build().await
    }

    /// For other settings.
    pub fn builder(backend: &(impl Backend<String> + ?Sized)) -> TagsBuilder {
        TagsBuilder::new(backend.store(), backend.bus())
    }

    /// Gives `tags` to the value that is being loaded, in whichever cache. **Call it before you read the database.**
    ///
    /// A load knows the cached values that it reads, but cannot see a query. This names what a query depends on, from
    /// inside a loader, a handler behind the response layer, or a [`watch`](crate::watch()). Anywhere else it does
    /// nothing. If a tag is too long or is being written, the value is not cached.
    ///
    /// ```
    /// # use cocache_core::{Tag, Tags};
    /// async fn count_reviews(tags: &Tags, product: u64) -> u32 {
    ///     tags.depend_on([Tag::new("reviews", product)]).await;
    ///     3 // SELECT count(*) FROM reviews ...
    /// }
    /// ```
    pub fn depend_on(
        &self,
        tags: impl IntoIterator<Item = Tag>,
    ) -> impl Future<Output = ()> + Send {
        self.0.input.depend_on(tags.into_iter().collect())
    }

    /// Drops every entry that has one of `tags`. Call it after the source has changed.
    ///
    /// If the process may die between the commit and this call, use [`update`](Self::update).
    ///
    /// # Errors
    ///
    /// If a tag is too long. The others are evicted all the same.
    pub fn evict(
        &self,
        tags: impl IntoIterator<Item = Tag>,
    ) -> impl Future<Output = Result<WriteOutcome, Error>> + Send {
        let (keys, too_long) = self.storage_keys(tags);
        async move {
            let outcome = self.0.instance.writer.try_evict(keys).await?;
            too_long.map_or(Ok(outcome), Err)
        }
    }

    /// Runs `write`, which commits, behind a fence on each of `tags`. It is as safe against a crash
    /// as [`CoherentCache::update`](crate::CoherentCache::update), which `write` may be too.
    ///
    /// # Errors
    ///
    /// [`Write`](UpdateError::Write) if `write` fails. [`Cache`](UpdateError::Cache) if a tag is too
    /// long, or a required fence is not up. `write` has not been started then.
    pub async fn update<T, E>(
        &self,
        tags: impl IntoIterator<Item = Tag>,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, UpdateError<E>> {
        let guard = self.begin_write(tags).await.map_err(UpdateError::Cache)?;
        guard.around(write, |_| None).await.map_err(UpdateError::Write)
    }

    /// Fences `tags` for a transaction. Call it before the commit, and [`finish`](WriteGuard::finish)
    /// the guard after it. Meanwhile no entry that has one of them is cached.
    ///
    /// # Errors
    ///
    /// If a tag is too long, or a required fence is not up. Nothing is fenced then.
    pub fn begin_write(
        &self,
        tags: impl IntoIterator<Item = Tag>,
    ) -> impl Future<Output = Result<WriteGuard, Error>> + Send {
        let (keys, too_long) = self.storage_keys(tags);
        async move {
            too_long.map_or(Ok(()), Err)?;
            let fence = self.fence(Changes::of_keys(keys)).await;
            WriteGuard::new(None, Some(fence), Arc::clone(&self.0) as _).checked().await
        }
    }

    /// Evicts every tag of one kind. It takes as long as the store needs to go through its keys,
    /// and every instance then checks its tagged copies against the shared tier again.
    ///
    /// # Errors
    ///
    /// If the kind is too long, or the store or the bus cannot clear.
    pub async fn clear(&self, kind: &str) -> Result<WriteOutcome, Error> {
        self.check_clear(kind)?;
        self.0.instance.writer.clear(Tag::new(kind, ()).as_str()).await
    }

    /// For cocache-postgres: whether a `clear` would be refused, without making one.
    #[doc(hidden)]
    pub fn check_clear(&self, kind: &str) -> Result<(), Error> {
        Tag::new(kind, ()).check()?;
        self.0.instance.writer.check_clear()
    }

    /// The writes and events of tags. `local_size` is the number of tags that are known here.
    pub fn stats(&self) -> Stats {
        self.0.instance.stats()
    }

    /// As [`CoherentCache::close`](crate::CoherentCache::close). Close the caches first: from now on
    /// they keep an entry with tags for `degraded_ttl` at most.
    ///
    /// # Errors
    ///
    /// Lists the evictions that could not be delivered.
    pub async fn close(&self) -> Result<(), CloseError> {
        self.0.instance.close().await
    }

    pub(crate) fn instance(&self) -> &Arc<Instance<String>> {
        &self.0.instance
    }

    /// Whether the instances that hear `bus` also hear the evictions of these tags, as far as the
    /// two buses can tell.
    pub(crate) fn reach_all_of(&self, bus: &dyn CacheEvictedEventBus) -> bool {
        match (self.0.bus.reach(), bus.reach()) {
            (Reach::Deployment(own), Reach::Deployment(other)) => own == other,
            (Reach::Process, other) => other == Reach::Process,
            _ => true,
        }
    }

    /// Refuses a repository whose tags could never equal those of the same kind in another.
    pub(crate) fn declare(&self, kinds: &[(&'static str, usize)]) -> Result<(), Error> {
        let mut declared = self.0.declared.lock();
        for (kind, parts) in kinds {
            let earlier = declared.get(kind).unwrap_or(parts);
            require(
                earlier == parts,
                format_args!(
                    "a {kind:?} tag has {parts} part(s) here and {earlier} in another repository, so neither would evict the other's entries: give them the same parts, or another kind"
                ),
            )?;
        }
        declared.extend(kinds.iter().copied());
        for (kind, _) in kinds {
            self.0.instance.announcements.add_tag_kind(kind);
        }
        Ok(())
    }

    pub(crate) fn input(&self) -> Arc<TagInput> {
        Arc::clone(&self.0.input)
    }

    pub(crate) fn tokens(&self) -> &Arc<Tokens> {
        &self.0.tokens
    }

    pub(crate) async fn fence(&self, changes: Changes) -> Fence<String> {
        Fence::begin(&self.0.instance.writer, changes).await
    }

    /// The distinct keys, and the error of a tag that was left out.
    pub(crate) fn storage_keys(
        &self,
        tags: impl IntoIterator<Item = Tag>,
    ) -> (Vec<StorageKey>, Option<Error>) {
        let (mut keys, mut too_long) = (BTreeSet::new(), None);
        for tag in tags {
            match tag.check().and_then(|()| self.0.instance.storage_key(tag.as_str())) {
                Ok(key) => drop(keys.insert(key)),
                Err(error) => too_long = Some(error),
            }
        }
        (keys.into_iter().collect(), too_long)
    }
}

impl fmt::Debug for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tags").finish_non_exhaustive()
    }
}
