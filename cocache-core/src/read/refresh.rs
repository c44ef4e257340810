//! Replaces entries ahead of their expiry, in the background.
//!
//! A refresh is an ordinary load, under a lease that the old record carries. So it is one load for
//! the fleet, and any eviction takes its lease along.

use std::{sync::Arc, time::Duration};

use super::{
    claim::Patience,
    fetch::{Fetch, Fetcher, Work},
    fill::Permit,
    flights::{Caller, Flights, Role},
    origin::Origin,
};

/// The refreshes under way on this instance. Nobody waits for them.
pub(super) struct Refreshes<V>(Flights<V>);

impl<V: Send + Sync + 'static> Refreshes<V> {
    pub(super) fn new() -> Self {
        Self(Flights::default())
    }

    /// Takes the keys that are due out of `read`. A loader that borrows from its caller cannot
    /// refresh them.
    pub(super) fn start(
        &self,
        fetcher: &Arc<Fetcher<V>>,
        origin: &Origin<'_, V>,
        read: &mut Work<V>,
    ) {
        let due = std::mem::take(&mut read.to_refresh);
        let (false, Origin::Source(load)) = (due.is_empty(), origin) else { return };
        let caller = Caller { id: fetcher.entropy.serial(), loads: true, is_fresh: false };
        let mut work = Work { held: read.held.clone(), ..Work::new(read.failovers, read.of_value) };
        for mut job in due {
            let Role::Leader(leader) =
                self.0.join(job.key(), job.stamp, caller, Duration::MAX, |_| true)
            else {
                continue;
            };
            job.leader = Some(leader);
            if fetcher.shared.is_some() {
                work.to_claim.push(job);
            } else {
                work.to_load.push((job, Permit::Local));
            }
        }
        if !work.is_done() {
            let (owned, origin) = (Arc::clone(fetcher), Origin::Source(Arc::clone(load)));
            fetcher.tasks.runtime().spawn(async move {
                let fetch = Fetch { fetcher: &owned, origin: &origin, caller, work };
                // A failure is counted, and a later read tries again.
                let _ = fetch.claim_and_load(Patience::Refresh).await;
            });
        }
    }
}
