//! A new entry, with all that the tiers need to keep it.

use std::sync::Arc;

use cocache_api::{CacheValue, Error, Metadata, Record, RecordWrite, StoreWrite};

use crate::local::{Found, Keep, Provenance};

pub(crate) struct Prepared<V> {
    pub(crate) found: Found<V>,
    /// `None` for a plain entry.
    pub(crate) metadata: Option<Arc<Metadata>>,
    /// Where its tags allow it to be kept.
    pub(crate) keep: Keep,
    /// Why it can never be stored: it has too many tags, or one that is too long.
    pub(crate) rejected: Option<Error>,
}

impl<V> From<CacheValue<V>> for Prepared<V> {
    fn from(entry: CacheValue<V>) -> Self {
        Self {
            found: Found::plain(entry, Provenance::Loaded),
            metadata: None,
            keep: Keep::Everywhere,
            rejected: None,
        }
    }
}

impl<V> Prepared<V> {
    /// Whether a write may store it. If not, the write evicts.
    pub(crate) fn is_storable(&self) -> bool {
        self.keep == Keep::Everywhere && !self.found.is_unproven()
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
