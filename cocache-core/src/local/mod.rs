//! The local tier: this instance's copies, behind the stamps that keep old values out.

#[cfg(test)]
pub(crate) mod races;
mod stamps;
mod store;
mod timeline;
mod trust;

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use cocache_api::{CacheValue, ClientSideCache, Deadline, LocalCopy};
use tokio::time::Instant;

pub(crate) use self::stamps::Stamp;
pub use self::store::LocalCache;
use self::{stamps::InvalidationStamps, timeline::Timeline, trust::Trust};
use crate::{
    clock::{Clock, later},
    key::KeySpace,
    settings::Settings,
    sync::AtomicBool,
};

/// The lowest bit of a deadline marks a copy that lives only `degraded_ttl`, and so needs no trust.
const SHORT_LIVED: u64 = 1;

/// How an entry that is about to be copied was read.
#[derive(Clone, Copy)]
pub(crate) struct ReadContext {
    /// When the read began. The entry was current at this moment or later.
    pub(crate) began: Instant,
    /// Whether it was loaded while the shared tier was out of reach, so that no lease protects it.
    pub(crate) degraded: bool,
}

pub(crate) struct LocalTier<V> {
    /// By key without the prefix, which every hit would otherwise have to copy, hash and compare.
    store: Box<dyn ClientSideCache<V>>,
    keys: KeySpace,
    clock: Clock,
    timeline: Timeline,
    stamps: InvalidationStamps,
    trust: Trust,
    closed: AtomicBool,
    local_ttl: Duration,
    degraded_ttl: Duration,
}

impl<V> LocalTier<V> {
    pub(crate) fn new(
        store: Box<dyn ClientSideCache<V>>,
        keys: KeySpace,
        settings: &Settings,
        clock: Clock,
        seed: u64,
    ) -> Self {
        Self {
            store,
            keys,
            clock,
            timeline: Timeline::new(clock),
            stamps: InvalidationStamps::new(seed),
            trust: Trust::new(),
            closed: AtomicBool::new(false),
            local_ttl: settings.local_ttl,
            degraded_ttl: settings.degraded_ttl,
        }
    }

    /// Takes no stripe lock. This alone takes a key without the prefix.
    #[inline]
    pub(crate) fn get(&self, bare_key: &str) -> Option<CacheValue<V>> {
        let trusted_until = self.trust.until();
        let copy = self.store.get(bare_key)?;
        let Deadline(own) = copy.deadline();
        let deadline = if own & SHORT_LIVED == 0 { own.min(trusted_until) } else { own - 1 };
        self.timeline.is_before(deadline).then(|| copy.into_entry())
    }

    pub(crate) fn bare<'k>(&self, key: &'k str) -> &'k str {
        self.keys.bare(key)
    }

    pub(crate) fn stamp(&self, key: &str) -> Stamp {
        self.stamps.take(key)
    }

    /// Keeps a copy, unless the key was invalidated after `stamp` was taken.
    pub(crate) fn fill(
        &self,
        key: &str,
        stamp: Stamp,
        entry: &CacheValue<V>,
        read: ReadContext,
    ) -> bool {
        self.stamps.if_unchanged(key, stamp, || self.write(key, entry, read))
    }

    /// Drops the copy and voids every fill in progress. Returns the new stamp.
    pub(crate) fn invalidate(&self, key: &str) -> Stamp {
        self.stamps.bump(key, |_| self.store.evict(self.bare(key)))
    }

    /// Invalidates, and in the same step keeps `entry`, unless the stamp has moved from `expected`.
    pub(crate) fn replace(
        &self,
        key: &str,
        expected: Option<Stamp>,
        entry: &CacheValue<V>,
        read: ReadContext,
    ) {
        self.stamps.bump(key, |before| {
            if expected.is_none_or(|expected| expected == before) {
                self.write(key, entry, read);
            } else {
                self.store.evict(self.bare(key));
            }
        });
    }

    /// Invalidates every key. Stamps go first, or a fill could slip in behind the clear.
    pub(crate) fn reset(&self) {
        self.stamps.bump_all();
        self.store.clear();
    }

    /// Trust ends before the reset, so that no long-lived copy follows it. Returns whether the
    /// bus had been connected.
    pub(crate) fn disconnect(&self) -> bool {
        let changed = self.trust.set_connected(false);
        if changed {
            self.reset();
        }
        changed
    }

    /// Trust returns after the reset, so that no read from the gap gets a long life. Returns
    /// whether the bus had been disconnected.
    pub(crate) fn reconnect(&self) -> bool {
        self.reset();
        self.trust.set_connected(true)
    }

    pub(crate) fn extend_trust(&self, until: Instant) {
        self.timeline.follow_real_time();
        self.trust.extend(self.timeline.moment(until));
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.reset();
    }

    /// Whether this instance would have heard of an eviction.
    pub(crate) fn is_trusted(&self) -> bool {
        self.timeline.is_before(self.trust.until())
    }

    /// While it is not trusted, how old a read may be and still be shared with a new caller.
    /// Ask before taking the stamp.
    pub(crate) fn max_read_age(&self) -> Option<Duration> {
        (!self.is_trusted()).then_some(self.degraded_ttl)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn size(&self) -> usize {
        self.store.size()
    }

    fn write(&self, key: &str, entry: &CacheValue<V>, read: ReadContext) {
        let now = Instant::now();
        let life = entry.ttl_at().remaining(self.clock.now()).unwrap_or(Duration::MAX);
        let mut deadline = later(now, life.min(self.local_ttl));
        let short_lived = read.degraded || !self.is_trusted();
        if short_lived {
            deadline = deadline.min(later(read.began, self.degraded_ttl));
        }
        if deadline > now && !self.is_closed() {
            let deadline = self.timeline.moment(deadline) & !SHORT_LIVED | u64::from(short_lived);
            self.store.set(self.bare(key), LocalCopy::new(entry.clone(), Deadline(deadline)));
        } else {
            self.store.evict(self.bare(key));
        }
    }
}
