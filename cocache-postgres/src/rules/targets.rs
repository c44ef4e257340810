//! The caches and the kinds of tag that the rules name. Nothing here returns before it is applied.

use std::{collections::HashSet, sync::Arc, time::Duration};

use cocache_api::{CacheUse, CatalogEntry, DistributedCache};
use cocache_core::{CacheRegistry, Error, ErrorKind, RegisteredCache, Tag, Tags, WriteOutcome};
use futures_util::future::join_all;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    changes::{Changes, Stale},
    rule::{self, Rule},
};
use crate::{invalid, server::in_time, status::Monitor};

const MOST_TENANTS: usize = 100;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A clear takes part in this many passes even if no cache has said that it reads others.
const LEAST_PASSES_WITH_CLEARS: usize = 4;

pub(crate) struct Targets {
    all: Vec<Target>,
    /// For each rule, the number of its target.
    of_rule: Vec<usize>,
    /// For its catalog.
    store: Arc<dyn DistributedCache<String>>,
}

struct Target {
    name: rule::Target,
    handle: Handle,
    /// Held while a failed eviction is retried, so that an outage costs one retry at a time.
    retrying: Mutex<()>,
    /// When the last clear that succeeded began.
    cleared: Mutex<Option<Instant>>,
}

enum Handle {
    /// One for each prefix that the name has.
    Caches(Vec<RegisteredCache>),
    Tenants(Vec<RegisteredCache>),
    Tags(Tags, String),
}

impl Targets {
    pub(crate) fn find(
        rules: &[Rule],
        registries: &[&CacheRegistry],
        tags: Option<&Tags>,
        store: Arc<dyn DistributedCache<String>>,
    ) -> Result<Self, Error> {
        let (mut all, mut of_rule) = (Vec::<Target>::new(), Vec::new());
        for Rule { target: name, .. } in rules {
            let known = all.iter().position(|target| target.name == *name);
            of_rule.push(known.unwrap_or(all.len()));
            if known.is_none() {
                let handle = Handle::find(name, registries, tags)?;
                // Or nothing could ever be confirmed, and the slot would grow without end.
                handle.check_clear()?;
                all.push(Target {
                    name: name.clone(),
                    handle,
                    retrying: Mutex::default(),
                    cleared: Mutex::default(),
                });
            }
        }
        Ok(Self { all, of_rule, store })
    }

    pub(crate) fn of_rule(&self, rule: usize) -> usize {
        self.of_rule[rule]
    }

    /// A clear of each target that these rules have.
    pub(crate) fn clears_of(
        &self,
        rules: impl IntoIterator<Item = usize>,
        reason: &'static str,
    ) -> Changes {
        let mut changes = Changes::default();
        for rule in rules {
            changes.clear(self.of_rule(rule), reason);
        }
        changes
    }

    /// What the keys of a rule start with in the store, if that can be set.
    pub(crate) fn prefixes_of(&self, rule: usize) -> String {
        self.prefixes(rule).collect::<Vec<_>>().join(" ")
    }

    fn prefixes(&self, rule: usize) -> impl Iterator<Item = &str> {
        let caches = match &self.all[self.of_rule(rule)].handle {
            Handle::Caches(caches) | Handle::Tenants(caches) => &caches[..],
            Handle::Tags(..) => &[],
        };
        caches.iter().map(RegisteredCache::key_prefix)
    }

    /// Refuses a rule that could never evict anything, as far as the caches have said what
    /// they hold.
    pub(crate) async fn check_rules(
        &self,
        rules: &[Rule],
        is_new: impl Fn(usize) -> bool,
    ) -> Result<(), Error> {
        let catalog = self.catalog().await.unwrap_or_default();
        let check = |(number, rule)| super::mistakes::check(rule, self.prefixes(number), &catalog);
        rules
            .iter()
            .enumerate()
            .filter(|(number, rule)| rule.is_checked && is_new(*number))
            .try_for_each(check)
    }

    /// A value that is made from another cached value can be loaded again between their two evictions.
    /// Nothing says which is made from which, so each pass puts one more level right.
    pub(crate) async fn apply(&self, changes: &Changes, monitor: &Monitor) {
        let mut with_clears = changes.stale.keys().any(|target| self.scans(changes, *target));
        for pass in 0..changes.most_targets() {
            with_clears = with_clears && self.may_have_more_levels(changes, pass).await;
            self.apply_pass(changes, with_clears, monitor).await;
        }
    }

    fn scans(&self, changes: &Changes, target: usize) -> bool {
        changes.clears(target) || matches!(self.all[target].handle, Handle::Tenants(_))
    }

    /// Each clear scans the store, so it is repeated only for levels that can exist. Every level but the
    /// first is a cache that announces itself as derived, and the topmost may be in its very first load.
    async fn may_have_more_levels(&self, changes: &Changes, levels: usize) -> bool {
        let is_stale = |cache: &String| {
            changes.stale.keys().any(|target| match &self.all[*target].name {
                rule::Target::Cache(name) | rule::Target::Tenants(name) => name == cache,
                rule::Target::Tags(_) => true,
            })
        };
        let is_derived = |entry: &&CatalogEntry| matches!(entry, CatalogEntry::Use { name, what: CacheUse::Derives, .. } if is_stale(name));
        let most_levels = |catalog: Vec<_>| catalog.iter().filter(is_derived).count() + 2;
        levels < LEAST_PASSES_WITH_CLEARS
            || self.catalog().await.is_none_or(|catalog| levels < most_levels(catalog))
    }

