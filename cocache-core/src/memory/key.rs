//! The steps that move one key between an entry, a lease and a fence.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use cocache_api::{Claim, Token, TtlAt};

use super::slots::{Lease, Slot, Slots};

pub(super) struct Key<'a, V> {
    pub(super) slots: &'a mut Slots<V>,
    pub(super) key: &'a str,
    pub(super) now: SystemTime,
}

impl<V> Key<'_, V> {
    pub(super) fn get(&self) -> Option<&Slot<V>> {
        self.slots.get(self.key, self.now)
    }

    pub(super) fn put(&mut self, slot: Slot<V>) {
        self.slots.put(self.key, slot, self.now);
    }

    pub(super) fn after(&self, ttl: Duration) -> TtlAt {
        TtlAt::at(ttl, Duration::ZERO, self.now, 0)
    }

    pub(super) fn since(&self, time: SystemTime) -> Duration {
        self.now.duration_since(time).unwrap_or_default()
    }

    /// Replaces whatever is neither a lease nor a fence.
    pub(super) fn lease<W>(&mut self, token: Token, ttl: Duration) -> Claim<W> {
        let claim = match self.get() {
            Some(Slot::Lease(lease)) => return self.held(*lease),
            Some(Slot::Fence { .. }) => return Claim::Fenced,
            Some(_) => Claim::Replaced,
            None => Claim::Granted,
        };
        self.put(Slot::Lease(self.new_lease(token, ttl)));
        claim
    }

    /// Puts a lease on the record that the key holds.
    pub(super) fn lease_record<W>(&mut self, token: Token, ttl: Duration) -> Claim<W> {
        if let Some(lease) = self.live_lease() {
            return self.held(lease);
        }
        self.slots.set_lease(self.key, Some(self.new_lease(token, ttl)));
        Claim::Granted
    }

    pub(super) fn fill(&mut self, token: Token, slot: Slot<V>) -> bool {
        self.holds_lease(token).then(|| self.put(slot)).is_some()
    }

    pub(super) fn release(&mut self, token: Token) {
        if self.holds_lease(token) && !self.slots.set_lease(self.key, None) {
            self.slots.take(self.key);
        }
    }

    /// Stores `slot` or nothing, unless writers other than `leaving` keep a fence up.
    pub(super) fn overwrite(&mut self, leaving: Option<Token>, slot: Option<Slot<V>>) {
        let mut writers = self.take_writers();
        writers.retain(|writer, _| Some(*writer) != leaving);
        match slot {
            _ if !writers.is_empty() => self.put(Slot::Fence { writers, contended: true }),
            Some(slot) => self.put(slot),
            None => {}
        }
    }

    pub(super) fn add_writer(&mut self, token: Token, ttl: Duration, contended: bool) {
        let mut writers = self.take_writers();
        let contended = contended || !writers.is_empty();
        writers.insert(token, self.after(ttl));
        self.put(Slot::Fence { writers, contended });
    }

    pub(super) fn unfence(&mut self, token: Token, saved: Option<Slot<V>>) {
        let alone = matches!(self.get(), Some(Slot::Fence { writers, contended: false }) if writers.contains_key(&token));
        self.overwrite(Some(token), saved.filter(|_| alone));
    }

    fn new_lease(&self, token: Token, ttl: Duration) -> Lease {
        Lease { token, granted: self.now, expiry: self.after(ttl) }
    }

    fn live_lease(&self) -> Option<Lease> {
        match self.get()? {
            Slot::Lease(lease) | Slot::Record { lease: Some(lease), .. } => {
                Some(*lease).filter(|lease| !lease.expiry.is_expired(self.now))
            }
            _ => None,
        }
    }

    fn holds_lease(&self, token: Token) -> bool {
        self.live_lease().is_some_and(|lease| lease.token == token)
    }

    fn held<W>(&self, lease: Lease) -> Claim<W> {
        Claim::Held { token: lease.token, age: self.since(lease.granted) }
    }

    /// Empties the key, and returns the writers that have not expired.
    fn take_writers(&mut self) -> BTreeMap<Token, TtlAt> {
        let Some(Slot::Fence { mut writers, .. }) = self.slots.take(self.key) else {
            return BTreeMap::new();
        };
        writers.retain(|_, expiry| !expiry.is_expired(self.now));
        writers
    }
}
