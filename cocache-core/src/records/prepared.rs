//! A new entry, with all that the tiers need to keep it.

use std::sync::Arc;

use cocache_api::{CacheValue, Error, Metadata, Record, RecordWrite, StoreWrite};

use crate::local::{Cached, Found, Provenance};

/// Where its tags allow an entry to be kept.
pub(crate) enum Keep {
    Everywhere,
    /// A token is out of reach: in the local tier, for `degraded_ttl`.
    Briefly(Error),
    /// A tag is being written, or a replica may not have seen its last write.
    Nowhere,
    /// It has too many tags, or one that is too long.
    Never(Error),
}

impl Keep {
    pub(crate) fn cached(&self) -> Cached {
        match self {
            Self::Everywhere => Cached::Fully,
            Self::Briefly(_) => Cached::Briefly,
            Self::Nowhere | Self::Never(_) => Cached::Nowhere,
        }
    }
}

pub(crate) struct Prepared<V> {
    pub(crate) found: Found<V>,
    /// `None` for a plain entry.
    pub(crate) metadata: Option<Arc<Metadata>>,
    pub(crate) keep: Keep,
}

impl<V> From<CacheValue<V>> for Prepared<V> {
    fn from(entry: CacheValue<V>) -> Self {
        Self {
            found: Found::plain(entry, Provenance::Loaded),
            metadata: None,
            keep: Keep::Everywhere,
        }
    }
}

impl<V> Prepared<V> {
    /// Whether a write may store it. If not, the write evicts.
    pub(crate) fn is_storable(&self) -> bool {
        matches!(self.keep, Keep::Everywhere) && !self.found.is_unproven()
    }

    pub(crate) fn write(&self, write: RecordWrite) -> StoreWrite<V> {
        let entry = self.found.entry.clone();
        match (&self.metadata, write) {
            (Some(metadata), _) => {
                // Nobody may be served an unproven value, so only the names of its tags are stored.
                let unproven = || CacheValue::Missing { ttl_at: entry.ttl_at() };
                let entry = if self.found.is_unproven() { unproven() } else { entry };
                StoreWrite::Record(write, Record::new(entry, Arc::clone(metadata)))
            }
            (None, RecordWrite::Fill(token)) => StoreWrite::Fill(token, entry),
            (None, RecordWrite::Unfence(token)) => StoreWrite::Unfence(token, Some(entry)),
            (None, _) => StoreWrite::Set(entry),
        }
    }
}
