//! A cache's entries as inputs: what a load learns by reading one, and whether one is still the same.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{__validity::Upstream, CacheValue, Dependency, Stored, Token, TtlAt};
use tokio::time::Instant;

use super::{
    Feed, Inputs, TagInput,
    input::{Evidence, Input, Place},
    inputs::InputRead,
    trail::Trail,
};
use crate::{
    backlog::SharedReads,
    clock::later,
    expiry::Expiry,
    key::{KeySpace, Target},
    local::{Declared, Found, Keep, LocalTier, Provenance, ReadContext},
    settings::Settings,
    usage::Usage,
};

pub(crate) struct EntryInput<V> {
    pub(crate) feed: Arc<Feed>,
    pub(crate) place: Option<Place>,
    pub(crate) keys: KeySpace,
    pub(crate) local: Arc<LocalTier<V>>,
    /// `None` without a shared tier.
    pub(crate) reads: Option<SharedReads<V>>,
    /// `None` in a cache without tags.
    pub(crate) tags: Option<Arc<TagInput>>,
    pub(crate) expiry: Arc<Expiry<V>>,
    pub(crate) usage: Arc<Usage>,
    pub(crate) settings: Arc<Settings>,
}

impl<V: Send + Sync + 'static> EntryInput<V> {
    pub(crate) fn has_digests(&self) -> bool {
        self.place.is_some()
    }

    /// Whether a key without an entry is known to have no value, and has not just yet to be loaded.
    pub(crate) fn misses_count(&self) -> bool {
        !self.usage.is_loaded_anywhere()
    }

    /// Takes the flags of `targets` for a load. Call it before they are read, so that any later eviction counts.
    pub(crate) fn watch(&self, read: &InputRead, targets: &[Target]) {
        let flags = targets.iter().map(|target| self.feed.flag(self.keys.bare(&target.key)));
        read.trail().watch(self.upstream(), flags);
    }

    /// Tells the load of a `read` its `answers`. `misses_count` if a key without one is known to have no value.
    pub(crate) fn answer(
        &self,
        read: InputRead,
        targets: &[Target],
        answers: &[Option<Found<V>>],
        misses_count: bool,
    ) {
        let mut trail = read.trail();
        for (Target { key, .. }, found) in targets.iter().zip(answers) {
            match found {
                Some(found) => self.note(&mut trail, self.keys.bare(key), found, read.began),
                None if !misses_count => trail.doubt(),
                // A miss in a cache that has nothing to load from is as good as a "missing".
                None => {
                    trail.expire(Some(self.settings.missing_ttl));
                    trail.end(self.end_of_miss(read.began));
                    trail.depend(self.place.as_ref(), self.keys.bare(key), || Some(None));
                }
            }
            trail.limit(if self.reads.is_some() { Keep::Everywhere } else { Keep::Locally });
        }
        // Such a cache has no flag that could end a copy. Its own was marked if that state began just now.
        if !targets.is_empty() && (self.local.is_closed() || self.local.is_off()) {
            trail.doubt();
        }
        drop(trail);
        read.finish();
    }

    /// Tells the enclosing load, if there is one, of a read that has passed this cache by. Without its `bare_key`, it
    /// counts as one for a tenant whom no route can name.
    pub(crate) fn note_bypass(&self, bare_key: Option<&str>) {
        if let Some(read) = Inputs::begin_read() {
            // It stays unanswered.
            let flag = self.feed.flag(bare_key.unwrap_or_default());
            read.trail().watch(self.upstream(), [flag].into_iter());
        }
    }

    /// Whether a load has to read the shared tier in place of this `copy`, to learn its digest.
    pub(crate) fn lacks_digest(copy: &Found<V>) -> bool {
        let is_stored = copy.keep == Keep::Everywhere && copy.provenance != Provenance::Grace;
        is_stored && copy.digest().is_none() && copy.lineage().is_none()
    }

    /// That of a plain entry with this very value.
    pub(crate) fn digest_of_value(&self, entry: &CacheValue<V>) -> Option<Token> {
        self.reads.as_ref()?.shared.digests()?.digest(entry.clone().into_value().as_ref())
    }

    /// `None` for a derived value that was not stored, since nothing in the store says what that was made from.
    fn digest(&self, found: &Found<V>) -> Option<Token> {
        match found.lineage() {
            Some(lineage) if lineage.dependencies.is_empty() => None,
            _ => found.digest().or_else(|| self.digest_of_value(&found.entry)),
        }
    }

    fn note(&self, trail: &mut Trail, key: &str, found: &Found<V>, began: Instant) {
        // The flags of its tags were taken only after its load.
        if found.is_unproven() {
            trail.doubt();
        }
        trail.limit(if found.provenance == Provenance::Grace { Keep::Nowhere } else { found.keep });
        trail.expire(self.expiry.left(&found.entry));
        trail.end(self.end(found, began));
        trail.depend(self.place.as_ref(), key, || self.digest(found).map(Some));
        found.lineage().inspect(|lineage| trail.inherit(lineage));
        if let Some((tags, validity)) = self.tags.as_ref().zip(found.validity.as_ref()) {
            tags.note(trail, validity);
        }
    }

    fn end(&self, found: &Found<V>, began: Instant) -> Instant {
        self.local.end_of(found, ReadContext { began, degraded: !found.keep.is_lasting() })
    }

    /// When a copy would end that never expires, and was read after `began`.
    fn end_without_copy(&self, began: Instant) -> Instant {
        later(began, self.local.max_read_age().unwrap_or(self.settings.local_ttl))
    }

    /// Until when a copy may rest on a miss. A client that is not in the catalog may load the key into the
    /// shared tier, which sends no event.
    fn end_of_miss(&self, began: Instant) -> Instant {
        let end = self.end_without_copy(began);
        if self.reads.is_some() { end.min(later(began, self.settings.degraded_ttl)) } else { end }
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> Input for EntryInput<V> {
    fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    fn upstream(&self) -> Arc<dyn Upstream> {
        self.feed.clone()
    }

    fn is_closed(&self) -> bool {
        self.local.is_closed()
    }

    async fn confirm(
        &self,
        dependencies: &[&Dependency],
        evidence: Evidence,
    ) -> Vec<Option<Instant>> {
        let (began, is_in_use) = (Instant::now(), !self.local.is_off() && !self.local.is_closed());
        let Some(reads) = self.reads.as_ref().filter(|_| is_in_use) else {
            return vec![None; dependencies.len()];
        };
        let by_copy = |dependency: &&Dependency| {
            let Evidence::Copies { fresh_since } = evidence else { return None };
            let copy = self.local.get_for(fresh_since, &dependency.key, &Declared::NOTHING)?;
            let is_same =
                copy.provenance != Provenance::Grace && self.digest(&copy)? == dependency.digest?;
            is_same.then(|| self.end(&copy, began))
        };
        let mut ends: Vec<_> = dependencies.iter().map(by_copy).collect();
        // A copy that differs may be the older of the two, so the store has the last word.
        let (open, keys): (Vec<_>, Vec<_>) = (0..ends.len())
            .filter(|at| {
                ends[*at].is_none() && (dependencies[*at].digest.is_some() || self.misses_count())
            })
            .filter_map(|at| Some((at, self.keys.storage_key(&dependencies[at].key).ok()?)))
            .unzip();
        let (date, of_miss, of_entry) =
            (self.expiry.clock.now(), self.end_of_miss(began), self.end_without_copy(began));
        // The entries are decoded, and not only compared. One that this release cannot read, as after a
        // change of its schema version, was understood in another way by the load that depends on it.
        for (at, read) in open.into_iter().zip(reads.digested(&keys).await) {
            let (digest, ttl_at) = match read {
                Ok((Stored::Nothing, _)) => (None, TtlAt::FOREVER),
                Ok((Stored::Plain(entry), digest @ Some(_))) => (digest, entry.ttl_at()),
                Ok((Stored::Record(record), _)) => {
                    (Some(record.metadata.id), record.entry.ttl_at())
                }
                _ => continue,
            };
            // The same value may have been stored again, for a shorter time.
            let left = ttl_at.remaining(date).unwrap_or(Duration::MAX);
            let end = if digest.is_some() { of_entry } else { of_miss };
            ends[at] = (digest == dependencies[at].digest).then(|| end.min(later(began, left)));
        }
        ends
    }
}
