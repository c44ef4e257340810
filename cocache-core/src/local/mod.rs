//! The local tier: this instance's copies, behind the stamps that keep old values out.

mod stamps;
mod store;

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use cocache_api::{CacheValue, ClientSideCache, Deadline, LocalCopy};
use tokio::time::Instant;

use self::stamps::InvalidationStamps;
pub(crate) use self::stamps::Stamp;
pub use self::store::LocalCache;
use crate::{
    clock::{Clock, later},
    key::KeySpace,
    settings::Settings,
};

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
    /// Deadlines are nanoseconds since this.
    epoch: Instant,
    stamps: InvalidationStamps,
    connected: AtomicBool,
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
    pub(crate) fn get(&self, bare_key: &str) -> Option<CacheValue<V>> {
        let copy = self.store.get(bare_key)?;
        (self.deadline(Instant::now()) < copy.deadline()).then(|| copy.into_entry())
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

    /// The flag goes up before the reset, so that no long-lived copy survives or follows it.
    pub(crate) fn disconnect(&self) -> bool {
        let was_connected = self.connected.swap(false, SeqCst);
        if was_connected {
            self.reset();
        }
        was_connected
    }

    /// The flag goes down after the reset, so that no read from the gap gets a long life.
    pub(crate) fn reconnect(&self) -> bool {
        self.reset();
        !self.connected.swap(true, SeqCst)
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.reset();
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connected.load(SeqCst)
    }

    /// While the bus is down, how old a read may be and still be shared with a new caller.
    pub(crate) fn max_read_age(&self) -> Option<Duration> {
        (!self.is_connected()).then_some(self.degraded_ttl)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn size(&self) -> usize {
        self.store.size()
    }

    #[inline]
    fn deadline(&self, at: Instant) -> Deadline {
        Deadline(u64::try_from((at - self.epoch).as_nanos()).unwrap_or(u64::MAX))
    }

    fn write(&self, key: &str, entry: &CacheValue<V>, read: ReadContext) {
        let now = Instant::now();
        let life = entry.ttl_at().remaining(self.clock.now()).unwrap_or(Duration::MAX);
        let mut deadline = later(now, life.min(self.local_ttl));
        if read.degraded || !self.is_connected() {
            deadline = deadline.min(later(read.began, self.degraded_ttl));
        }
        if deadline > now && !self.is_closed() {
            self.store.set(self.bare(key), LocalCopy::new(entry.clone(), self.deadline(deadline)));
        } else {
            self.store.evict(self.bare(key));
        }
    }
}
