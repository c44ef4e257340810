//! The only way in which a read gets entries, digests, leases or tokens from the shared tier.
//!
//! The store can hold a value that this instance has evicted already, in two cases:
//!
//! - The eviction failed, and is still queued. Such a key is not asked for.
//! - A new master has taken over, which never got the eviction. We queue our recent evictions again
//!   when we hear of that, but a request may be on its way by then. So its answer does not count.

use std::{borrow::Cow, sync::Arc, time::Duration};

use cocache_api::{CacheValue, Claim, Error, Seen, Stored, TagToken, Token};

use super::{Backlog, Siblings};
use crate::{
    key::{PerKey, StorageKey},
    shared::{Answers, Keyed, SharedTier},
};

/// One for each key, in the same order.
pub(crate) type Replies<T> = PerKey<Result<T, NoReply>>;

pub(crate) enum NoReply {
    /// The store was not asked, since the key's eviction is still queued.
    Queued,
    Failed(Error),
}

pub(crate) struct SharedReads<V> {
    pub(crate) shared: Arc<SharedTier<V>>,
    pub(crate) backlog: Arc<Backlog>,
    /// `None` on a bus that has no address.
    pub(crate) siblings: Option<Arc<Siblings>>,
}

impl<V: Send + Sync + 'static> SharedReads<V> {
    /// Whether some key cannot be read now.
    pub(crate) fn is_degraded(&self) -> bool {
        !self.backlog.queue.is_empty() || self.shared.is_degraded()
    }

    /// Whether `entry`, which the store has just given, may be older than a clear that was given up.
    ///
    /// A clear that the store cannot make is given up once all entries from before it should have
    /// expired. An entry that lives longer than any seen so far shows that this was too early, and the
    /// clear is then queued again.
    pub(crate) fn may_have_escaped_clear(&self, entry: &CacheValue<V>) -> bool {
        self.shared.note_ttl(entry.ttl_at()) && self.backlog.note_longer_ttl()
    }

    pub(crate) fn entries(
        &self,
        keys: &[StorageKey],
    ) -> impl Future<Output = Replies<(Stored<V>, usize)>> {
        self.read(keys, move |keys| async move { self.shared.read(&keys).await })
    }

    /// The same with the digests of plain entries.
    pub(crate) async fn digested(
        &self,
        keys: &[StorageKey],
    ) -> Replies<(Stored<V>, Option<Token>)> {
        self.read(keys, |keys| async move { self.shared.read_digested(&keys).await }).await
    }

    /// `None` for a tag that is being written. `unused` becomes the token of a tag that has none.
    pub(crate) async fn tokens(
        &self,
        keys: &[StorageKey],
        unused: impl Fn() -> Token + Sync,
        ttl: Duration,
    ) -> Replies<Option<TagToken>> {
        let unused = &unused;
        self.read(keys, |keys| async move { self.shared.obtain_tokens(&keys, unused(), ttl).await })
            .await
    }

    /// Asks for a lease on each key, in the place of what was seen there.
    pub(crate) async fn lease(
        &self,
        keys: &[(StorageKey, Seen)],
        token: Token,
        ttl: Duration,
    ) -> Replies<Claim<V>> {
        let send = |keys| async move {
            let keys: Cow<'_, [(StorageKey, Seen)]> = keys;
            self.shared.lease(&keys, token, ttl).await
        };
        let (mut claims, has_failed_over) = self.ask(keys, send).await;
        // A lease is never sent twice, so an entry that came back in its place has to be read again.
        for claim in claims.iter_mut().flatten().filter(|_| has_failed_over) {
            if matches!(claim, Claim::Filled(_)) {
                *claim = Claim::Changed;
            }
        }
        claims
    }

    /// Asks until no failover has passed meanwhile.
    async fn read<'k, T, F: Future<Output = Answers<T>>>(
        &self,
        keys: &'k [StorageKey],
        send: impl Fn(Cow<'k, [StorageKey]>) -> F + Copy,
    ) -> Replies<T> {
        loop {
            if let (replies, false) = self.ask(keys, send).await {
                return replies;
            }
        }
    }

    /// The positions of the items whose key this process has yet to evict.
    fn queued(&self, items: &[impl Keyed]) -> Vec<usize> {
        let writers = self.siblings.as_deref().map(Siblings::backlogs).unwrap_or_default();
        let backlogs = || writers.iter().chain([&self.backlog]);
        let is_queued = |at: &usize| backlogs().any(|it| it.queue.covers(items[*at].key()));
        (0..items.len()).filter(is_queued).collect()
    }

    /// Sends the items whose key has no eviction queued. Also returns whether the master has changed
    /// meanwhile. The evictions that it may lack are then queued, so a second request is safe.
    async fn ask<'k, I: Keyed, T, F: Future<Output = Answers<T>>>(
        &self,
        items: &'k [I],
        send: impl FnOnce(Cow<'k, [I]>) -> F,
    ) -> (Replies<T>, bool) {
        let failovers = self.backlog.failovers();
        let queued = self.queued(items);
        let is_asked = |at: &usize| queued.binary_search(at).is_err();
        let asked = if queued.is_empty() {
            Cow::Borrowed(items)
        } else {
            (0..items.len()).filter(is_asked).map(|at| items[at].clone()).collect()
        };
        let mut replies = send(asked).await.into_iter().map(|reply| reply.map_err(NoReply::Failed));
        let replies = if queued.is_empty() {
            replies.collect()
        } else {
            let reply = |at| is_asked(&at).then(|| replies.next()).flatten();
            (0..items.len()).map(reply).map(|it| it.unwrap_or(Err(NoReply::Queued))).collect()
        };
        (replies, self.backlog.failovers() != failovers)
    }
}
