//! `cocache off` and `cocache on`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use cocache_api::{CacheUse, CatalogEntry};
use cocache_core::{Backend, ClientId};
use cocache_redis::__admin::{Admin, TIMEOUT};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    catalog::Catalog,
    deployment::Deployment,
    output::{Answer, Output},
};

pub const OFF_HELP: &str = "\
Reads then go to the source, so make sure that it can take them. Writes still evict, so switching on again is safe.
Instances that start later obey it too. A cache without a source stays on.

Examples:
  cocache off product
  cocache off --all";

pub const ON_HELP: &str = "\
Examples:
  cocache on product
  cocache on --all";

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Switch {
    /// The cache's name
    cache: Option<String>,
    /// Every cache
    #[arg(long)]
    all: bool,
}

impl Switch {
    pub async fn run(
        self,
        is_off: bool,
        deployment: &Deployment,
        output: Output,
    ) -> Result<Answer> {
        let redis = deployment.connect().await?;
        let (admin, catalog) = (Admin::new(&redis), Catalog::read(&redis, deployment).await?);
        let (entries, own) = (admin.catalog().await?, CatalogEntry::Off(self.cache.clone()));
        let obeys = |name: &str| {
            let mut caches = catalog.caches().iter().filter(|cache| cache.name == name);
            caches.any(|cache| entries.contains(&cache.entry(CacheUse::Loads)))
        };
        let known: BTreeSet<_> = catalog.caches().iter().map(|cache| &*cache.name).collect();
        match &self.cache {
            Some(name) if is_off => {
                catalog.check_cache(name)?;
                ensure!(
                    known.contains(&**name),
                    "the cache `{name}` has not announced itself, so it would not obey"
                );
                ensure!(
                    obeys(name),
                    "the cache `{name}` has no source that could answer its reads, so it cannot be switched off"
                );
            }
            Some(name) => {
                ensure!(
                    !entries.contains(&CatalogEntry::Off(None)),
                    "all caches are off, so `{name}` would stay off; run `cocache on --all`"
                );
                if !entries.contains(&own) {
                    catalog.check_cache(name)?;
                }
            }
            None => ensure!(
                !is_off || !known.is_empty(),
                "no cache has announced itself here; check `--redis` and `--namespace`"
            ),
        }

        if is_off {
            admin.announce(own, CatalogEntry::OFF_TTL).await?;
        } else {
            let is_meant = |it: &&CatalogEntry| {
                matches!(it, CatalogEntry::Off(_)) && (self.all || **it == own)
            };
            for entry in entries.iter().filter(is_meant) {
                admin.announce(entry.clone(), Duration::ZERO).await?;
            }
        }
        // This makes the instances look at the switch now, and not only within 30 s.
        let (bus, publisher) = (Backend::<String>::bus(&redis), ClientId::new("cocache-cli")?);
        let meant =
            known.into_iter().filter(|name| self.all || self.cache.as_deref() == Some(name));
        let (switched, left): (Vec<_>, Vec<_>) = meant.partition(|name| obeys(name));
        for name in &switched {
            timeout(TIMEOUT, bus.publish_clear(name, &publisher)).await??;
        }

        let word = if is_off { "off" } else { "on" };
        let lines = switched.iter().map(|name| format!("{name} is {word}"));
        let others = left.iter().map(|name| format!("{name} has no source, and stays on"));
        let mut lines: Vec<_> = lines.chain(others).collect();
        lines.extend(self.all.then(|| format!("any cache that starts later is {word}")));
        output.print(&json!({ word: switched, "without_source": left }), lines)?;
        Ok(Answer::Yes)
    }
}
