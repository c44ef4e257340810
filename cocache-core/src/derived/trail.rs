//! What a load has read from other caches, and what follows from that for its own result.
//!
//! A page that is made from a cached price must not outlive that price. And if the price could not
//! be cached, for example because it was being written, then neither can the page.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cocache_api::{
    __validity::{Flag, Lineage, Upstream, Watched},
    Dependency, Error, ErrorKind, Token,
};
use foldhash::HashMap;
use tokio::time::Instant;

use super::input::Place;
use crate::{
    clock::later,
    key::first_part,
    local::{Keep, offset},
};

/// A value with more inputs than this is not cached, nor is one whose inputs have more bytes of keys.
const MOST_INPUTS: usize = 10_000;
const MOST_KEY_BYTES: usize = 1 << 20;
/// Each value of one batch depends on all that the batch has read. Past this product, they stay in the local tier.
const MOST_FOR_A_BATCH: usize = 100_000;
/// About what a flag and a dependency take beside their keys.
const BYTES_PER_INPUT: usize = 128;

/// What a load's inputs allow its result.
#[derive(Default)]
pub(crate) struct MadeFrom {
    pub(crate) keep: Keep,
    /// When the first of them expires.
    pub(crate) expiry: Option<Instant>,
    /// `None` if there are none.
    pub(crate) lineage: Option<Arc<Lineage>>,
    /// Why it is not cached, if only a change of the program would help.
    pub(crate) refusal: Option<Error>,
}

/// The flags of one cache, by their addresses. A key that was evicted between two reads has two.
type Group = (Arc<dyn Upstream>, HashMap<usize, Arc<Flag>>);

#[derive(Default)]
pub(super) struct Trail {
    /// Reads that have begun.
    pub(super) reads: usize,
    /// Those of them that have not been answered: they failed, or were dropped.
    pub(super) unanswered: usize,
    keep: Keep,
    is_unproven: bool,
    /// The first cache whose read was declared fresh, if the result's is not.
    fresher: Option<Arc<str>>,
    expiry: Option<Instant>,
    ends: Option<Instant>,
    groups: Vec<Group>,
    /// By their addresses. All values of one batch have the same.
    inherited: HashMap<usize, Arc<Lineage>>,
    /// `None` if the result is not going to be stored with any.
    dependencies: Option<BTreeSet<Dependency>>,
}

impl Trail {
    pub(super) fn new(has_dependencies: bool) -> Self {
        Self { dependencies: has_dependencies.then(BTreeSet::new), ..Self::default() }
    }

    pub(super) fn begin_read(&mut self) {
        self.reads += 1;
        self.unanswered += 1;
    }

    pub(super) fn limit(&mut self, keep: Keep) {
        self.keep = self.keep.stricter(keep);
    }

    /// For an input whose change no flag may tell of. The result is then only for those who were waiting before it was read.
    pub(super) fn doubt(&mut self) {
        (self.keep, self.is_unproven) = (Keep::Nowhere, true);
    }

    /// For an input from the cache `name`, which promises more than a hit of the result could keep.
    pub(super) fn note_fresher(&mut self, name: &Arc<str>) {
        self.fresher.get_or_insert_with(|| Arc::clone(name));
        self.doubt();
    }

    /// Takes how long an input has left, unless it never expires.
    pub(super) fn expire(&mut self, left: Option<Duration>) {
        let expiry = left.map(|left| later(Instant::now(), left));
        self.expiry = self.expiry.into_iter().chain(expiry).min();
    }

    /// Takes when this process's copy of an input ends.
    pub(super) fn end(&mut self, at: Instant) {
        self.ends = Some(self.ends.map_or(at, |ends| ends.min(at)));
    }

    pub(super) fn watch(
        &mut self,
        upstream: Arc<dyn Upstream>,
        flags: impl ExactSizeIterator<Item = Arc<Flag>>,
    ) {
        if flags.len() == 0 {
            return;
        }
        let known = self.groups.iter().rposition(|(other, _)| Arc::ptr_eq(other, &upstream));
        let at = known.unwrap_or_else(|| {
            self.groups.push((upstream, HashMap::default()));
            self.groups.len() - 1
        });
        self.groups[at].1.extend(flags.map(|flag| (Arc::as_ptr(&flag).addr(), flag)));
    }

