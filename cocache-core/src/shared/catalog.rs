//! Keeps what an instance has to say of itself in the store's catalog, and reads there what the fleet says of its cache.

use std::{collections::BTreeSet, sync::Once, time::Duration};

use cocache_api::{CacheDescription, CatalogEntry, Error, ErrorKind};
use futures_util::{
    FutureExt,
    future::{OptionFuture, join_all},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use super::{SharedTier, switch::Switches};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A service that is stopped overnight is still known in the morning.
const LIFE: Duration = Duration::from_secs(86_400);
/// A store that has lost its data knows the caches again within this time.
const RENEWAL: Duration = Duration::from_secs(30);
/// Kinds of tag are meant to be few. Past this, the further ones are not announced.
const MOST_ENTRIES: usize = 100;

/// What the catalog says of one cache.
#[derive(Clone, Copy)]
pub(crate) struct InFleet {
    /// An operator has switched it off.
    pub(crate) is_off: bool,
    /// Some instance loads its entries.
    pub(crate) is_loaded: bool,
    /// Some instance has made one of them from other cached values.
    pub(crate) is_derived: bool,
}

pub(crate) struct Announcements {
    entries: Mutex<BTreeSet<CatalogEntry>>,
    added: Notify,
    derived: Once,
    /// The cache, unless it is not announced.
    own: Option<CacheDescription>,
    /// Signalled when an operator may have thrown a switch.
    pub(crate) may_have_switched: Notify,
    switches: Switches,
    /// The cache, until its keys have been compared with those in the catalog.
    unchecked: Mutex<Option<CacheDescription>>,
}

impl Announcements {
    pub(crate) fn new(entry: Option<CatalogEntry>) -> Self {
        let own = match &entry {
            Some(CatalogEntry::Cache(cache)) => Some(cache.clone()),
            _ => None,
        };
        let unchecked = own.clone().filter(|cache| !cache.keys.names.is_empty());
        let entries = Mutex::new(entry.into_iter().collect());
        Self {
            own,
            may_have_switched: Notify::new(),
            switches: Switches::default(),
            entries,
            added: Notify::new(),
            derived: Once::new(),
            unchecked: Mutex::new(unchecked),
        }
    }

    pub(crate) fn add_tag_kind(&self, kind: &str) {
        let mut entries = self.entries.lock();
        let is_it =
            |entry: &CatalogEntry| matches!(entry, CatalogEntry::TagKind(known) if known == kind);
        if entries.len() < MOST_ENTRIES && !entries.iter().any(is_it) {
            entries.insert(CatalogEntry::TagKind(kind.to_owned()));
            self.added.notify_one();
        }
    }

    /// For a cache one of whose loads has read a cache.
    pub(crate) fn add_derived(&self, name: &str) {
        self.derived.call_once(|| {
            self.entries.lock().insert(CatalogEntry::Derived(name.to_owned()));
            self.added.notify_one();
        });
    }

    /// For a cache that has a source, or has been read with a loader.
    pub(crate) fn add_loads(&self) {
        self.entries.lock().extend(self.own.as_ref().map(CacheDescription::loads));
        self.added.notify_one();
    }

    /// Announces the entries, and returns what the catalog says of the cache, if that is known.
    ///
    /// It fails for a cache whose keys are reordered, and announces nothing then. If the store does not
    /// answer, all is left to the next renewal.
    pub(crate) async fn send<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<Option<InFleet>, Error> {
        let seen = self.look_and_announce(shared).await?;
        if seen.is_some_and(|it| it.is_off) && !self.switches.was_listed() {
            let confirmed = self.look(shared).await;
            if confirmed.is_none() {
                self.may_have_switched.notify_one();
            }
            return Ok(confirmed.or(seen));
        }
        Ok(seen)
    }

    async fn look_and_announce<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<Option<InFleet>, Error> {
        // What has been signalled so far is seen to below.
        for signal in [&self.added, &self.may_have_switched] {
            signal.notified().now_or_never();
        }
        let unchecked = self.unchecked.lock().clone();
        let Some(cache) = unchecked else {
            // Its own entries show that the switch has not been lost, so they must not come back before that.
            if self.switches.are_thrown() {
                let seen = self.look(shared).await;
                OptionFuture::from(seen.map(|_| self.announce(shared))).await;
                return Ok(seen);
            }
            return Ok(tokio::join!(biased; self.look(shared), self.announce(shared)).0);
        };
        let Some(catalog) = shared.catalog_entries().await else { return Ok(None) };
        check_key_order(&cache, &catalog)?;
        *self.unchecked.lock() = None;
        self.announce(shared).await;
        Ok(Some(self.read(&cache, &catalog)))
    }

    async fn announce<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) {
        let entries = self.entries.lock().clone();
        join_all(entries.into_iter().map(|entry| shared.announce(entry, LIFE))).await;
    }

    async fn look<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) -> Option<InFleet> {
        let (own, catalog) = (self.own.as_ref()?, shared.catalog_entries().await?);
        let is_own =
            |it: &CatalogEntry| matches!(it, CatalogEntry::Cache(it) if it.name == own.name);
        let is_listed = catalog.iter().any(is_own);
        if is_listed && self.unchecked.lock().is_none() {
            self.switches.note_listed();
        }
        let lost = if is_listed { Vec::new() } else { self.switches.lost() };
        if lost.is_empty() {
            return Some(self.read(own, &catalog));
        }
        // Nobody has switched it on: the store has lost the whole catalog.
        join_all(lost.iter().map(|it| shared.announce(it.clone(), CatalogEntry::OFF_TTL))).await;
        let catalog = shared.catalog_entries().await?;
        lost.iter().all(|it| catalog.contains(it)).then_some(())?;
        self.announce(shared).await;
        Some(self.read(own, &catalog))
    }

    fn read(&self, cache: &CacheDescription, catalog: &[CatalogEntry]) -> InFleet {
        InFleet {
            is_off: self.switches.read(&cache.name, catalog),
            is_loaded: catalog.contains(&cache.loads()),
            is_derived: catalog.contains(&CatalogEntry::Derived(cache.name.clone())),
        }
    }

    /// Tells `follow` of each look at the catalog.
    pub(crate) async fn renew_forever<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
        follow: impl Fn(InFleet),
    ) {
        let mut renewal = Instant::now() + RENEWAL;
        loop {
            let is_due = tokio::select! {
                biased;
                _ = timeout_at(renewal, self.added.notified()) => true,
                () = self.may_have_switched.notified() => false,
            };
            let seen = if is_due {
                renewal = Instant::now() + RENEWAL;
                self.send(shared).await.unwrap_or_else(|error| {
                    let error = shared.requests.monitor.named(error);
                    tracing::error!(%error, "this cache can give wrong values");
                    None
                })
            } else {
                self.look(shared).await
            };
            if seen.is_none() && !is_due {
                // The next renewal ends these tries.
                sleep(RETRY_PAUSE).await;
                self.may_have_switched.notify_one();
            }
            seen.into_iter().for_each(&follow);
        }
    }
}

/// Refuses a cache whose keys have their parts in another order than an earlier release had them, since
/// each would take the other's `(1, 2)` for its own `(2, 1)`.
fn check_key_order(own: &CacheDescription, catalog: &[CatalogEntry]) -> Result<(), Error> {
    let mut layouts = catalog.iter().filter_map(|entry| match entry {
        CatalogEntry::Cache(cache) if cache.prefix == own.prefix => Some(&cache.keys),
        _ => None,
    });
    // A release that has run can always start again, or a rollback could be locked out.
    if layouts.clone().any(|layout| *layout == own.keys) {
        return Ok(());
    }
    let Some((old, new)) = layouts.find_map(|layout| own.keys.reordered(layout)) else {
        return Ok(());
    };
    let (old, new) = (old.join(", "), new.join(", "));
    let cause = format!(
        "its keys are made of ({new}), and the store has them as ({old}) from another release; put \
         the fields or the `key` back in that order and under those names, or stop that release and \
         give this one another `key_prefix`"
    );
    Err(Error::new(ErrorKind::Config, cause))
}
