//! What a cache does only if it is asked to: tags, versions, fresh reads, required fences, grace,
//! refresh, the key filter and the audit.

use std::{sync::Arc, time::Duration};

use cocache_api::{BoxError, KeyFilter};
use tokio::task::LocalKey;

use super::CacheBuilder;
use crate::{AsKey, Audit, Tag, Tags, cache::context::carrier, key::with_buffer};

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, T> CacheBuilder<K, V, T> {
    /// Lets entries have [`Tag`]s, which these `tags` evict.
    pub fn tags(mut self, tags: &Tags) -> Self {
        self.tags = Some(tags.clone());
        self
    }

    /// Gives each entry the tags that follow from its key, "missing" too.
    pub fn key_tags<I: IntoIterator<Item = Tag>>(
        mut self,
        tags: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self {
        self.key_tags = Some(Box::new(move |key| tags(key).into_iter().collect()));
        self
    }

    /// Gives each entry the tags that follow from its value, up to 1,000 with its other tags.
    ///
    /// A tag counts only if it was known before the source was read. So a value with a new tag is
    /// not cached until it has been loaded a second time.
    pub fn value_tags(mut self, tags: impl Fn(&V) -> Vec<Tag> + Send + Sync + 'static) -> Self {
        self.value_tags = Some(Box::new(tags));
        self
    }

    /// Keeps releases apart whose values mean different things. Raise it when a unit or a meaning
    /// changes, so that a rolling deploy never reads the other release's bytes as its own.
    ///
    /// An eviction from either release removes the entry for both. While both run, each takes the
    /// other's entries for misses and replaces them, so shared hits fall and local hits do not.
    ///
    /// Default: none.
    pub fn schema_version(mut self, version: u32) -> Self {
        self.config.schema_version = Some(version);
        self
    }

    /// Makes every read [`fresh`](crate::fresh()), so that it sees each write that has returned on any
    /// instance. Outside a scope, each read then waits for a round trip, which it shares with all others.
    ///
    /// It also turns on [`require_fences`](Self::require_fences), since that promise depends on them.
    ///
    /// Default: off.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.config.fresh = Some(fresh);
        self
    }

    /// Keeps a write from the source unless its fence has reached the store and the bus.
    ///
    /// Otherwise a write goes on while Redis is away, and other instances can serve the old value until
    /// its eviction gets through. With this, [`try_update`](crate::CoherentCache::try_update) and a
    /// repository's writes fail with [`Unfenced`](crate::ErrorKind::Unfenced). So does `evict`, `set` or `clear`
    /// in a transaction scope. [`update`](crate::CoherentCache::update) has no error of its own, and waits
    /// until it has its fence.
    ///
    /// Default: on if the cache or one of its methods is [`fresh`](Self::fresh), or it waits for replicas.
    pub fn require_fences(mut self, require: bool) -> Self {
        self.config.require_fences = Some(require);
        self
    }

    /// Counts a required fence only once this many replicas have it, so that a failover is unlikely to
    /// lose it. That costs each write one more round trip, and one to the replicas.
    ///
    /// Default: 0.
    pub fn wait_for_replicas(mut self, replicas: u32) -> Self {
        self.config.wait_for_replicas = Some(replicas);
        self
    }

    /// Answers with the expired value while the source fails, for this long after its TTL.
    ///
    /// An entry that was evicted, written or cleared never answers. After a failure, each instance
    /// tries the key again in 1 s, and then in twice as long each time, up to 10 s.
    ///
    /// Any answer from the source ends an entry's grace, also one that is not cached. An error of
    /// the kind [`io::ErrorKind::NotFound`](std::io::ErrorKind) counts as an answer.
    ///
    /// Default: zero, so callers get the source's error.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.config.grace = Some(grace);
        self
    }

    /// Answers with the expired value when the source is slow.
    ///
    /// A caller who has waited this long for a load gets the key's expired value, if that is within
    /// [`grace`](Self::grace). The load goes on in the background, and caches its result.
    ///
    /// Default: off, so callers wait for the load.
    pub fn soft_timeout(mut self, duration: Duration) -> Self {
        self.config.soft_timeout = Some(duration);
        self
    }

    /// Loads a key again before it expires, so that the readers of a busy key never wait.
    ///
    /// A hit within this time of the expiry starts one load for the whole fleet, in the background.
    ///
    /// Default: zero, which is off.
    pub fn refresh_ahead(mut self, duration: Duration) -> Self {
        self.config.refresh_ahead = Some(duration);
        self
    }

    /// Limits how many calls of the source or of loaders this instance makes at once, so that a
    /// cold cache cannot flood the database. The others wait their turn, within `load_timeout`.
    ///
    /// Default: no limit.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.config.max_concurrent_loads = Some(loads);
        self
    }

    /// Names the database that this cache loads from, among the [`databases`](crate::CachesConfig::databases) of its
    /// `Caches`. All caches of one database share its limit on loads.
    ///
    /// Default: the main database, which the top-level `max_concurrent_loads` is for.
    pub fn database(mut self, name: impl Into<String>) -> Self {
        self.config.database = Some(name.into());
        self
    }

    /// Answers "missing" for keys that the source lacks, without asking it or the shared tier. It
    /// is for callers who can make keys up.
    ///
    /// The filter is filled from the [`key_listing`](Self::key_listing), and learns each key that
    /// any instance writes or evicts. Whenever it may have missed one, reads go past it until the
    /// keys have been listed again.
    ///
    /// Default: none.
    ///
    /// ```
    /// # use cocache_core::{BloomKeyFilter, CoherentCache};
    /// # use std::io;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), cocache_core::Error> {
    /// let names = CoherentCache::<u64, String>::builder("name")
    ///     .source(|id| async move { io::Result::Ok(Some(format!("user {id}"))) })
    ///     .key_filter(BloomKeyFilter::new(100_000, 0.001)?)
    ///     .key_listing(|| async { io::Result::Ok(vec![7, 8]) }) // SELECT id FROM users
    ///     .build()
    ///     .await?;
    /// assert_eq!(names.get(&404).await?, None);
    /// assert_eq!(names.stats().source_loads, 0);
    /// # Ok(())
    /// # }
    /// ```
    pub fn key_filter(mut self, filter: impl KeyFilter + 'static) -> Self {
        self.filter = Some(Arc::new(filter));
        self
    }

    /// Gives every key that the source has, for the [`key_filter`](Self::key_filter).
    ///
    /// It is called by `build` and after a missed event, once more `fence_ttl` later, and then once in
    /// each `ttl`.
    pub fn key_listing<F, I, E>(mut self, list: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item: AsKey<K>>,
        E: Into<BoxError>,
    {
        let format = self.format.clone();
        self.listing = Some(Box::new(move |filter| {
            let (keys, format) = (list(), format.clone());
            Box::pin(async move {
                for key in keys.await.map_err(Into::into)? {
                    with_buffer(|text| {
                        key.write(&format, text);
                        filter.insert(text);
                    });
                }
                Ok(())
            })
        }));
        self
    }

    /// Compares a share of hits with the source in the background, to find a write that forgot to
    /// evict.
    ///
    /// It covers the reads that use the cache's own source, and a repository's reads that are
    /// `detached` or `shared`. Its one load at a time comes on top of `max_concurrent_loads`, and
    /// it samples nothing while that limit is reached.
    ///
    /// Default: off.
    pub fn audit(mut self, audit: Audit<V>) -> Self {
        self.audit = Some(audit);
        self
    }

    /// Works out each value's TTL from the value, in place of `ttl` and with no jitter. A value for
    /// which it gives zero is returned and not cached.
    pub fn value_ttl(mut self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        self.value_ttl = Some(Box::new(ttl));
        self
    }

    /// Gives each load from the source the value that `key` has in the task of the caller who
    /// starts it, such as a trace id. Without this, a load loses it when it outlives that caller.
    ///
    /// Other callers share the result, so it must still depend on the cache's key alone.
    pub fn carry_task_local<C: Clone + Send + Sync + 'static>(
        mut self,
        key: &'static LocalKey<C>,
    ) -> Self {
        self.carriers.push(carrier(key));
        self
    }
}
