//! Keeps what an instance has to say of itself in the store's catalog, and reads there whether it is switched off.

use std::{
    collections::BTreeSet,
    sync::{
        Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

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

use super::SharedTier;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A service that is stopped overnight is still known in the morning.
const LIFE: Duration = Duration::from_secs(86_400);
/// A store that has lost its data knows the caches again within this time.
const RENEWAL: Duration = Duration::from_secs(30);
/// Kinds of tag are meant to be few. Past this, the further ones are not announced.
const MOST_ENTRIES: usize = 100;

pub(crate) struct Announcements {
    entries: Mutex<BTreeSet<CatalogEntry>>,
    added: Notify,
    derived: Once,
    /// The cache's name, unless it is not announced.
    name: Option<String>,
    /// Signalled when an operator may have thrown a switch.
    pub(crate) may_have_switched: Notify,
    /// The switches that had it off at the last look.
    thrown: Mutex<Vec<CatalogEntry>>,
    /// Whether it has seen itself in the catalog. Only then does its absence show a loss.
    was_listed: AtomicBool,
    /// The cache, until its keys have been compared with those in the catalog.
    unchecked: Mutex<Option<CacheDescription>>,
}

impl Announcements {
    pub(crate) fn new(entry: Option<CatalogEntry>) -> Self {
        let unchecked = match &entry {
            Some(CatalogEntry::Cache(cache)) if !cache.keys.names.is_empty() => Some(cache.clone()),
            _ => None,
        };
        let name = match &entry {
            Some(CatalogEntry::Cache(cache)) => Some(cache.name.clone()),
            _ => None,
        };
        let entries = Mutex::new(entry.into_iter().collect());
        Self {
            name,
            may_have_switched: Notify::new(),
            thrown: Mutex::default(),
            was_listed: AtomicBool::new(false),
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
        self.entries.lock().extend(self.name.clone().map(CatalogEntry::Loads));
        self.added.notify_one();
    }

    /// Announces the entries, and returns whether the catalog has the cache switched off, if that is known.
    ///
    /// It fails for a cache whose keys are reordered, and announces nothing then. If the store does not
    /// answer, all is left to the next renewal.
    pub(crate) async fn send<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<Option<bool>, Error> {
        let is_off = self.look_and_announce(shared).await?;
        if is_off == Some(true) && !self.was_listed.load(Relaxed) {
            let Some(confirmed) = self.ask_switch(shared).await else {
                self.may_have_switched.notify_one();
                return Ok(is_off);
            };
            return Ok(Some(confirmed));
        }
        Ok(is_off)
    }

    async fn look_and_announce<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<Option<bool>, Error> {
        // What has been signalled so far is seen to below.
        for signal in [&self.added, &self.may_have_switched] {
            signal.notified().now_or_never();
        }
        let unchecked = self.unchecked.lock().clone();
        let Some(cache) = unchecked else {
            // Its own entries show that the switch has not been lost, so they must not come back before that.
            if !self.thrown.lock().is_empty() {
                let is_off = self.ask_switch(shared).await;
                OptionFuture::from(is_off.map(|_| self.announce(shared))).await;
                return Ok(is_off);
            }
            return Ok(tokio::join!(biased; self.ask_switch(shared), self.announce(shared)).0);
        };
        let Some(catalog) = shared.catalog_entries().await else { return Ok(None) };
        check_key_order(&cache, &catalog)?;
        *self.unchecked.lock() = None;
        self.announce(shared).await;
        Ok(Some(self.is_off_in(&catalog)))
    }

    async fn announce<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) {
        let entries = self.entries.lock().clone();
        join_all(entries.into_iter().map(|entry| shared.announce(entry, LIFE))).await;
    }

    async fn ask_switch<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) -> Option<bool> {
        let (name, catalog) = (self.name.as_ref()?, shared.catalog_entries().await?);
        let is_own = |it: &CatalogEntry| matches!(it, CatalogEntry::Cache(it) if it.name == *name);
        let thrown = self.thrown.lock().clone();
        let is_listed = catalog.iter().any(is_own);
        let was_listed =
            self.was_listed.fetch_or(is_listed && self.unchecked.lock().is_none(), Relaxed);
        if thrown.is_empty() || is_listed || !was_listed {
            return Some(self.is_off_in(&catalog));
        }
        // Nobody has switched it on: the store has lost the whole catalog.
        join_all(thrown.iter().map(|it| shared.announce(it.clone(), CatalogEntry::OFF_TTL))).await;
        shared.catalog_entries().await.filter(|now| thrown.iter().all(|it| now.contains(it)))?;
        self.announce(shared).await;
        Some(true)
    }

    fn is_off_in(&self, catalog: &[CatalogEntry]) -> bool {
        let switches = [None, self.name.clone()].map(CatalogEntry::Off);
        let mut thrown = self.thrown.lock();
        *thrown = switches.into_iter().filter(|switch| catalog.contains(switch)).collect();
        !thrown.is_empty()
    }

    /// Tells `set_off` of each look at the switch.
    pub(crate) async fn renew_forever<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
        set_off: impl Fn(bool),
    ) {
        let mut renewal = Instant::now() + RENEWAL;
        loop {
            let is_due = tokio::select! {
                biased;
                _ = timeout_at(renewal, self.added.notified()) => true,
                () = self.may_have_switched.notified() => false,
            };
            let is_off = if is_due {
                renewal = Instant::now() + RENEWAL;
                self.send(shared).await.unwrap_or_else(|error| {
                    let error = shared.requests.monitor.named(error);
                    tracing::error!(%error, "this cache can give wrong values");
                    None
                })
            } else {
                self.ask_switch(shared).await
            };
            if is_off.is_none() && !is_due {
                // The next renewal ends these tries.
                sleep(RETRY_PAUSE).await;
                self.may_have_switched.notify_one();
            }
            is_off.into_iter().for_each(&set_off);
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
