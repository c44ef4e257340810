//! An entry with the terms on which it may be served, and the check of those terms.

use std::{sync::Arc, time::Duration};

use cocache_api::{__terms::Terms, CacheValue};

use super::{LocalTier, TagFlags};
use crate::key::Tag;

pub(crate) struct Found<V> {
    pub(crate) entry: CacheValue<V>,
    /// `None` in a cache without tags.
    pub(crate) terms: Option<Arc<Terms>>,
}

impl<V> From<CacheValue<V>> for Found<V> {
    fn from(entry: CacheValue<V>) -> Self {
        Self { entry, terms: None }
    }
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), terms: self.terms.clone() }
    }
}

impl<V> Found<V> {
    pub(crate) fn is_unproven(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.unproven)
    }
}

pub(crate) type ValueTags<V> = fn(&V) -> Vec<Tag>;

/// The tags that one call says its entry depends on, beyond those that the cache gives all entries.
#[expect(missing_debug_implementations, reason = "only generated code can name it")]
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
pub(crate) struct Horizon {
    trusted: bool,
    latest_eviction: u64,
}

impl TagView {
    /// Trust is read first, or an event and the heartbeat after it could both pass in between.
    #[inline]
    pub(crate) fn horizon(&self) -> Horizon {
        Horizon { trusted: self.tier.is_trusted(), latest_eviction: self.flags.latest() }
    }

    pub(super) fn max_read_age(&self) -> Option<Duration> {
        self.tier.max_read_age()
    }
}

impl Horizon {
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
