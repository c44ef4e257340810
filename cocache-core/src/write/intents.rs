//! Makes a clear safe against a crash.
//!
//! A fence cannot stand for keys that are not known. So a writer that will have to clear leaves an
//! intent in the store first, renews it like a fence, and removes it after the clear. Every instance
//! looks for intents that have lapsed, and makes their clears.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cocache_api::{Intent, Token};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Writer;
use crate::key::StorageKey;

/// The store is asked twice in each `fence_ttl`, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(5);

impl<V: Send + Sync + 'static> Writer<V> {
    pub(super) fn has_intents(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.has_intents())
            && self.check_clear().is_ok()
    }

    pub(super) async fn put_intents(&self, token: Token, prefixes: &BTreeSet<StorageKey>) {
        let Some(shared) = self.shared.as_ref().filter(|_| !prefixes.is_empty()) else { return };
        let (name, ttl) = (self.keys.prefix(), self.settings.fence_life());
        let put = |prefix: &StorageKey| {
            let intent = Intent::new(token, Arc::clone(prefix));
            shared.ask_intents(move |store| store.put_intent(name, intent, ttl))
        };
        join_all(prefixes.iter().map(put)).await;
    }

    pub(super) async fn remove_intents(&self, token: Token, prefixes: &BTreeSet<StorageKey>) {
        self.remove_all(
            prefixes.iter().map(|prefix| Intent::new(token, Arc::clone(prefix))).collect(),
        )
        .await;
    }

    async fn remove_all(&self, intents: Vec<Intent>) {
        let Some(shared) = &self.shared else { return };
        let name = self.keys.prefix();
        let remove = |intent| shared.ask_intents(move |store| store.remove_intent(name, intent));
        join_all(intents.into_iter().map(remove)).await;
    }

    /// Returns at once if the store has no intents.
    pub(crate) async fn honour_intents_forever(&self) {
        let Some(shared) = self.shared.as_ref().filter(|_| self.has_intents()) else { return };
        let name = self.keys.prefix();
        loop {
            let lapsed = shared.ask_intents(|store| store.lapsed_intents(name)).await;
            let mut lapsed = lapsed.unwrap_or_default();
            lapsed.retain(|intent| intent.prefix.starts_with(name));
            let prefixes: BTreeSet<_> = lapsed.iter().map(|it| Arc::clone(&it.prefix)).collect();
            for prefix in prefixes {
                if self.clear_and_remember(&prefix).await.is_ok() {
                    self.remove_all(lapsed.extract_if(.., |it| it.prefix == prefix).collect())
                        .await;
                }
            }
            sleep((self.settings.fence_ttl / 2).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
        }
    }
}
