//! Keeps what an instance has to say of itself in the store's catalog, and reads there what the fleet says of its cache.

use std::{
    collections::BTreeSet,
    mem::take,
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_api::{CacheDescription, CacheUse, CatalogEntry, Error, ErrorKind};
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
pub(crate) struct InFleet {
    /// An operator has switched it off.
    pub(crate) is_off: bool,
    /// Some instance has announced it before.
    pub(crate) is_listed: bool,
    /// Those of any instance.
    pub(crate) uses: Vec<CacheUse>,
    /// Those that it lacked, and that this instance has just added.
    pub(crate) news: BTreeSet<CacheUse>,
}

pub(crate) struct Announcements {
    entries: Mutex<BTreeSet<CatalogEntry>>,
    added: Notify,
    /// One for each [`CacheUse`].
    uses: [Once; CacheUse::ALL.len()],
    /// The uses that the catalog has lacked, until it is known to have taken them.
    news: Mutex<BTreeSet<CacheUse>>,
    /// How many of the `entries`, which only grow, the catalog has taken.
    announced: AtomicUsize,
    /// The cache, unless it is not announced.
    own: Option<CacheDescription>,
    /// Signalled when the catalog may have news: a switch, or another instance's use.
    pub(crate) may_have_changed: Notify,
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
            may_have_changed: Notify::new(),
            switches: Switches::default(),
            entries,
            added: Notify::new(),
            uses: [const { Once::new() }; CacheUse::ALL.len()],
            news: Mutex::default(),
            announced: AtomicUsize::new(0),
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

    pub(crate) fn add(&self, what: CacheUse) {
        self.uses[what as usize].call_once(|| {
            self.entries.lock().extend(self.own.as_ref().map(|own| own.entry(what)));
            self.added.notify_one();
        });
    }

    /// Announces the entries, and returns what the catalog says of the cache, if that is known.
    ///
    /// It fails for a cache whose keys are reordered, and announces nothing then. If the store does not
    /// answer, all is left to the next renewal.
    pub(crate) async fn send<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<Option<InFleet>, Error> {
        // What has been signalled so far is seen to below.
        for signal in [&self.added, &self.may_have_changed] {
            signal.notified().now_or_never();
        }
        let entries = self.entries.lock().clone();
        let Some(own) = &self.own else {
            announce(shared, &entries).await;
            return Ok(None);
        };
        // The look comes first. It shows what is news, and whether a switch has been lost with the entries.
        let Some(mut seen) = self.checked_look(shared).await? else { return Ok(None) };
        let is_new = |it: &CacheUse| entries.contains(&own.entry(*it)) && !seen.uses.contains(it);
        self.news.lock().extend(CacheUse::ALL.into_iter().filter(is_new));
        let is_announced = announce(shared, &entries).await;
        if seen.is_off && !self.switches.was_listed() {
            match self.look(shared).await {
                Some(confirmed) => seen = confirmed,
                None => self.may_have_changed.notify_one(),
            }
        }
        if is_announced {
            self.announced.fetch_max(entries.len(), SeqCst);
            seen.news = take(&mut self.news.lock());
        }
        Ok(Some(seen))
    }

    /// Whether the cache has a use that the catalog may lack.
    pub(crate) fn is_behind(&self) -> bool {
        self.own.is_some() && self.entries.lock().len() > self.announced.load(SeqCst)
    }

    /// Whether the catalog says that some instance `set`s the cache's values, and that none loads them.
    pub(crate) async fn is_only_set<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> bool {
        let Some(own) = &self.own else { return false };
        let catalog = shared.catalog_entries().await.unwrap_or_default();
        catalog.contains(&own.entry(CacheUse::Sets))
            && !catalog.contains(&own.entry(CacheUse::Loads))
    }

    /// The first one that is answered also checks the order of the cache's keys.
    async fn checked_look<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<Option<InFleet>, Error> {
        let unchecked = self.unchecked.lock().clone();
        let Some(cache) = unchecked else { return Ok(self.look(shared).await) };
        let Some(catalog) = shared.catalog_entries().await else { return Ok(None) };
        check_key_order(&cache, &catalog)?;
        *self.unchecked.lock() = None;
        Ok(Some(self.read(&cache, &catalog)))
    }

    async fn look<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) -> Option<InFleet> {
        let (own, catalog) = (self.own.as_ref()?, shared.catalog_entries().await?);
        let is_listed = lists(&catalog, own);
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
        let entries = self.entries.lock().clone();
        announce(shared, &entries).await;
        Some(self.read(own, &catalog))
    }

    fn read(&self, cache: &CacheDescription, catalog: &[CatalogEntry]) -> InFleet {
        InFleet {
            is_off: self.switches.read(&cache.name, catalog),
            uses: CacheUse::ALL
                .into_iter()
                .filter(|it| catalog.contains(&cache.entry(*it)))
                .collect(),
            news: BTreeSet::new(),
            is_listed: lists(catalog, cache),
        }
    }

    /// Tells `follow` of each look at the catalog.
    pub(crate) async fn renew_forever<V: Send + Sync + 'static, F: Future<Output = ()>>(
        &self,
        shared: &SharedTier<V>,
        follow: impl Fn(InFleet) -> F,
    ) {
        let mut renewal = Instant::now() + RENEWAL;
        loop {
            let is_due = tokio::select! {
                biased;
                _ = timeout_at(renewal, self.added.notified()) => true,
                () = self.may_have_changed.notified() => false,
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
                self.may_have_changed.notify_one();
            }
            OptionFuture::from(seen.map(&follow)).await;
        }
    }
}

/// Returns whether the store has taken them all.
async fn announce<V: Send + Sync + 'static>(
    shared: &SharedTier<V>,
    entries: &BTreeSet<CatalogEntry>,
) -> bool {
    let taken = join_all(entries.iter().map(|entry| shared.announce(entry.clone(), LIFE))).await;
    !taken.contains(&false)
}

fn lists(catalog: &[CatalogEntry], cache: &CacheDescription) -> bool {
    catalog.iter().any(|it| matches!(it, CatalogEntry::Cache(it) if it.name == cache.name))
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
