use std::sync::Arc;

use crate::{__validity::Validity, CacheValue};

/// A moment on one cache's monotonic clock, so that setting the system's time back cannot prolong a
/// copy. It has half the size of an `Instant`, and a meaning only to that cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub u64);

/// An entry as the local tier holds it. Keep it whole: a cache with tags takes a copy that was put
/// together again from its parts for a miss.
#[derive(Debug, PartialEq, Eq)]
pub struct LocalCopy<V> {
    entry: CacheValue<V>,
    deadline: Deadline,
    validity: Option<Arc<Validity>>,
}

impl<V> LocalCopy<V> {
    /// A copy of `entry` that may be served until `deadline`.
    pub fn new(entry: CacheValue<V>, deadline: Deadline) -> Self {
        Self { entry, deadline, validity: None }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_validity(self, validity: Option<Arc<Validity>>) -> Self {
        Self { validity, ..self }
    }

    #[doc(hidden)]
    #[inline]
    pub fn validity(&self) -> Option<&Arc<Validity>> {
        self.validity.as_ref()
    }

    /// The entry, with its own expiry.
    pub fn entry(&self) -> &CacheValue<V> {
        &self.entry
    }

    /// When the cache stops serving this copy, which is never after the entry expires.
    pub fn deadline(&self) -> Deadline {
        self.deadline
    }
}

impl<V> Clone for LocalCopy<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), deadline: self.deadline, validity: self.validity.clone() }
    }
}

/// The local tier of one cache: a bounded, concurrent map in this process. Its keys are storage keys
/// without the cache's prefix.
///
/// An implementor guarantees that:
///
/// - once `set`, `evict` or `clear` has returned, no `get` that starts on any thread sees what it
///   replaced or removed;
/// - its memory stays bounded. It may drop any copy at any time, and may decline to keep one;
/// - no method waits for I/O or calls back into the cache, which holds a lock around `set` and
///   `evict`.
///
/// It needs no clock: the cache checks each copy's [`deadline`](LocalCopy::deadline) itself, and
/// evicts where it would store an expired value.
pub trait ClientSideCache<V>: Send + Sync {
    /// The copy under `key`. This is the hit path, and should not allocate.
    fn get(&self, key: &str) -> Option<LocalCopy<V>>;

    /// Replaces the copy under `key`.
    fn set(&self, key: &str, copy: LocalCopy<V>);

    /// Removes the copy under `key`, if there is one.
    fn evict(&self, key: &str);

    /// How many copies it holds. This is exact while nothing else is going on.
    fn size(&self) -> usize;

    /// Removes every copy.
    fn clear(&self);

    /// Removes the copies whose deadline is before `deadline`, to give their memory back. The cache
    /// calls it every few seconds. By default they stay until their room is needed.
    fn evict_expired(&self, deadline: Deadline) {
        let _ = deadline;
    }
}

impl<V, C: ClientSideCache<V> + ?Sized> ClientSideCache<V> for Box<C> {
    fn get(&self, key: &str) -> Option<LocalCopy<V>> {
        C::get(self, key)
    }

    fn set(&self, key: &str, copy: LocalCopy<V>) {
        C::set(self, key, copy);
    }

    fn evict(&self, key: &str) {
        C::evict(self, key);
    }

    fn size(&self) -> usize {
        C::size(self)
    }

    fn clear(&self) {
        C::clear(self);
    }

    fn evict_expired(&self, deadline: Deadline) {
        C::evict_expired(self, deadline);
    }
}
