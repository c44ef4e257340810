use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use cocache_api::{
    CacheStore, CacheValue, Capabilities, Claim, ClearCursor, DistributedCache, Error, Lookup,
    Token, TtlAt,
};
use parking_lot::Mutex;

use super::slots::{Slot, Slots};
use crate::Clock;

const KEYS_PER_STEP: usize = 1024;

/// A shared tier in this process's memory, with leases, fences and `clear`. Clones are the same
/// store.
///
/// It holds up to a million entries, and makes room by dropping those that expire soonest.
pub struct MemoryStore<V> {
    slots: Arc<Mutex<Slots<V>>>,
    clock: Clock,
}

impl<V> MemoryStore<V> {
    /// An empty store.
    pub fn new() -> Self {
        Self { slots: Arc::new(Mutex::new(Slots::new(1_000_000))), clock: Clock::SYSTEM }
    }

    /// Sets the most entries that it holds.
    #[must_use]
    pub fn with_max_size(self, entries: usize) -> Self {
        self.slots.lock().max_entries = entries;
        self
    }

    /// Sets the clock by which entries expire.
    #[must_use]
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// One atomic step on one key.
    fn step<T>(&self, key: &str, step: impl FnOnce(&mut Key<'_, V>) -> T) -> T {
        step(&mut Key { slots: &mut self.slots.lock(), key, now: self.clock.now() })
    }
}

struct Key<'a, V> {
    slots: &'a mut Slots<V>,
    key: &'a str,
    now: SystemTime,
}

impl<V> Key<'_, V> {
    fn get(&self) -> Option<&Slot<V>> {
        self.slots.get(self.key, self.now)
    }

    fn put(&mut self, slot: Slot<V>) {
        self.slots.put(self.key, slot, self.now);
    }

    fn after(&self, ttl: Duration) -> TtlAt {
        TtlAt::at(ttl, Duration::ZERO, self.now, 0)
    }

    fn holds_lease(&self, token: Token) -> bool {
        matches!(self.get(), Some(Slot::Lease { token: held, .. }) if *held == token)
    }

    /// Empties the key, and returns the writers that have not expired.
    fn take_writers(&mut self) -> BTreeMap<Token, TtlAt> {
        let Some(Slot::Fence { mut writers, .. }) = self.slots.take(self.key) else {
            return BTreeMap::new();
        };
        writers.retain(|_, expiry| !expiry.is_expired(self.now));
        writers
    }

    /// Stores `entry` or nothing, unless writers other than `leaving` keep a fence up.
    fn overwrite(&mut self, leaving: Option<Token>, entry: Option<CacheValue<V>>) {
        let mut writers = self.take_writers();
        writers.retain(|writer, _| Some(*writer) != leaving);
        match entry {
            _ if !writers.is_empty() => self.put(Slot::Fence { writers, contended: true }),
            Some(entry) => self.put(Slot::Entry(entry)),
            None => {}
        }
    }

    fn add_writer(&mut self, token: Token, ttl: Duration, contended: bool) {
        let mut writers = self.take_writers();
        let contended = contended || !writers.is_empty();
        writers.insert(token, self.after(ttl));
        self.put(Slot::Fence { writers, contended });
    }
}

#[async_trait]
impl<V: Send + Sync> CacheStore<V> for MemoryStore<V> {
    async fn get(&self, key: &str) -> Lookup<V> {
        Ok(self.step(key, |key| match key.get() {
            Some(Slot::Entry(entry)) => Some(entry.clone()),
            _ => None,
        }))
    }

    async fn set(&self, key: &str, entry: CacheValue<V>) -> Result<(), Error> {
        self.step(key, |key| key.overwrite(None, Some(entry)));
        Ok(())
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.step(key, |key| key.overwrite(None, None));
        Ok(())
    }
}

#[async_trait]
impl<V: Send + Sync> DistributedCache<V> for MemoryStore<V> {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC.with_fences().with_clear().with_batch_size(KEYS_PER_STEP)
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<V>, Error> {
        Ok(self.step(key, |key| match key.get() {
            Some(Slot::Entry(entry)) => Claim::Filled(entry.clone()),
            Some(Slot::Lease { token, granted, .. }) => Claim::Held {
                token: *token,
                age: key.now.duration_since(*granted).unwrap_or_default(),
            },
            Some(Slot::Fence { .. }) => Claim::Fenced,
            None => {
                key.put(Slot::Lease { token, granted: key.now, expiry: key.after(ttl) });
                Claim::Granted
            }
        }))
    }

    async fn fill(&self, key: &str, token: Token, entry: CacheValue<V>) -> Result<bool, Error> {
        Ok(self
            .step(key, |key| key.holds_lease(token).then(|| key.put(Slot::Entry(entry))).is_some()))
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.step(key, |key| key.holds_lease(token).then(|| key.overwrite(None, None)));
        Ok(())
    }

    async fn fence(&self, key: &str, token: Token, ttl: Duration) -> Result<(), Error> {
        self.step(key, |key| key.add_writer(token, ttl, false));
        Ok(())
    }

    async fn unfence(
        &self,
        key: &str,
        token: Token,
        entry: Option<CacheValue<V>>,
    ) -> Result<(), Error> {
        self.step(key, |key| {
            let alone = matches!(key.get(), Some(Slot::Fence { writers, contended: false }) if writers.contains_key(&token));
            key.overwrite(Some(token), entry.filter(|_| alone));
        });
        Ok(())
    }

    async fn hold(&self, key: &str, token: Token, ttl: Duration) -> Result<(), Error> {
        self.step(key, |key| key.add_writer(token, ttl, true));
        Ok(())
    }

    async fn clear(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        let keys =
            self.slots.lock().keys(prefix, cursor.as_ref().map(|cursor| &*cursor.0), KEYS_PER_STEP);
        for key in &keys {
            self.step(key, |key| key.overwrite(None, None));
        }
        Ok(keys.last().map(|last| ClearCursor(last.to_string())))
    }
}

impl<V> Default for MemoryStore<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> Clone for MemoryStore<V> {
    fn clone(&self) -> Self {
        Self { slots: Arc::clone(&self.slots), clock: self.clock }
    }
}

impl<V> fmt::Debug for MemoryStore<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("keys", &self.slots.lock().len())
            .finish_non_exhaustive()
    }
}