    /// `None` if the store has none, or does not answer.
    async fn catalog(&self) -> Option<Vec<CatalogEntry>> {
        in_time(self.store.catalog()?.catalog_entries()).await.ok()
    }

    pub(crate) async fn apply_once(&self, changes: &Changes, monitor: &Monitor) {
        self.apply_pass(changes, true, monitor).await;
    }

    async fn apply_pass(&self, changes: &Changes, with_clears: bool, monitor: &Monitor) {
        let stale = changes
            .stale
            .iter()
            .filter(|(target, _)| with_clears || !self.scans(changes, **target));
        let apply = |(target, stale)| self.all[usize::clone(target)].apply(stale, monitor);
        join_all(stale.map(apply).collect::<Vec<_>>()).await;
    }
}

impl Target {
    async fn apply(&self, stale: &Stale, monitor: &Monitor) {
        match stale {
            Stale::Keys(keys)
                if matches!(self.handle, Handle::Tenants(_)) && keys.len() > MOST_TENANTS =>
            {
                self.clear("so many tenants have changed that one scan is quicker", monitor).await;
            }
            Stale::Keys(keys) => self.evict(keys, monitor).await,
            Stale::Everything(reason) => self.clear(reason, monitor).await,
        }
    }

    async fn evict(&self, keys: &HashSet<String>, monitor: &Monitor) {
        let mut retrying = None;
        while let Err(error) = self.applied(self.handle.evict(keys).await) {
            monitor.failed(error);
            if retrying.is_none() {
                retrying = Some(self.retrying.lock().await);
            } else {
                sleep(RETRY_PAUSE).await;
            }
        }
        monitor.update(|status| status.evictions += keys.len() as u64);
    }

    /// One clear serves all the commits that were waiting when it began.
    async fn clear(&self, reason: &str, monitor: &Monitor) {
        let asked = Instant::now();
        let mut cleared = self.cleared.lock().await;
        while cleared.is_none_or(|began| began <= asked) {
            let began = Instant::now();
            monitor.clearing(&self.name, reason);
            if let Err(error) = self.applied(self.handle.clear().await) {
                monitor.failed(error);
                sleep(RETRY_PAUSE).await;
            } else {
                *cleared = Some(began);
                return monitor.update(|status| status.clears += 1);
            }
        }
    }

    /// An eviction that is only queued would be lost with this process.
    fn applied(&self, outcome: Result<WriteOutcome, Error>) -> Result<(), Error> {
        if outcome? == WriteOutcome::Applied {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "the store or the bus does not take evictions from {}",
            self.name
        )))
    }
}

impl Handle {
    fn find(
        name: &rule::Target,
        registries: &[&CacheRegistry],
        tags: Option<&Tags>,
    ) -> Result<Self, Error> {
        match name {
            rule::Target::Cache(cache) | rule::Target::Tenants(cache) => {
                let caches: Vec<_> = registries.iter().filter_map(|it| it.get(cache)).collect();
                if !caches.is_empty() {
                    let is_by_key = matches!(name, rule::Target::Cache(_));
                    return Ok(if is_by_key { Self::Caches(caches) } else { Self::Tenants(caches) });
                }
                let listed: Vec<_> = registries.iter().flat_map(|it| it.caches()).collect();
                let advice = match cocache_core::__likely(cache, listed.iter().map(RegisteredCache::name)) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None => "check the name, and build the cache with `registry`".to_owned(),
                };
                Err(invalid(format!("a rule names {name}, which is not in the registry: {advice}")))
            }
            rule::Target::Tags(kind) => {
                tags.map(|tags| Self::Tags(tags.clone(), kind.clone())).ok_or_else(|| {
                    invalid(format!(
                        "a rule names {name}, and so needs `tags`: give the follower's builder the process's `Tags`"
                    ))
                })
            }
        }
    }

    async fn evict(&self, keys: &HashSet<String>) -> Result<WriteOutcome, Error> {
        match self {
            Self::Caches(caches) => {
                let mut outcome = WriteOutcome::Applied;
                for cache in caches {
                    outcome = outcome.and(cache.evict_many(keys.iter().map(String::as_str)).await);
                }
                Ok(outcome)
            }
            Self::Tenants(caches) => {
                let mut outcome = WriteOutcome::Applied;
                for cache in caches {
                    // Side by side, they share one scan.
                    let clears: Vec<_> = keys.iter().map(|key| cache.clear_under(key)).collect();
                    for cleared in join_all(clears).await {
                        outcome = outcome.and(match cleared {
                            // Nothing was ever cached under such a tenant.
                            Err(error) if error.kind() == ErrorKind::TooLarge => continue,
                            Err(error) if error.kind() == ErrorKind::Unsupported => {
                                cache.clear().await?
                            }
                            cleared => cleared?,
                        });
                    }
                }
                Ok(outcome)
            }
            Self::Tags(tags, kind) => {
                let all = keys.iter().map(|value| Tag::new(kind, value));
                tags.evict(all.filter(Tag::fits)).await
            }
        }
    }

    fn check_clear(&self) -> Result<(), Error> {
        match self {
            Self::Caches(caches) | Self::Tenants(caches) => {
                caches.iter().try_for_each(RegisteredCache::check_clear)
            }
            Self::Tags(tags, kind) => tags.check_clear(kind),
        }
    }

    async fn clear(&self) -> Result<WriteOutcome, Error> {
        match self {
            Self::Caches(caches) | Self::Tenants(caches) => {
                let mut outcome = WriteOutcome::Applied;
                for cache in caches {
                    outcome = outcome.and(cache.clear().await?);
                }
                Ok(outcome)
            }
            Self::Tags(tags, kind) => tags.clear(kind).await,
        }
    }
}
