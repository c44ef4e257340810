//! A bounded map of things that expire.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
    time::SystemTime,
};

use cocache_api::{CacheValue, Record, Token, TtlAt};

/// What a key holds.
pub(super) enum Slot<V> {
    Entry(CacheValue<V>),
    Record { record: Record<V>, stored: SystemTime, expiry: TtlAt, lease: Option<Lease> },
    Token { token: Token, made: SystemTime, expiry: TtlAt },
    Lease(Lease),
    Fence { writers: BTreeMap<Token, TtlAt>, contended: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) token: Token,
    pub(super) granted: SystemTime,
    pub(super) expiry: TtlAt,
}

impl<V> Slot<V> {
    fn expiry(&self) -> TtlAt {
        match self {
            Self::Entry(entry) => entry.ttl_at(),
            Self::Record { expiry, .. }
            | Self::Token { expiry, .. }
            | Self::Lease(Lease { expiry, .. }) => *expiry,
            Self::Fence { writers, .. } => {
                writers.values().copied().max().unwrap_or(TtlAt::from_epoch_millis(0))
            }
        }
    }
}

type ByExpiry = BTreeSet<(TtlAt, Arc<str>)>;

pub(super) struct Slots<V> {
    slots: BTreeMap<Arc<str>, Slot<V>>,
    entries: ByExpiry,
    /// Leases and fences. They are apart from the entries, because they expire soonest and are the worst to lose.
    claims: ByExpiry,
    pub(super) max_entries: usize,
}

impl<V> Slots<V> {
    pub(super) fn new(max_entries: usize) -> Self {
        Self {
            slots: BTreeMap::new(),
            entries: BTreeSet::new(),
            claims: BTreeSet::new(),
            max_entries,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn get(&self, key: &str, now: SystemTime) -> Option<&Slot<V>> {
        self.slots.get(key).filter(|slot| !slot.expiry().is_expired(now))
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Slot<V>> {
        let (key, slot) = self.slots.remove_entry(key)?;
        self.index(&slot).remove(&(slot.expiry(), key));
        Some(slot)
    }

    /// Returns whether the key holds a record, which is all that can carry a lease.
    pub(super) fn set_lease(&mut self, key: &str, new: Option<Lease>) -> bool {
        let Some(Slot::Record { lease, .. }) = self.slots.get_mut(key) else { return false };
        *lease = new;
        true
    }

    /// Also drops what has expired, and then the entries that are closest to it, until it fits.
    pub(super) fn put(&mut self, key: &str, slot: Slot<V>, now: SystemTime) {
        self.take(key);
        let key: Arc<str> = key.into();
        self.index(&slot).insert((slot.expiry(), Arc::clone(&key)));
        self.slots.insert(key, slot);

        for (index, limit) in
            [(&mut self.entries, self.max_entries), (&mut self.claims, usize::MAX)]
        {
            while index.len() > limit
                || index.first().is_some_and(|(expiry, _)| expiry.is_expired(now))
            {
                if let Some((_, key)) = index.pop_first() {
                    self.slots.remove(&key);
                }
            }
        }
    }

    /// Up to `limit` keys with the prefix, in order, that come after `after`.
    pub(super) fn keys(&self, prefix: &str, after: Option<&str>, limit: usize) -> Vec<Arc<str>> {
        let start = after.map_or(Bound::Included(prefix), Bound::Excluded);
        let keys = self.slots.range::<str, _>((start, Bound::Unbounded)).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(prefix)).take(limit).cloned().collect()
    }

    fn index(&mut self, slot: &Slot<V>) -> &mut ByExpiry {
        match slot {
            Slot::Lease(_) | Slot::Fence { .. } => &mut self.claims,
            _ => &mut self.entries,
        }
    }
}
