//! What tells the values in one in-memory store apart.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
};

use cocache_api::{Tick, Token};
use parking_lot::Mutex;

/// Gives each value that a store holds its digest.
pub(super) struct Digester<S> {
    pub(super) address: Arc<str>,
    halves: [RandomState; 2],
    identities: Mutex<Identities<S>>,
}

/// A value that is not encoded is known by its place in memory, which a weak pointer keeps from being used again.
struct Identities<S> {
    by_address: HashMap<usize, (Weak<S>, Token)>,
    /// The size at which those of values that have been dropped are swept out.
    sweep_at: usize,
}

impl<S> Digester<S> {
    pub(super) fn new() -> Self {
        let identities = Identities { by_address: HashMap::new(), sweep_at: 0 }.into();
        Self {
            address: format!("memory {}", Tick::now().get()).into(),
            halves: Default::default(),
            identities,
        }
    }

    pub(super) fn of_bytes(&self, bytes: &[u8]) -> Token {
        let [high, low] = self.halves.each_ref().map(|half| u128::from(half.hash_one(bytes)));
        Token(high << 64 | low)
    }

    pub(super) fn of_identity(&self, value: &Arc<S>) -> Token {
        let Identities { by_address, sweep_at } = &mut *self.identities.lock();
        if by_address.len() >= *sweep_at {
            by_address.retain(|_, (value, _)| value.strong_count() > 0);
            *sweep_at = 2 * by_address.len().max(64);
        }
        let new = || (Arc::downgrade(value), Token(Tick::now().get().into()));
        by_address.entry(Arc::as_ptr(value).addr()).or_insert_with(new).1
    }
}
