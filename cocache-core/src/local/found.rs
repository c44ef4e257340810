//! An entry as a read passes it on: with its validity, where it came from and where it is kept.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{
    __validity::{Life, Lineage, Validity},
    CacheValue, Deadline, LocalCopy, Token,
};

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
    /// In the local tier alone, because other instances could not check what it was made from.
    Locally,
    /// In the local tier for `degraded_ttl`, because the shared one is out of reach.
    Briefly,
    /// It must not be cached. Usually its key, a tag or something that it was made from is being written.
    Nowhere,
}

impl Keep {
    pub(crate) fn stricter(self, other: Self) -> Self {
        self.max(other)
    }

    /// Whether it lasts until it expires or is evicted.
    pub(crate) fn is_lasting(self) -> bool {
        self <= Self::Locally
    }
}

pub(crate) struct Found<V> {
    pub(crate) entry: CacheValue<V>,
    /// `None` for most plain entries.
    pub(crate) validity: Option<Arc<Validity>>,
    pub(crate) provenance: Provenance,
    /// Where it is kept. For a result on its way into the tiers, where it may be.
    pub(crate) keep: Keep,
    /// Its value's size in bytes, or 0 if it has yet to be measured.
    pub(crate) size: usize,
    /// That of the local copy which it is from, or else the end of time.
    pub(crate) copy_deadline: Deadline,
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), validity: self.validity.clone(), ..*self }
    }
}

impl<V> Found<V> {
    #[inline]
    pub(crate) fn new(
        entry: CacheValue<V>,
        validity: Option<Arc<Validity>>,
        provenance: Provenance,
    ) -> Self {
        Self {
            entry,
            validity,
            provenance,
            keep: Keep::Everywhere,
            size: 0,
            copy_deadline: Deadline(u64::MAX),
        }
    }

    pub(crate) fn plain(entry: CacheValue<V>, provenance: Provenance) -> Self {
        Self::new(entry, None, provenance)
    }

    pub(crate) fn kept(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    pub(crate) fn sized(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub(super) fn from_copy(copy: &LocalCopy<V>) -> Self {
        let found = Self::new(copy.entry().clone(), copy.validity().cloned(), Provenance::Local);
        let provenance = if found.stands_in() { Provenance::Grace } else { Provenance::Local };
        Self { provenance, copy_deadline: copy.deadline(), ..found }
    }

    /// For a plain entry that has just been read or made, and whose validity nobody shares yet.
    pub(crate) fn set_digest(&mut self, digest: Option<Token>) {
        if digest.is_some()
            && let Some(validity) = Arc::get_mut(self.validity.get_or_insert_default())
        {
            validity.digest = digest;
        }
    }

    pub(crate) fn digest(&self) -> Option<Token> {
        self.validity.as_ref()?.digest
    }

    pub(crate) fn lineage(&self) -> Option<&Arc<Lineage>> {
        self.validity.as_ref()?.lineage.as_ref()
    }

    /// Whether it has expired, and stands in under grace.
    pub(super) fn stands_in(&self) -> bool {
        self.validity.as_ref().is_some_and(|validity| validity.failures > 0)
    }

    /// Whether it has a tag that only its value has shown. That tag's token was not read before the load,
    /// so nothing proves that it was not evicted meanwhile. Only the names of its tags are kept.
    pub(crate) fn is_unproven(&self) -> bool {
        self.validity.as_ref().is_some_and(|validity| validity.unproven)
    }

    pub(crate) fn life(&self) -> Option<Life> {
        self.validity.as_ref()?.life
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
