//! Takes snapshots of the server, and replaces it by one of them.

use std::time::Duration;

use cocache_api::{
    Claim, DistributedCache, RecordStore, RecordWrite, StoreWrite, Stored, Token, TokenStore,
};
use cocache_core::{Error, MemoryStore};

use crate::{
    derived::{BOOK_PREFIX, PAGE_PREFIX},
    history::Rollback,
    notes,
    server::{MINUTE, Server, Snapshot, is_receipt},
    units::Millis,
    world::{KEYS, PREFIX, World},
};

/// How far a replica is behind at most.
const REPLICATION_LAG: Millis = 2000;

impl World {
    pub async fn take_snapshot(&self) -> Result<(), Error> {
        let (store, probe) = (self.store(), Token(u128::MAX));
        let (mut entries, mut leases) = (Vec::new(), Vec::new());
        let notes = (0..self.state().links.len()).map(|key| format!("{}{key}", notes::PREFIX));
        let of_cache = |prefix| (0..KEYS).map(move |key| format!("{prefix}{key}"));
        for key in [PREFIX, PAGE_PREFIX, BOOK_PREFIX].into_iter().flat_map(of_cache).chain(notes) {
            if let Some(Ok(Stored::Record(record))) =
                store.get_records(&[key.as_str().into()], None).await.pop()
            {
                entries.push((key, StoreWrite::Record(RecordWrite::Set, record)));
                continue;
            }
            match store.lease(&key, probe, MINUTE).await? {
                Claim::Filled(entry) => entries.push((key, StoreWrite::Set(entry))),
                Claim::Held { token, .. } => leases.push((key, token)),
                _ => store.release(&key, probe).await?,
            }
        }
        let (taken, server) = (self.millis(), &mut self.state().server);
        let (tokens, markers, last_evictions) =
            (server.tokens.clone(), server.markers.clone(), server.last_evictions.clone());
        server.snapshots.push(Snapshot { taken, entries, tokens, leases, markers, last_evictions });
        Ok(())
    }

    /// Promotes a replica that lacks the latest writes, or restarts from any earlier snapshot.
    /// Returns whether there was a snapshot to do that with.
    pub async fn replace_server(&self, by_replica: bool) -> Result<bool, Error> {
        let now = self.millis();
        let snapshot = {
            let state = &mut *self.state();
            let run_id = state.server.run_id();
            // A replica takes over only from a master that has been checked.
            let is_replica = |snapshot: &&Snapshot| {
                let mut markers = snapshot.markers.iter().filter(|(name, _)| !is_receipt(name));
                snapshot.taken + REPLICATION_LAG >= now
                    && markers.all(|(_, marker)| marker.run_id == run_id)
            };
            let usable = state.server.snapshots.iter().filter(|one| !by_replica || is_replica(one));
            state.dice.choice(usable.collect::<Vec<_>>()).cloned()
        };
        let Some(Snapshot { taken, entries, tokens, leases, markers, last_evictions }) = snapshot
        else {
            return Ok(false);
        };
        let store = MemoryStore::new().with_clock(self.clock);
        for (key, write) in entries {
            write.apply(&store, &key).await?;
        }
        let tag_store = MemoryStore::new().with_clock(self.clock);
        for (key, token) in &tokens {
            tag_store.obtain_tokens(std::slice::from_ref(key), *token, 120 * MINUTE).await;
        }
        for (key, token) in leases {
            store.lease(&key, token, MINUTE).await?;
        }
        let started_at = self.clock.now() - if by_replica { MINUTE } else { Duration::ZERO };
        let state = &mut *self.state();
        let (number, snapshots) =
            (state.server.number + 1, std::mem::take(&mut state.server.snapshots));
        state.server = Server {
            store,
            number,
            tag_store,
            tokens,
            markers,
            last_evictions,
            started_at,
            snapshots,
        };
        state.history.losses.extend((0..KEYS).map(|key| (key, now)));
        state.history.failovers.extend(by_replica.then_some(Rollback { to: taken, at: now }));
        state.history.restores.extend((!by_replica).then_some(now));
        Ok(true)
    }
}
