//! Lets a repository that only writes reach the copies of those that read its cache in the same process.
//!
//! Each has an instance of its own. They hear each other on the bus, but a read just after the write would
//! be quicker than that event.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};

/// By the address of their bus, and the prefix of their keys.
static GROUPS: Mutex<BTreeMap<(String, String), Weak<Siblings>>> = Mutex::new(BTreeMap::new());

/// A local tier, whatever the type of its values.
pub(crate) trait Sibling: Send + Sync {
    fn drop_copy(&self, key: &str);

    fn drop_copies(&self);
}

/// The local tiers that this process reads one cache from.
#[derive(Default)]
pub(crate) struct Siblings(RwLock<Vec<Weak<dyn Sibling>>>);

impl Siblings {
    /// The group lasts for as long as someone holds it.
    pub(crate) fn of(bus_address: &str, prefix: &str) -> Arc<Self> {
        let mut groups = GROUPS.lock();
        groups.retain(|_, group| group.strong_count() > 0);
        let known = groups.entry((bus_address.to_owned(), prefix.to_owned())).or_default();
        let group = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&group);
        group
    }

    pub(crate) fn add(&self, reader: Weak<dyn Sibling>) {
        let mut readers = self.0.write();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(reader);
    }

    /// They are called outside the lock, since dropping a copy runs the user's code.
    pub(crate) fn readers(&self) -> Vec<Arc<dyn Sibling>> {
        self.0.read().iter().filter_map(Weak::upgrade).collect()
    }
}
