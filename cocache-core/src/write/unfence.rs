//! Takes down the fences of writes whose end the store has missed.
//!
//! Such an end is queued as a plain eviction, which leaves a fence standing. The key would then stay
//! uncached for the rest of `fence_ttl`, however short the outage was.

use std::{sync::Arc, time::Duration};

use cocache_api::{RecordWrite, StoreWrite, Token};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{key::StorageKey, shared::SharedTier};

/// Past this many, the further fences are left to expire.
const MOST_FENCES: usize = 10_000;

/// Each fence with the time of its write's end.
#[derive(Default)]
pub(crate) struct LeftFences(Mutex<Vec<(StorageKey, Token, Instant)>>);

impl LeftFences {
    /// Takes note of `write` if it is the end of a fenced write. Call it for one that has failed.
    pub(super) fn note<V>(&self, key: &StorageKey, write: &StoreWrite<V>) {
        let mut fences = self.0.lock();
        if let StoreWrite::Unfence(token, _) | StoreWrite::Record(RecordWrite::Unfence(token), _) =
            write
            && fences.len() < MOST_FENCES
        {
            fences.push((Arc::clone(key), *token, Instant::now()));
        }
    }

    /// Tries once for each key that `is_queued`. To end a write also evicts, which is harmless only
    /// while the key's own eviction is still to come.
    pub(super) async fn take_down<V: Send + Sync + 'static>(
        &self,
        shared: &SharedTier<V>,
        life: Duration,
        is_queued: impl Fn(&str) -> bool,
    ) {
        let mut left = std::mem::take(&mut *self.0.lock());
        left.retain(|(key, _, ended)| ended.elapsed() < life && is_queued(key));
        self.0.lock().extend(left.extract_if(.., |(key, ..)| !shared.reaches(key)));
        while !left.is_empty() {
            // The keys of one request have to be distinct.
            let mut seen = foldhash::HashSet::default();
            let round: Vec<_> =
                left.extract_if(.., |(key, ..)| seen.insert(Arc::clone(key))).collect();
            let unfence =
                |(key, token, _): &(_, _, _)| (Arc::clone(key), StoreWrite::Unfence(*token, None));
            let results = shared.write(&round.iter().map(unfence).collect::<Vec<_>>()).await;
            let failed = round.into_iter().zip(results).filter(|(_, result)| result.is_err());
            self.0.lock().extend(failed.map(|(fence, _)| fence));
        }
    }
}
