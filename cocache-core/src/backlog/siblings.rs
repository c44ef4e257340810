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

/// By the address of their store or bus, and the prefix of their keys.
static GROUPS: Mutex<BTreeMap<(String, String), Weak<Siblings>>> = Mutex::new(BTreeMap::new());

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
#[derive(Default)]
pub(crate) struct Siblings {
    /// The copies of those that read.
    pub(crate) readers: Members<dyn AnyTier>,
    /// The backlogs of those that only write.
    pub(crate) writers: Members<Backlog>,
}

impl Siblings {
    /// The group lasts for as long as someone holds it.
    pub(crate) fn of(address: &str, prefix: &str) -> Arc<Self> {
        let mut groups = GROUPS.lock();
        groups.retain(|_, group| group.strong_count() > 0);
        let known = groups.entry((address.to_owned(), prefix.to_owned())).or_default();
        let group = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&group);
        group
    }

    /// What the writers still owe. One that has been closed has reported that, and never sends it.
    pub(crate) fn backlogs(&self) -> Vec<Arc<Backlog>> {
        let mut backlogs = self.writers.all();
        backlogs.retain(|backlog| !backlog.has_stopped());
        backlogs
    }
}

pub(crate) struct Members<T: ?Sized>(RwLock<Vec<Weak<T>>>);

impl<T: ?Sized> Default for Members<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T: ?Sized> Members<T> {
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
