use std::{fmt, sync::Arc, time::Duration};

use cocache_api::{BoxError, Error};

use super::{
    Owner, WriteBehind,
    flusher::{Flusher, Limits, Peek},
    pending::Merge,
};
use crate::{CoherentCache, settings::require};

/// Builds a [`WriteBehind`]. Each setting names its default.
#[must_use = "call `start`"]
pub struct WriteBehindBuilder<K, V: Send + Sync + 'static, U> {
    cache: CoherentCache<K, V>,
    merge: Merge<U>,
    peek: Option<Peek<U, V>>,
    limits: Limits,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static, U: Clone + Send + 'static>
    WriteBehindBuilder<K, V, U>
{
    pub(super) fn new(
        cache: &CoherentCache<K, V>,
        merge: Merge<U>,
        peek: Option<Peek<U, V>>,
    ) -> Self {
        let limits = Limits {
            capacity: 10_000,
            batch_size: 100,
            flush_interval: Duration::from_secs(1),
            sink_timeout: cache.instance().settings.fence_ttl,
            attempts: 8,
        };
        Self { cache: cache.clone(), merge, peek, limits }
    }

    /// Sets how many updates the queue holds before `put` waits.
    ///
    /// Default: 10,000.
    pub fn capacity(mut self, updates: usize) -> Self {
        self.limits.capacity = updates;
        self
    }

    /// Sets how many updates start a call of the sink at once, which is also the most that one call
    /// gets.
    ///
    /// Default: 100.
    pub fn batch_size(mut self, updates: usize) -> Self {
        self.limits.batch_size = updates;
        self
    }

    /// Limits how long an update waits for its batch to fill.
    ///
    /// Default: 1 s.
    pub fn flush_interval(mut self, duration: Duration) -> Self {
        self.limits.flush_interval = duration;
        self
    }

    /// Limits one call of the sink. A slower one is dropped, and tried again.
    ///
    /// Dropping the call does not stop a statement that the database already has. If that commits
    /// after a later batch, the older value wins. Give the database a shorter statement timeout.
    ///
    /// Default: the cache's `fence_ttl`.
    pub fn sink_timeout(mut self, duration: Duration) -> Self {
        self.limits.sink_timeout = duration;
        self
    }

    /// Sets after how many failures in a row `flush` and `close` give up, and hand the rest back.
    ///
    /// Default: 8.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.limits.attempts = attempts;
        self
    }

    /// Starts the queue. `sink` writes a batch of distinct keys to the source and commits it, all
    /// or nothing.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if a setting other than `flush_interval` is zero.
    pub fn start<F, E>(
        self,
        sink: impl Fn(Vec<(K, U)>) -> F + Send + Sync + 'static,
    ) -> Result<WriteBehind<K, V, U>, Error>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let Self { cache, merge, peek, limits } = self;
        for (name, zero) in [
            ("capacity", limits.capacity == 0),
            ("batch_size", limits.batch_size == 0),
            ("sink_timeout", limits.sink_timeout.is_zero()),
            ("attempts", limits.attempts == 0),
        ] {
            require(!zero, format_args!("`{name}` must not be zero"))
                .map_err(|error| cache.instance().monitor.named(error))?;
        }
        let flusher = Flusher::start(
            cache,
            merge,
            peek,
            limits,
            Box::new(move |batch| {
                let write = sink(batch);
                Box::pin(async move { write.await.map_err(Into::into) })
            }),
        );
        let owner = Arc::new(Owner(Arc::clone(&flusher)));
        let (service, kept) = (Arc::<Flusher<K, V, U>>::downgrade(&flusher), Arc::clone(&owner));
        flusher.cache.register(service, move || kept.0.is_closed());
        Ok(WriteBehind { owner })
    }
}

impl<K, V: Send + Sync + 'static, U> fmt::Debug for WriteBehindBuilder<K, V, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBehindBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
