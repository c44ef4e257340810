//! Keeps what an instance has to say of itself in the store's catalog.

use std::{collections::BTreeSet, time::Duration};

use cocache_api::{CatalogEntry, Error, ErrorKind};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::SharedTier;

/// A service that is stopped overnight is still known in the morning.
const LIFE: Duration = Duration::from_secs(86_400);
/// A store that has lost its data knows the caches again within this time.
const RENEWAL: Duration = Duration::from_secs(30);
/// Kinds of tag are meant to be few. Past this, the further ones are not announced.
const MOST_ENTRIES: usize = 100;

pub(crate) struct Announcements {
    entries: Mutex<BTreeSet<CatalogEntry>>,
    added: Notify,
}

impl Announcements {
    pub(crate) fn new(entry: Option<CatalogEntry>) -> Self {
        Self { entries: Mutex::new(entry.into_iter().collect()), added: Notify::new() }
    }

    pub(crate) fn add_tag_kind(&self, kind: &str) {
        let mut entries = self.entries.lock();
        let is_it =
            |entry: &CatalogEntry| matches!(entry, CatalogEntry::TagKind(known) if known == kind);
        if entries.len() < MOST_ENTRIES && !entries.iter().any(is_it) {
            entries.insert(CatalogEntry::TagKind(kind.to_owned()));
            self.added.notify_one();
        }
    }

    /// Refuses a cache whose keys have their parts in another order than a release before it had
    /// them, since each would take the other's `(1, 2)` for its own `(2, 1)`.
    pub(crate) async fn check<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
    ) -> Result<(), Error> {
        let description = |entry| match entry {
            CatalogEntry::Cache(cache) if !cache.keys.names.is_empty() => Some(cache),
            _ => None,
        };
        let Some(own) = self.entries.lock().first().cloned().and_then(description) else {
            return Ok(());
        };
        let others = shared.catalog_entries().await.into_iter().filter_map(description);
        for other in others.filter(|other| other.prefix == own.prefix) {
            if let Some((old, new)) = own.keys.reordered(&other.keys) {
                let (old, new) = (old.join(", "), new.join(", "));
                let cause = format!(
                    "its keys are made of ({new}), and the store has them as ({old}) from another \
                     release; put the fields or the `key` back in that order, or stop that release \
                     and give this one another `key_prefix`"
                );
                return Err(Error::new(ErrorKind::Config, cause));
            }
        }
        Ok(())
    }

    /// A failure is left to the next renewal.
    pub(crate) async fn send<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) {
        let entries = self.entries.lock().clone();
        join_all(entries.into_iter().map(|entry| shared.announce(entry, LIFE))).await;
    }

    pub(crate) async fn renew_forever<V: Send + Sync + 'static>(&self, shared: &SharedTier<V>) {
        loop {
            let _ = timeout(RENEWAL, self.added.notified()).await;
            self.send(shared).await;
        }
    }
}