    /// Adds the entry under `key`. Without a `place` or a `digest`, no other instance could check it.
    pub(super) fn depend(
        &mut self,
        place: Option<&Place>,
        key: &str,
        digest: impl FnOnce() -> Option<Option<Token>>,
    ) {
        let (Some(dependencies), Keep::Everywhere) = (&mut self.dependencies, self.keep) else {
            return;
        };
        match place.cloned().and_then(|place| Some((place, digest()?))) {
            Some(((store, prefix), digest)) => {
                dependencies.insert(Dependency::new(store, prefix, key.into(), digest));
            }
            None => self.limit(Keep::Locally),
        }
    }

    /// Adds what an input was made from. Its flags come with it: new ones could be from after an eviction.
    pub(super) fn inherit(&mut self, lineage: &Arc<Lineage>) {
        if self.inherited.insert(Arc::as_ptr(lineage).addr(), Arc::clone(lineage)).is_some() {
            return;
        }
        if lineage.is_unproven {
            self.doubt();
        }
        for Watched { upstream, flags, .. } in &lineage.inputs {
            self.watch(Arc::clone(upstream), flags.iter().cloned());
        }
        if let Some(dependencies) = &mut self.dependencies {
            dependencies.extend(lineage.dependencies.iter().cloned());
        }
    }

    pub(super) fn tenants(&self) -> impl Iterator<Item = String> {
        let groups = self.groups.iter().filter(|(upstream, _)| upstream.has_tenants());
        groups.flat_map(|(_, flags)| flags.values()).map(|flag| first_part(&flag.name).collect())
    }

    /// For so many `values` of one load, in a cache whose time begins at `epoch`.
    pub(super) fn conclude(mut self, values: usize, epoch: Instant) -> MadeFrom {
        // Whatever the load made of an error, it is not what a later load would find.
        if self.unanswered > 0 {
            self.doubt();
        } else if self.groups.is_empty() {
            return MadeFrom { keep: self.keep, ..MadeFrom::default() };
        }
        let (mut keep, refusal) = (self.keep, self.refusal());
        let mut dependencies: Arc<[_]> = self.dependencies.iter().flatten().cloned().collect();
        // No state of the store matches two different answers for one key.
        let is_torn =
            dependencies.windows(2).any(|it| it[0].is_beside(&it[1]) && it[0].key == it[1].key);
        if refusal.is_some() || is_torn {
            keep = Keep::Nowhere;
        } else if values.saturating_mul(dependencies.len()) > MOST_FOR_A_BATCH {
            keep = keep.stricter(Keep::Locally);
        }
        if keep != Keep::Everywhere {
            dependencies = Arc::default();
        }
        let (expiry, lineage) = (self.expiry, self.into_lineage(dependencies, values, epoch));
        MadeFrom { keep, expiry, lineage: Some(lineage), refusal }
    }

    fn refusal(&self) -> Option<Error> {
        let (count, key_bytes) = self.size();
        if count > MOST_INPUTS || key_bytes > MOST_KEY_BYTES {
            let cause = format!(
                "it was made from {count} cached entries with {key_bytes} bytes of keys, and the limits are \
                 {MOST_INPUTS} and {MOST_KEY_BYTES}: leave some reads out with `untracked`, and use a tag for them"
            );
            return Some(Error::new(ErrorKind::TooLarge, cause));
        }
        let cause = format!(
            "it was made from a read of {:?} that is declared fresh: declare this whole cache fresh too, or leave that \
             read out with `untracked`",
            self.fresher.as_ref()?
        );
        Some(Error::new(ErrorKind::Config, cause))
    }

    pub(super) fn into_lineage(
        self,
        dependencies: Arc<[Dependency]>,
        values: usize,
        epoch: Instant,
    ) -> Arc<Lineage> {
        let (count, key_bytes) = self.size();
        let watched = |(upstream, flags): Group| Watched {
            offset: offset(upstream.epoch().into(), epoch),
            upstream,
            checked: 0.into(),
            flags: flags.into_values().collect(),
        };
        Arc::new(Lineage {
            inputs: self.groups.into_iter().map(watched).collect(),
            dependencies,
            ends: self.ends.map(Instant::into_std),
            is_unproven: self.is_unproven,
            size: (count * BYTES_PER_INPUT + 2 * key_bytes).div_ceil(values.max(1)),
        })
    }

    /// The number of its inputs, and the bytes of their keys.
    fn size(&self) -> (usize, usize) {
        let flags = self.groups.iter().flat_map(|(_, flags)| flags.values());
        flags.fold((0, 0), |(count, bytes), flag| (count + 1, bytes + flag.name.len()))
    }
}
