//! Fills the key filter from the user's listing, and again whenever it may have missed a key.

use std::{sync::Arc, time::Duration};

use cocache_api::{BoxError, BoxFuture, ErrorKind, KeyFilter};
use tokio::time::{sleep, timeout};

use crate::{
    clock::Backoff,
    local::{Filter, LocalTier},
    observe::Monitor,
    settings::Settings,
};

/// Inserts every key that the source has.
pub(crate) type Listing =
    Box<dyn Fn(Arc<dyn KeyFilter>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

/// A listing is a large query, so neither failures nor a bus that comes and goes may repeat it faster.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A listing that takes longer is taken to hang.
const LONGEST_LISTING: Duration = Duration::from_secs(600);

/// Keeps the filter of one instance filled.
pub(super) struct Lister<'a, V> {
    pub(super) filter: &'a Filter,
    pub(super) listing: &'a Listing,
    pub(super) local: &'a LocalTier<V>,
    pub(super) settings: &'a Settings,
    pub(super) monitor: &'a Monitor,
}

impl<V: Send + Sync + 'static> Lister<'_, V> {
    /// So that a cache which has just been built has its filter, if the source answers in time.
    pub(super) async fn list_first(self) {
        let _ = timeout(self.settings.load_timeout, self.list()).await;
    }

    pub(super) async fn list_forever(self) {
        // A write that was under way during a listing may commit and die with no further event, so a
        // second listing follows. After that, the TTL bounds rows that no write has told of.
        let mut pause = self.settings.fence_life();
        loop {
            let is_outdated = timeout(pause, self.filter.until_outdated()).await.is_ok();
            let mut backoff = Backoff::new(SHORTEST_PAUSE, LONGEST_PAUSE);
            while !self.list().await {
                backoff.pause().await;
            }
            pause = if is_outdated { self.settings.fence_life() } else { self.settings.ttl };
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Returns whether it got all keys. It does not try while events are being missed.
    async fn list(&self) -> bool {
        let Self { filter, listing, .. } = self;
        let generation = filter.generation();
        if !self.local.is_trusted() {
            return false;
        }
        if !filter.is_listed() {
            filter.keys.clear();
            // A replica has to catch up with the writes that the filter has just forgotten.
            sleep(self.settings.replica_lag).await;
        }
        let listed = timeout(LONGEST_LISTING, listing(Arc::clone(&filter.keys))).await;
        match listed.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(()) => filter.note_listed(generation),
            Err(cause) => {
                self.monitor.listing_failed(self.monitor.error(ErrorKind::Source, cause));
                // Rows that no write has told of would otherwise stay hidden past the TTL.
                filter.reset();
                return false;
            }
        }
        true
    }
}
