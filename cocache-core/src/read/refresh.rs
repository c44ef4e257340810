//! Replaces entries ahead of their expiry, in the background.
//!
//! A refresh is an ordinary load, under a lease that the old record carries. So it is one load for
//! the fleet, and any eviction takes its lease along.

use std::{sync::Arc, time::Duration};

use super::{
    caller::Caller,
    fetch::{Fetch, Fetcher, IfLeased},
    flights::{Flights, Role},
    job::Job,
    loader::Loader,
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
        loader: &Loader<'_, V>,
        read: &mut Fetch<V>,
    ) {
        let due = std::mem::take(&mut read.to_refresh);
        let (false, Loader::Detached(load)) = (due.is_empty(), loader) else { return };
        let caller = Caller::plain(fetcher.entropy.serial());
        let mut fetch = Fetch::new(caller, read.request.of_value, None);
        fetch.request.held.clone_from(&read.request.held);
        for job in due {
            if let Role::Leader(leader) =
                self.0.join(job.key(), job.stamp, caller, Duration::MAX, |_| true)
            {
                let has_leases = fetcher.lookup.reads.is_some();
                let next = if has_leases { &mut fetch.to_lease } else { &mut fetch.to_load };
                next.push(Job { leader: Some(leader), ..job });
            }
        }
        if !fetch.is_done() {
            let (owned, loader) = (Arc::clone(fetcher), Loader::Detached(Arc::clone(load)));
            fetcher.tasks.runtime().spawn(async move {
                // A failure is counted, and a later read tries again.
                let _ = owned.lease_and_load(fetch, &loader, IfLeased::Leave).await;
            });
        }
    }
}
