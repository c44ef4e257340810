//! The local tier behind its stamps.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use cocache_api::{CacheValue, ClientSideCache, Deadline, LocalCopy};
use tokio::time::Instant;

use super::stamps::{InvalidationStamps, Stamp};
use crate::{clock::later, settings::Settings};

/// What is known about an entry that is about to be copied.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    /// The date, for the entry's own expiry.
    pub(super) date: SystemTime,
    /// A moment at or after which the entry was current.
    pub(super) since: Instant,
    /// Whether it was loaded without the shared tier's consent.
    pub(super) degraded: bool,
}

pub(super) struct LocalTier<V> {
    /// By key without the prefix, which every hit would otherwise have to copy, hash and compare.
    store: Box<dyn ClientSideCache<V>>,
    prefix_len: usize,
    /// Deadlines are nanoseconds since this.
    epoch: Instant,
    stamps: InvalidationStamps,
    connected: AtomicBool,
    closed: AtomicBool,
    local_ttl: Duration,
    degraded_ttl: Duration,
}

impl<V> LocalTier<V> {
    pub(super) fn new(
        store: Box<dyn ClientSideCache<V>>,
        prefix: &str,
        settings: &Settings,
        seed: u64,
    ) -> Self {
        Self {
            store,
            prefix_len: prefix.len(),
            epoch: Instant::now(),
            stamps: InvalidationStamps::new(seed),
            connected: AtomicBool::new(true),
            closed: AtomicBool::new(false),
            local_ttl: settings.local_ttl,
            degraded_ttl: settings.degraded_ttl,
        }
    }

    /// Takes no stripe lock. This alone takes a key without the prefix.
    #[inline]
    pub(super) fn get(&self, bare_key: &str) -> Option<CacheValue<V>> {
        let copy = self.store.get(bare_key)?;
        (self.deadline(Instant::now()) < copy.deadline()).then(|| copy.into_entry())
    }

    pub(super) fn bare<'k>(&self, key: &'k str) -> &'k str {
        &key[self.prefix_len..]
    }

    pub(super) fn stamp(&self, key: &str) -> Stamp {
        self.stamps.take(key)
    }

    /// Keeps a copy, unless the key was invalidated after `stamp` was taken.
    pub(super) fn fill(
        &self,
        key: &str,
        stamp: Stamp,
        entry: &CacheValue<V>,
        sighting: Sighting,
    ) -> bool {
        self.stamps.if_unchanged(key, stamp, || self.write(key, entry, sighting))
    }

    /// Drops the copy and voids every fill in progress. Returns the new stamp.
    pub(super) fn invalidate(&self, key: &str) -> Stamp {
        self.stamps.bump(key, |_| self.store.evict(self.bare(key)))
    }

    /// Invalidates, and in the same step keeps `entry`, unless the stamp has moved from `expected`.
    pub(super) fn replace(
        &self,
        key: &str,
        expected: Option<Stamp>,
        entry: &CacheValue<V>,
        sighting: Sighting,
    ) {
        self.stamps.bump(key, |before| {
            if expected.is_none_or(|expected| expected == before) {
                self.write(key, entry, sighting);
            } else {
                self.store.evict(self.bare(key));
            }
        });
    }

    /// Invalidates every key. Stamps go first, or a fill could slip in behind the clear.
    pub(super) fn reset(&self) {
        self.stamps.bump_all();
        self.store.clear();
    }

    /// The flag goes up before the reset, so that no long-lived copy survives or follows it.
    pub(super) fn disconnect(&self) -> bool {
        let was_connected = self.connected.swap(false, SeqCst);
        if was_connected {
            self.reset();
        }
        was_connected
    }

    /// The flag goes down after the reset, so that no read from the gap gets a long life.
    pub(super) fn reconnect(&self) -> bool {
        self.reset();
        !self.connected.swap(true, SeqCst)
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.reset();
    }

    pub(super) fn is_connected(&self) -> bool {
        self.connected.load(SeqCst)
    }

    /// For how long an unchanged stamp vouches for what was read under it.
    pub(super) fn trust(&self) -> Option<Duration> {
        (!self.is_connected()).then_some(self.degraded_ttl)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(super) fn size(&self) -> usize {
        self.store.size()
    }

    #[inline]
    fn deadline(&self, at: Instant) -> Deadline {
        Deadline(u64::try_from((at - self.epoch).as_nanos()).unwrap_or(u64::MAX))
    }

    fn write(&self, key: &str, entry: &CacheValue<V>, sighting: Sighting) {
        let now = Instant::now();
        let life = entry.ttl_at().remaining(sighting.date).unwrap_or(Duration::MAX);
        let mut deadline = later(now, life.min(self.local_ttl));
        if sighting.degraded || !self.is_connected() {
            deadline = deadline.min(later(sighting.since, self.degraded_ttl));
        }
        if deadline > now && !self.is_closed() {
            self.store.set(self.bare(key), LocalCopy::new(entry.clone(), self.deadline(deadline)));
        } else {
            self.store.evict(self.bare(key));
        }
    }
}
