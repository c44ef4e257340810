//! The instances through which the follower evicts: one for each prefix that a rule's cache has.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use cocache_core::{CacheRegistry, CoherentCache};
use cocache_redis::Redis;

use super::rules::Rules;
use crate::{
    catalog::{Catalog, default_prefix},
    deployment::{Deployment, evicting_cache},
};

/// A service that starts with a new prefix is followed, and cleared, within about this time.
const POLL: Duration = Duration::from_secs(2);

/// By the cache's name. A cache that has none has the default.
#[derive(Clone, PartialEq)]
pub struct Prefixes(BTreeMap<String, BTreeSet<String>>);

impl Prefixes {
    /// Fails for a cache that seems not to exist. If Redis is away, the follower has to start all the same.
    pub async fn find(redis: &Redis, deployment: &Deployment, rules: &Rules) -> Result<Self> {
        let catalog =
            Catalog::read(redis, deployment).await.unwrap_or_else(|_| Catalog::empty(deployment));
        let mut prefixes = Self(BTreeMap::new());
        for name in rules.caches() {
            let given = rules.prefix.get(name);
            if given.is_none() {
                catalog.check_cache(name).with_context(|| {
                    format!("a rule could evict nothing (if its service has yet to start, give `--prefix {name}=cocache:{name}:`)")
                })?;
            }
            prefixes.0.insert(name.to_owned(), given.cloned().into_iter().collect());
        }
        prefixes.add(&catalog);
        for (name, own) in &mut prefixes.0 {
            if own.is_empty() {
                own.insert(default_prefix(name)?);
            }
        }
        Ok(prefixes)
    }

    /// Returns when a cache has announced one more.
    pub async fn grown(mut self, redis: &Redis, deployment: &Deployment) -> Self {
        let before = self.clone();
        while self == before {
            tokio::time::sleep(POLL).await;
            if let Ok(catalog) = Catalog::read(redis, deployment).await {
                self.add(&catalog);
            }
        }
        self
    }

    /// The first registry has one prefix of each cache, the second has the next, and so on. The caches
    /// have to be kept for as long as those are used.
    pub async fn open(
        &self,
        redis: &Redis,
    ) -> Result<(Vec<CacheRegistry>, Vec<CoherentCache<String, String>>)> {
        let count = self.0.values().map(BTreeSet::len).max().unwrap_or(0).max(1);
        let (registries, mut open) =
            ((0..count).map(|_| CacheRegistry::new()).collect::<Vec<_>>(), Vec::new());
        for (name, prefixes) in &self.0 {
            for (prefix, registry) in prefixes.iter().zip(&registries) {
                // What the rules name can be loaded from the database again.
                let cache = evicting_cache(redis, name, prefix).clear_after_restore(true);
                open.push(cache.registry(registry).build().await?);
            }
        }
        Ok((registries, open))
    }

    fn add(&mut self, catalog: &Catalog<'_>) {
        for (name, prefixes) in &mut self.0 {
            prefixes.extend(catalog.announced_prefixes(name));
        }
    }
}
