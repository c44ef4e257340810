//! Lets a process read what its repositories that only write have written.
//!
//! Each has an instance of its own, beside those that read the same cache. They hear each other on the bus,
//! but a read just after the write would be quicker than that event.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};

use super::Backlog;
use crate::local::LocalTier;

/// By an address and the prefix of their keys. A group lasts for as long as someone holds it.
type Groups<T> = Mutex<BTreeMap<(String, String), Weak<Members<T>>>>;

static READERS: Groups<dyn AnyTier> = Mutex::new(BTreeMap::new());
static WRITERS: Groups<Backlog> = Mutex::new(BTreeMap::new());

/// A local tier, whatever the type of its values.
pub(crate) trait AnyTier: Send + Sync {
    fn drop_copy(&self, key: &str);

    fn drop_copies(&self);
}

impl<V: Send + Sync> AnyTier for LocalTier<V> {
    fn drop_copy(&self, key: &str) {
        self.invalidate(key);
    }

    fn drop_copies(&self) {
        self.reset();
    }
}

/// The instances of one cache in this process.
pub(crate) struct Siblings {
    /// The copies of those that read, and hear the same bus.
    pub(crate) readers: Arc<Members<dyn AnyTier>>,
    /// The backlogs of those that only write, to the same store. One bus can serve several databases.
    pub(crate) writers: Arc<Members<Backlog>>,
}

impl Siblings {
    pub(crate) fn of(bus_address: &str, store_address: Option<&str>, prefix: &str) -> Self {
        Self {
            readers: Members::of(&READERS, bus_address, prefix),
            writers: Members::of(&WRITERS, store_address.unwrap_or(bus_address), prefix),
        }
    }

    /// What the writers still owe. One that has been closed has reported that, and never sends it.
    pub(crate) fn backlogs(&self) -> Vec<Arc<Backlog>> {
        let mut backlogs = self.writers.all();
        backlogs.retain(|backlog| !backlog.has_stopped());
        backlogs
    }
}

pub(crate) struct Members<T: ?Sized>(RwLock<Vec<Weak<T>>>);

impl<T: ?Sized> Members<T> {
    fn of(groups: &Groups<T>, address: &str, prefix: &str) -> Arc<Self> {
        let mut groups = groups.lock();
        groups.retain(|_, group| group.strong_count() > 0);
        let known = groups.entry((address.to_owned(), prefix.to_owned())).or_default();
        let group = known.upgrade().unwrap_or_else(|| Arc::new(Self(RwLock::default())));
        *known = Arc::downgrade(&group);
        group
    }

    pub(crate) fn add(&self, member: Weak<T>) {
        let mut members = self.0.write();
        members.retain(|member| member.strong_count() > 0);
        members.push(member);
    }

    /// They are called outside the lock, since dropping a copy runs the user's code.
    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.0.read().iter().filter_map(Weak::upgrade).collect()
    }
}
