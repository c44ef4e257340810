//! What Redis knows of the caches: those that have announced themselves, and the channels in use.
//!
//! It can be incomplete, since format 2 and the JVM library only subscribe. So a name counts as unknown
//! only where there is a sign of what was meant, or of other caches.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use cocache_api::{CacheDescription, CatalogEntry, KeyLayout};
use cocache_core::{__likely as likely, ErrorKind};
use cocache_redis::{__admin::Admin, Redis};

use crate::deployment::Deployment;

pub struct Catalog<'d> {
    deployment: &'d Deployment,
    caches: Vec<CacheDescription>,
    tag_kinds: Vec<String>,
    /// With their namespace.
    channels: BTreeSet<String>,
}

impl<'d> Catalog<'d> {
    pub fn empty(deployment: &'d Deployment) -> Self {
        Self { deployment, caches: Vec::new(), tag_kinds: Vec::new(), channels: BTreeSet::new() }
    }

    /// Call it before this program subscribes to anything.
    pub async fn read(redis: &Redis, deployment: &'d Deployment) -> Result<Self> {
        let admin = Admin::new(redis);
        let mut catalog = Self { channels: admin.channels().await?, ..Self::empty(deployment) };
        let entries = match admin.catalog().await {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Refused) => {
                Vec::new()
            }
            entries => entries?,
        };
        for entry in entries {
            match entry {
                CatalogEntry::Cache(cache) => catalog.caches.push(cache),
                CatalogEntry::TagKind(kind) => catalog.tag_kinds.push(kind),
                _ => {}
            }
        }
        Ok(catalog)
    }

    pub fn caches(&self) -> &[CacheDescription] {
        &self.caches
    }

    pub fn announced_prefixes(&self, cache: &str) -> BTreeSet<String> {
        self.named(cache).map(|it| it.prefix.clone()).collect()
    }

    /// What the storage keys of `cache` start with: by `--prefix`, by its own word, or by default.
    /// There is at least one, and more after a deploy that has changed it.
    pub fn prefixes(&self, cache: &str) -> Result<BTreeSet<String>> {
        ensure!(!cache.is_empty(), "a cache's name cannot be empty");
        if let Some(prefix) = self.deployment.prefix_of(cache) {
            return Ok([prefix.to_owned()].into());
        }
        let announced = self.announced_prefixes(cache);
        if !announced.is_empty() {
            return Ok(announced);
        }
        // A slip would otherwise go unnoticed, and leave the cache as it was.
        ensure!(
            self.deployment.prefixes().next().is_none(),
            "no `--prefix` is for the cache {cache:?}"
        );
        Ok([default_prefix(cache)?].into())
    }

    /// How many parts each key of `cache` has, if all its instances agree.
    pub fn key_parts(&self, cache: &str) -> Option<usize> {
        let counts = KeyLayout::any_of(self.named(cache).map(|it| it.keys.clone())).parts;
        counts.first().copied().filter(|_| counts.len() == 1)
    }

    /// Fails if there seems to be no such cache. One that has a `--prefix` is taken on trust.
    pub fn check_cache(&self, cache: &str) -> Result<()> {
        let namespace = self.deployment.namespace_prefix();
        let subscribed = self.channels.iter().filter_map(|it| it.strip_prefix(&namespace));
        let known: BTreeSet<_> = self.caches.iter().map(|it| &*it.name).chain(subscribed).collect();
        if known.contains(cache) || self.deployment.prefix_of(cache).is_some() {
            return Ok(());
        }
        if self.channels.contains(cache) {
            bail!(
                "no cache `{cache}` in this namespace; did you mean the one without `--namespace`?"
            );
        }
        let in_namespace =
            |channel: &String| Some(channel.strip_suffix(cache)?.strip_suffix(':')?.to_owned());
        if let Some(other) = self.channels.iter().find_map(in_namespace) {
            bail!("no cache `{cache}` in this namespace; did you mean `--namespace {other}`?");
        }
        if let Some(meant) = likely(cache, known.into_iter().filter(|it| !it.is_empty())) {
            bail!("no cache `{cache}`; did you mean `{meant}`?");
        }
        let names = Vec::from_iter(self.caches.iter().map(|it| &*it.name).collect::<BTreeSet<_>>());
        ensure!(names.is_empty(), "no cache `{cache}`; Redis knows `{}`", names.join("`, `"));
        Ok(())
    }

    /// A kind is announced only once it has been used, so only a likely slip fails.
    pub fn check_tag_kind(&self, kind: &str) -> Result<()> {
        match likely(kind, self.tag_kinds.iter().map(String::as_str).filter(|it| !it.is_empty())) {
            Some(meant) if self.tag_kinds.iter().all(|known| known != kind) => {
                bail!("no tags of the kind `{kind}`; did you mean `{meant}`?")
            }
            _ => Ok(()),
        }
    }

    fn named(&self, cache: &str) -> impl Iterator<Item = &CacheDescription> {
        self.caches.iter().filter(move |it| it.name == cache)
    }
}

/// That of a cache which has set none.
pub fn default_prefix(cache: &str) -> Result<String> {
    ensure!(!cache.contains(':'), "a cache whose name has a `:` needs `--prefix CACHE=PREFIX`");
    Ok(format!("cocache:{cache}:"))
}
