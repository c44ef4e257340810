//! An entry with the terms on which it may be served, and the check of those terms.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{
    __terms::{Life, Terms},
    CacheValue, LocalCopy,
};

use super::{LocalTier, TagFlags};
use crate::key::Tag;

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Provenance {
    /// This instance's local tier, or its key filter.
    Local,
    /// The shared tier.
    Shared,
    /// The source, in this read or in one that it waited for.
    Loaded,
    /// An expired entry, which stands in for a load that failed or was slow.
    Grace,
}

/// Where a result may be kept, from best to worst. What is made from it can be kept no better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keep {
    /// In every tier that the cache has, until it expires.
    #[default]
    Everywhere,
    /// In the local tier for `degraded_ttl`, because the shared one is out of reach.
    Briefly,
    /// A write is under way: of its key, of a tag, or of something that it was made from.
    Nowhere,
}

pub(crate) struct Found<V> {
    pub(crate) entry: CacheValue<V>,
    /// `None` in a cache without records.
    pub(crate) terms: Option<Arc<Terms>>,
    pub(crate) provenance: Provenance,
    /// Where it is kept. For a result on its way into the tiers, where it may be.
    pub(crate) keep: Keep,
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), terms: self.terms.clone(), ..*self }
    }
}

impl<V> Found<V> {
    #[inline]
    pub(crate) fn new(
        entry: CacheValue<V>,
        terms: Option<Arc<Terms>>,
        provenance: Provenance,
    ) -> Self {
        Self { entry, terms, provenance, keep: Keep::Everywhere }
    }

    pub(crate) fn plain(entry: CacheValue<V>, provenance: Provenance) -> Self {
        Self::new(entry, None, provenance)
    }

    pub(crate) fn kept(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    #[inline]
    pub(super) fn from_copy(copy: LocalCopy<V>) -> Self {
        let (entry, terms) = copy.into_parts();
        let stands_in = terms.as_ref().is_some_and(|terms| terms.failures > 0);
        Self::new(entry, terms, if stands_in { Provenance::Grace } else { Provenance::Local })
    }

    pub(crate) fn is_unproven(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.unproven)
    }

    pub(crate) fn life(&self) -> Option<Life> {
        self.terms.as_ref()?.life
    }

    /// How long until it is due for a refresh, if it ever is. An entry whose whole life is shorter
    /// than `ahead` is due halfway, or it would always be due.
    pub(crate) fn refresh_in(&self, ahead: Duration, date: SystemTime) -> Option<Duration> {
        let life =
            self.life().filter(|_| !ahead.is_zero() && self.provenance != Provenance::Grace)?;
        let whole = life.expires_at.remaining(life.loaded_at)?;
        let window = if ahead < whole { ahead } else { whole / 2 };
        Some(life.expires_at.remaining(date)?.saturating_sub(window))
    }
}

pub(crate) type ValueTags<V> = fn(&V) -> Vec<Tag>;

/// The tags that one call says its entry depends on, beyond those that the cache gives all entries.
#[derive(Debug)]
pub struct Declared<'a, V> {
    /// Those that are known before the load.
    pub tags: &'a [Tag],
    /// Gives those that follow from the value.
    pub of_value: Option<ValueTags<V>>,
}

impl<V> Declared<'_, V> {
    /// For a call that declares none.
    pub const NOTHING: Self = Self { tags: &[], of_value: None };

    /// Whether `terms` cover them. A value's tags are worked out only for a copy that has none at
    /// all, since that is all that a `set` can leave under the key of such a read.
    fn is_covered(&self, entry: &CacheValue<V>, terms: &Terms) -> bool {
        let has =
            |tag: &Tag| terms.flags.binary_search_by(|flag| (*flag.tag).cmp(tag.as_str())).is_ok();
        let has_no_tags =
            || entry.value().zip(self.of_value).is_none_or(|(value, tags)| tags(value).is_empty());
        self.tags.iter().all(has) && (!terms.flags.is_empty() || has_no_tags())
    }
}

/// What a tagged cache sees of the instance that its tags have.
#[derive(Clone)]
pub(crate) struct TagView {
    pub(crate) flags: Arc<TagFlags>,
    pub(crate) tier: Arc<LocalTier<String>>,
}

/// What a reader had to know of tags when it began.
#[derive(Clone, Copy)]
pub(crate) struct TagSnapshot {
    trusted: bool,
    latest_eviction: u64,
}

impl TagView {
    /// Trust is read first, or an event and the heartbeat after it could both pass in between.
    #[inline]
    pub(crate) fn tag_snapshot(&self) -> TagSnapshot {
        TagSnapshot { trusted: self.tier.is_trusted(), latest_eviction: self.flags.latest() }
    }

    pub(super) fn max_read_age(&self) -> Option<Duration> {
        self.tier.max_read_age()
    }
}

impl TagSnapshot {
    /// Whether such a reader may have what someone else has found.
    #[inline]
    pub(crate) fn admits<V>(self, found: &Found<V>, declared: &Declared<'_, V>) -> bool {
        found.terms.as_ref().is_some_and(|terms| {
            !terms.unproven
                && (self.trusted || !terms.needs_trust)
                && TagFlags::stood(terms, self.latest_eviction)
                && declared.is_covered(&found.entry, terms)
        })
    }
}
