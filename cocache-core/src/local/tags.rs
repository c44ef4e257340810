//! Whether an entry's tags still allow it to be served.

use std::sync::Arc;

use cocache_api::{__validity::Validity, CacheValue, LocalCopy};

use super::{Flags, Found, stripes::SlotStripes, trust::Trust};
use crate::key::Tag;

pub(crate) type ValueTags<V> = fn(&V, &str) -> Vec<Tag>;

/// The tags that one call says its entry depends on, beyond those that the cache gives all entries.
#[derive(Debug)]
pub struct Declared<'a, V> {
    /// Those that are known before the load.
    pub tags: &'a [Tag],
    /// Gives those that follow from the value. It also gets the key's text, which may name a tenant.
    pub of_value: Option<ValueTags<V>>,
}

impl<V> Declared<'_, V> {
    /// For a call that declares none.
    pub const NOTHING: Self = Self { tags: &[], of_value: None };

    #[inline]
    fn is_nothing(&self) -> bool {
        self.tags.is_empty() && self.of_value.is_none()
    }

    /// A value's tags are worked out only for a copy that has none at all, since that is all that a
    /// `set` can leave under the key of such a read.
    fn is_covered(&self, entry: &CacheValue<V>, Validity { flags, .. }: &Validity) -> bool {
        let has = |tag: &Tag| flags.binary_search_by(|flag| (*flag.name).cmp(tag.as_str())).is_ok();
        let has_no_tags = || {
            entry.value().zip(self.of_value).is_none_or(|(value, tags)| tags(value, "").is_empty())
        };
        self.tags.iter().all(has) && (!flags.is_empty() || has_no_tags())
    }
}

/// What a tagged cache sees of the instance that its tags have.
#[derive(Clone)]
pub(crate) struct TagView {
    pub(crate) flags: Arc<Flags>,
    /// Whether that instance would have heard of a tag's eviction.
    pub(crate) trust: Arc<Trust>,
}

/// What a reader had to know of tags when it began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TagSnapshot {
    trusted: bool,
    latest_eviction: u64,
}

/// What a copy's tags say of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TagVerdict {
    /// It has none, or lives too briefly to rely on their events.
    Stands,
    /// It stands for as long as the evictions of tags would have been heard.
    StandsWhileTrusted,
    Refused,
}

impl TagView {
    /// Trust is read first, or an event and the heartbeat after it could both pass in between.
    pub(crate) fn snapshot(&self) -> TagSnapshot {
        let trusted = self.trust.holds();
        TagSnapshot { trusted, latest_eviction: self.flags.latest() }
    }

    /// `stripes` are those in the copy's slot, if its store has slots.
    #[expect(clippy::inline_always, reason = "it is a part of the hit")]
    #[inline(always)]
    pub(super) fn judge<V>(
        &self,
        copy: &LocalCopy<V>,
        stripes: Option<&SlotStripes>,
        declared: &Declared<'_, V>,
    ) -> TagVerdict {
        if declared.is_nothing()
            && let Some(stripes) = stripes
            && !self.flags.stripes.have_moved(stripes)
        {
            return TagVerdict::StandsWhileTrusted;
        }
        self.check_flags(copy, stripes, declared)
    }

    #[cold]
    #[inline(never)]
    fn check_flags<V>(
        &self,
        copy: &LocalCopy<V>,
        stripes: Option<&SlotStripes>,
        declared: &Declared<'_, V>,
    ) -> TagVerdict {
        // The caller sees to trust.
        let snapshot = TagSnapshot { trusted: true, latest_eviction: self.flags.latest() };
        let validity = copy.validity().filter(|it| snapshot.allows(copy.entry(), it, declared));
        let Some(validity) = validity else { return TagVerdict::Refused };
        if !validity.needs_trust {
            return TagVerdict::Stands;
        }
        // With declared tags this is reached by every hit, and a store would make the cores contend.
        if let Some(stripes) = stripes.filter(|it| self.flags.stripes.have_moved(it)) {
            stripes.note_checked(snapshot.latest_eviction);
        }
        TagVerdict::StandsWhileTrusted
    }
}

impl TagSnapshot {
    /// Whether such a reader may have what someone else has found.
    pub(crate) fn admits<V>(self, found: &Found<V>, declared: &Declared<'_, V>) -> bool {
        found.validity.as_ref().is_some_and(|it| self.allows(&found.entry, it, declared))
    }

    #[inline]
    fn allows<V>(
        self,
        entry: &CacheValue<V>,
        validity: &Validity,
        declared: &Declared<'_, V>,
    ) -> bool {
        !validity.unproven
            && (self.trusted || !validity.needs_trust)
            && Flags::stood(&validity.flags, &validity.checked, self.latest_eviction)
            && declared.is_covered(entry, validity)
    }
}
