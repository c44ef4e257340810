//! The read path after a local miss: lead a flight or wait for one, until every key has an answer.
//! A single read is a batch of one.

mod claim;
mod direct;
mod fetch;
mod fill;
mod flights;
mod grace;
mod inputs;
mod job;
mod limits;
mod load;
mod look;
mod origin;
#[cfg(test)]
mod races;
mod records;
mod reentry;
mod refresh;
mod roles;

use std::{sync::Arc, time::Duration};

use cocache_api::ErrorKind;
use tokio::time::sleep;

pub(crate) use self::{
    fetch::Fetcher,
    fill::Filler,
    limits::LoadLimits,
    origin::{Failure, KeyLoad, Load, Loads, Origin, Wanted, is_not_found},
};
use self::{
    flights::{Caller, Flights},
    grace::Grace,
    reentry::Enclosing,
    refresh::Refreshes,
    roles::Read,
};
use crate::{
    key::Target,
    local::{Cached, Found, Provenance, ValueTags},
    transaction,
};

/// One for each key of a read. `None` is a miss by a caller that has nothing to load from.
pub(crate) type Entries<V> = Vec<Option<Found<V>>>;

pub(crate) struct Reader<V> {
    flights: Flights<V>,
    refreshes: Refreshes<V>,
    fetcher: Arc<Fetcher<V>>,
}

impl<V: Send + Sync + 'static> Reader<V> {
    pub(crate) fn new(fetcher: Fetcher<V>) -> Self {
        Self {
            flights: Flights::default(),
            refreshes: Refreshes::new(),
            fetcher: Arc::new(fetcher),
        }
    }

    /// The keys of `misses` are distinct. `of_value` gives each entry more tags.
    pub(crate) async fn read(
        &self,
        misses: &[Target],
        of_value: Option<ValueTags<V>>,
        origin: &Origin<'_, V>,
    ) -> Result<Entries<V>, Failure> {
        let input = Enclosing::inputs().map(|inputs| inputs.begin_read());
        // Inside a load, an answer that a late event has yet to remove would become a lasting entry.
        let Fetcher { shared, settings, entropy, .. } = &*self.fetcher;
        let may_be_late = shared.is_some() || (settings.has_peers && origin.loads());
        let is_fresh = input.is_some() && may_be_late;
        let caller = Caller { id: entropy.serial(), loads: origin.loads(), is_fresh };

        let entries = self.read_as(caller, misses, of_value, origin).await?;
        if let Some(input) = input {
            input.answer(entries.iter().map(|found| self.as_input(found.as_ref(), origin)));
        }
        Ok(entries)
    }

    /// Where an answer is cached, and how long it has left.
    fn as_input(
        &self,
        found: Option<&Found<V>>,
        origin: &Origin<'_, V>,
    ) -> (Cached, Option<Duration>) {
        let Fetcher { shared, backlog, expiry, settings, .. } = &*self.fetcher;
        let is_degraded =
            || !backlog.queue.is_empty() || shared.as_ref().is_some_and(|it| it.is_degraded());
        match found {
            Some(found) if found.provenance == Provenance::Grace || found.is_unproven() => {
                (Cached::Nowhere, None)
            }
            Some(found) => (found.cached, expiry.left(&found.entry)),
            // Nobody has said that the key has no value.
            None if origin.loads() || is_degraded() => (Cached::Nowhere, None),
            // A miss in a cache that has nothing to load from is as good as a "missing".
            None => (Cached::Fully, Some(settings.missing_ttl)),
        }
    }

    async fn read_as(
        &self,
        caller: Caller,
        misses: &[Target],
        of_value: Option<ValueTags<V>>,
        origin: &Origin<'_, V>,
    ) -> Result<Entries<V>, Failure> {
        // A cache with nothing to load from holds the only copy, and is read as ever.
        if transaction::is_open() && origin.loads() {
            return Box::pin(self.fetcher.read_directly(misses, origin)).await;
        }
        self.fetcher.tasks.worker.follow_caller();
        let read = || {
            Read::new(
                &self.flights,
                &self.refreshes,
                &self.fetcher,
                caller,
                misses,
                of_value,
                origin,
            )
        };
        if self.fetcher.settings.grace.is_zero() {
            return read().run().await;
        }
        let grace = Grace { fetcher: &self.fetcher, of_value };
        let entries = Box::pin(read_with_grace(read(), &grace, misses, origin)).await?;
        grace.count(entries.iter().flatten());
        Ok(entries)
    }
}

/// Old entries answer a read that fails or is slow, if there is one for each of its keys.
async fn read_with_grace<V: Send + Sync + 'static>(
    read: Read<'_, '_, V>,
    grace: &Grace<'_, V>,
    misses: &[Target],
    origin: &Origin<'_, V>,
) -> Result<Entries<V>, Failure> {
    let targets: Vec<_> = misses.iter().collect();
    let stand_ins = async || {
        Some(grace.stand_ins(&targets).await).filter(|entries| entries.iter().all(Option::is_some))
    };
    // A loader that borrows from its caller could not go on without it.
    let soft_timeout =
        grace.fetcher.settings.soft_timeout.filter(|_| matches!(origin, Origin::Source(_)));
    let late_stand_ins = async {
        sleep(soft_timeout?).await;
        stand_ins().await
    };
    let result = tokio::select! {
        biased;
        result = read.run() => result,
        Some(entries) = late_stand_ins => return Ok(entries),
    };
    match result {
        Err(Failure::Shared(error)) if error.kind() == ErrorKind::Reentrant => {
            Err(Failure::Shared(error))
        }
        Err(failure) => stand_ins().await.ok_or(failure),
        answered => answered,
    }
}
