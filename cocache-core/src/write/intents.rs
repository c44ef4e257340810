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

/// Past this many failed removals, the further intents are left to lapse.
const MOST_UNREMOVED: usize = 10_000;

impl<V: Send + Sync + 'static> Writer<V> {
    pub(super) fn has_intents(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.has_intents())
            && self.check_clear().is_ok()
    }

    /// Returns whether the store has taken them all.
    pub(super) async fn put_intents(&self, token: Token, prefixes: &BTreeSet<StorageKey>) -> bool {
        let Some(shared) = self.shared.as_ref().filter(|_| !prefixes.is_empty()) else {
            return true;
        };
        let (name, ttl) = (self.keys.prefix(), self.settings.fence_life());
        let put = |prefix: &StorageKey| {
            let intent = Intent::new(token, Arc::clone(prefix));
            shared.ask_intents(name, move |store| store.put_intent(name, intent, ttl))
        };
        join_all(prefixes.iter().map(put)).await.iter().all(Option::is_some)
    }

    /// Removes the `intents` of the write `token`, and leaves one for each prefix that is still
    /// `owing`. Those are shared by all such writes of this instance, so that they cost one clear.
    pub(super) async fn end_intents(
        &self,
        token: Token,
        intents: &BTreeSet<StorageKey>,
        owing: &BTreeSet<StorageKey>,
    ) {
        let is_replaced = self.put_intents(self.intents.shared_token, owing).await;
        let ended = intents.iter().filter(|prefix| is_replaced || !owing.contains(*prefix));
        self.remove_intents(ended.map(|prefix| Intent::new(token, Arc::clone(prefix))).collect())
            .await;
    }

    /// An intent that stays would lapse and cost a clear, so each failure is tried again later.
    async fn remove_intents(&self, intents: Vec<Intent>) {
        let Some(shared) =
            self.shared.as_ref().filter(|_| !intents.is_empty() && self.has_intents())
        else {
            return;
        };
        let name = self.keys.prefix();
        let remove = async |intent: Intent| {
            let removed =
                shared.ask_intents(name, |store| store.remove_intent(name, intent.clone()));
            removed.await.is_none().then_some(intent)
        };
        let failed = join_all(intents.into_iter().map(remove)).await;
        let mut unremoved = self.intents.unremoved.lock();
        unremoved.extend(failed.into_iter().flatten());
        unremoved.truncate(MOST_UNREMOVED);
    }

    /// Returns at once if the store has no intents.
    pub(crate) async fn honour_intents_forever(&self) {
        let Some(shared) = self.shared.as_ref().filter(|_| self.has_intents()) else { return };
        let name = self.keys.prefix();
        loop {
            let unremoved = std::mem::take(&mut *self.intents.unremoved.lock());
            self.remove_intents(unremoved).await;
            let lapsed = shared.ask_intents(name, |store| store.lapsed_intents(name)).await;
            let mut lapsed = lapsed.unwrap_or_default();
            lapsed.retain(|intent| intent.prefix.starts_with(name));
            let prefixes: BTreeSet<_> = lapsed.iter().map(|it| Arc::clone(&it.prefix)).collect();
            for prefix in prefixes {
                // A clear would fail while any partition is away, and yet drop every local copy.
                if !shared.is_impaired() && self.clear_and_remember(&prefix).await.is_ok() {
                    self.remove_intents(lapsed.extract_if(.., |it| it.prefix == prefix).collect())
                        .await;
                }
            }
            sleep((self.settings.fence_ttl / 2).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
        }
    }
}
