//! A cache whose entries others can be made from, and how a stored dependency finds it in this process.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use cocache_api::{__validity::Upstream, Dependency, Tick};
use parking_lot::RwLock;
use tokio::time::Instant;

/// The address of a store, and a cache's prefix in it.
pub(super) type Place = (Arc<str>, Arc<str>);

/// A page and its rows need not share a backend, so there is one list for the process.
static INPUTS: RwLock<BTreeMap<Place, Vec<Weak<dyn Input>>>> = RwLock::new(BTreeMap::new());

/// What may show that an input is unchanged.
#[derive(Clone, Copy)]
pub(crate) enum Evidence {
    /// A local copy, or else the store. For a fresh read, only a copy that it could have itself.
    Copies { fresh_since: Option<Tick> },
    /// The store alone, since an event may be on its way.
    Store,
}

#[async_trait]
pub(crate) trait Input: Send + Sync {
    /// `None` if it has no store with digests, so that no other instance could check its entries.
    fn place(&self) -> Option<&Place>;

    fn upstream(&self) -> Arc<dyn Upstream>;

    fn is_closed(&self) -> bool;

    /// For each of `dependencies` that still matches, until when a copy may rest on that.
    async fn confirm(
        &self,
        dependencies: &[&Dependency],
        evidence: Evidence,
    ) -> Vec<Option<Instant>>;
}

/// The open instances that have `dependency`'s entry. A service has one, and a test may have several.
pub(super) fn holders_of(dependency: &Dependency) -> Vec<Arc<dyn Input>> {
    let place = (Arc::clone(&dependency.store), Arc::clone(&dependency.prefix));
    let mut holders: Vec<_> =
        INPUTS.read().get(&place).into_iter().flatten().filter_map(Weak::upgrade).collect();
    holders.retain(|input| !input.is_closed());
    holders
}

/// Keeps an input in the process's list.
pub(crate) struct Listed(Place, Weak<dyn Input>);

impl Listed {
    /// `None` for an input that has no place.
    pub(crate) fn new(input: &Arc<impl Input + 'static>) -> Option<Self> {
        let (place, input) = (input.place()?.clone(), Arc::downgrade(input) as Weak<dyn Input>);
        INPUTS.write().entry(place.clone()).or_default().push(Weak::clone(&input));
        Some(Self(place, input))
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let mut inputs = INPUTS.write();
        let Some(holders) = inputs.get_mut(&self.0) else { return };
        holders.retain(|holder| !holder.ptr_eq(&self.1));
        if holders.is_empty() {
            inputs.remove(&self.0);
        }
    }
}
