use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    CacheStore, CacheValue, Capabilities, CatalogEntry, CatalogStore, Claim, ClearCursor,
    DigestStore, DistributedCache, Error, Intent, IntentStore, JournalStream, Lookup, Partition,
    RecordStore, ReplicatedStore, StreamId, Token, TokenStore, TtlAt,
};
use parking_lot::Mutex;

use super::{
    digester::Digester,
    encoding::{Encoding, Unencoded},
    journal::{MemoryStream, Streams},
    key::Key,
    slots::{Slot, Slots},
};
use crate::Clock;

type Catalog = Mutex<BTreeMap<CatalogEntry, TtlAt>>;

/// Each under its name, with the time at which it lapses.
type Intents = Mutex<BTreeMap<(String, Intent), TtlAt>>;

const KEYS_PER_STEP: usize = 1024;

/// A shared tier in this process's memory, with leases, fences, tags, journals and `clear`. Clones are the
/// same store.
///
/// It holds up to a million entries, and makes room by dropping those that expire soonest. `S` is what it
/// holds for a value: the value itself, or its bytes behind [`MemoryBackend::with_codec`](super::MemoryBackend::with_codec).
pub struct MemoryStore<V, S = V> {
    slots: Arc<Mutex<Slots<S>>>,
    streams: Arc<Streams<S>>,
    pub(super) intents: Arc<Intents>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) digester: Arc<Digester<S>>,
    pub(super) clock: Clock,
    pub(super) encoding: Arc<dyn Encoding<V, S>>,
}

impl<V> MemoryStore<V> {
    /// An empty store.
    pub fn new() -> Self {
        Self {
            slots: Arc::new(Mutex::new(Slots::new(1_000_000))),
            streams: Arc::default(),
            intents: Arc::default(),
            catalog: Arc::default(),
            digester: Arc::new(Digester::new()),
            clock: Clock::SYSTEM,
            encoding: Arc::new(Unencoded),
        }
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
}

impl<V, S> MemoryStore<V, S> {
    /// The same store for values of another type.
    pub(super) fn view<W>(&self, encoding: Arc<dyn Encoding<W, S>>) -> MemoryStore<W, S> {
        MemoryStore {
            slots: Arc::clone(&self.slots),
            streams: Arc::clone(&self.streams),
            intents: Arc::clone(&self.intents),
            catalog: Arc::clone(&self.catalog),
            digester: Arc::clone(&self.digester),
            clock: self.clock,
            encoding,
        }
    }

    /// The key's plain entry, unless that cannot be decoded.
    fn entry(&self, key: &Key<'_, S>) -> Option<CacheValue<V>> {
        let Slot::Entry(entry) = key.get()? else { return None };
        self.encoding.decode_entry(entry)
    }

    /// One atomic step on one key.
    pub(super) fn step<T>(&self, key: &str, step: impl FnOnce(&mut Key<'_, S>) -> T) -> T {
        step(&mut Key { slots: &mut self.slots.lock(), key, now: self.clock.now() })
    }
}

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> CacheStore<V> for MemoryStore<V, S> {
    async fn get(&self, key: &str) -> Lookup<V> {
        Ok(self.step(key, |key| self.entry(key)))
    }

    async fn set(&self, key: &str, entry: CacheValue<V>) -> Result<(), Error> {
        let entry = self.encoding.encode_entry(entry)?;
        self.step(key, |key| key.overwrite(None, Some(Slot::Entry(entry))));
        Ok(())
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.step(key, |key| key.overwrite(None, None));
        Ok(())
    }
}

#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> DistributedCache<V> for MemoryStore<V, S> {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC.with_fences().with_clear().with_batch_size(KEYS_PER_STEP)
    }

    fn value_size(&self, value: &V) -> usize {
        self.encoding.size(value)
    }

    fn records(&self) -> Option<&dyn RecordStore<V>> {
        Some(self)
    }

    fn journal(&self, id: StreamId) -> Option<Arc<dyn JournalStream<V>>>
    where
        V: 'static,
    {
        Some(Arc::new(MemoryStream::open(
            &self.streams,
            id,
            self.clock,
            Arc::clone(&self.encoding),
        )))
    }

    fn digests(&self) -> Option<&dyn DigestStore<V>> {
        Some(self)
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(self)
    }

    fn catalog(&self) -> Option<&dyn CatalogStore> {
        Some(self)
    }

    fn replicas(&self) -> Option<&dyn ReplicatedStore> {
        Some(self)
    }

    fn intents(&self) -> Option<&dyn IntentStore> {
        Some(self)
    }

    async fn expire(&self, key: &str, ttl: Duration) -> Result<(), Error> {
        self.step(key, |key| match key.get() {
            Some(Slot::Entry(entry)) if entry.ttl_at().is_forever() => {
                let entry = CacheValue::from_arc(entry.clone().into_value(), key.after(ttl));
                key.put(Slot::Entry(entry));
            }
            _ => {}
        });
        Ok(())
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<V>, Error> {
        Ok(self.step(key, |key| match key.get() {
            Some(Slot::Record { record, .. }) if !record.metadata.dependencies.is_empty() => {
                Claim::Changed
            }
            _ => self.entry(key).map_or_else(|| key.lease(token, ttl), Claim::Filled),
        }))
    }

    async fn fill(&self, key: &str, token: Token, entry: CacheValue<V>) -> Result<bool, Error> {
        let entry = self.encoding.encode_entry(entry)?;
        Ok(self.step(key, |key| key.fill(token, Slot::Entry(entry))))
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        self.step(key, |key| key.release(token));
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
        let entry = entry.map(|entry| self.encoding.encode_entry(entry)).transpose()?;
        self.step(key, |key| key.unfence(token, entry.map(Slot::Entry)));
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

impl<V, S> Clone for MemoryStore<V, S> {
    fn clone(&self) -> Self {
        self.view(Arc::clone(&self.encoding))
    }
}

impl<V, S> fmt::Debug for MemoryStore<V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("keys", &self.slots.lock().len())
            .finish_non_exhaustive()
    }
}

/// It has no failover that could lose a write. So a service's settings work in its tests too.
#[async_trait]
impl<V: Send + Sync, S: Send + Sync + 'static> ReplicatedStore for MemoryStore<V, S> {
    async fn wait_for_replicas(&self, _: Partition, _: u32) -> Result<(), Error> {
        Ok(())
    }
}
