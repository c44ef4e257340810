//! The read path after a local miss: lead a flight or wait for one, until every key has an answer.
//! A single read is a batch of one.

mod fetch;
mod fill;
mod flights;
mod job;
mod origin;
#[cfg(test)]
mod races;
mod records;
mod reentry;

use std::sync::{Arc, LazyLock};

use cocache_api::{CacheValue, ErrorKind, Seen};
use foldhash::HashSet;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::{
    fetch::Fetcher,
    fill::Filler,
    origin::{Failure, KeyLoad, Loads, Origin, Wanted},
};
use self::{
    fetch::{Fetch, Patience},
    flights::{Caller, FailedLoad, Flight, Flights, Outcome, Role},
    job::{Answers, Job},
    reentry::Enclosing,
};
use crate::{
    clock::later,
    key::Target,
    local::{Declared, Found, Horizon, ValueTags},
    observe::Count,
};

/// After this many leaders that failed or whose result it could not use, each waiter loads for
/// itself. Electing on and on would make the last of them wait for as many loads as there are waiters.
const ELECTIONS: u8 = 2;

/// A key without an answer yet.
#[derive(Clone, Copy)]
struct OpenKey {
    position: usize,
    failed_leaders: u8,
}

/// One call of `read`.
struct Read<'a, 'o, V> {
    flights: &'a Flights<V>,
    fetcher: &'a Arc<Fetcher<V>>,
    misses: &'a [Target],
    of_value: Option<ValueTags<V>>,
    /// What this reader has to know of evicted tags, if the cache has tags.
    horizon: Option<Horizon>,
    origin: &'a Origin<'o, V>,
    caller: Caller,
    entries: Vec<Option<CacheValue<V>>>,
}

/// The open keys, by the part that the reader plays for each.
struct Roles<V> {
    leading: Vec<Job<V>>,
    waiting: Vec<(OpenKey, Arc<Flight<V>>)>,
    alone: Vec<Job<V>>,
    /// Led by a batch whose load encloses this read.
    nested: Vec<Job<V>>,
}

pub(crate) struct Reader<V> {
    flights: Flights<V>,
    fetcher: Arc<Fetcher<V>>,
}

impl<V: Send + Sync + 'static> Reader<V> {
    pub(crate) fn new(fetcher: Fetcher<V>) -> Self {
        Self { flights: Flights::default(), fetcher: Arc::new(fetcher) }
    }

    /// One entry for each of `misses`, whose keys are distinct. `of_value` gives each entry more tags.
    pub(crate) async fn read(
        &self,
        misses: &[Target],
        of_value: Option<ValueTags<V>>,
        origin: &Origin<'_, V>,
    ) -> Result<Vec<Option<CacheValue<V>>>, Failure> {
        let Self { flights, fetcher } = self;
        fetcher.tasks.worker.follow_caller();
        let caller = Caller { id: fetcher.entropy.serial(), loads: origin.loads() };
        let (horizon, entries) = (fetcher.local.horizon(), vec![None; misses.len()]);
        let mut read =
            Read { flights, fetcher, misses, of_value, horizon, origin, caller, entries };
        let mut wanted: Vec<_> =
            (0..misses.len()).map(|position| OpenKey { position, failed_leaders: 0 }).collect();
        while !wanted.is_empty() {
            // A batch finishes what it leads before it waits, so two batches cannot wait in a circle.
            let Roles { leading, waiting, alone, nested } = read.join(wanted)?;
            read.fetch(leading, Patience::LeaseWait).await?;
            if waiting.is_empty() && alone.is_empty() && nested.is_empty() {
                break;
            }
            read.fetch(alone, Patience::None).await?;
            for job in nested {
                read.fetch(vec![job], Patience::None).await?;
            }
            wanted = read.wait(waiting).await?;
        }
        Ok(read.entries)
    }
}

impl<V: Send + Sync + 'static> Read<'_, '_, V> {
    fn join(&mut self, wanted: Vec<OpenKey>) -> Result<Roles<V>, Failure> {
        let fetcher = self.fetcher;
        let enclosing = Enclosing::current();
        let mut roles = Roles {
            leading: Vec::new(),
            waiting: Vec::new(),
            alone: Vec::new(),
            nested: Vec::new(),
        };
        for want in wanted {
            let Target { key, tags } = &self.misses[want.position];
            if enclosing.is_loading(fetcher.address(), key) {
                return Err(Failure::Shared(
                    fetcher.monitor.error(ErrorKind::Reentrant, "a load asked for its own key"),
                ));
            }
            let max_age = fetcher.local.max_read_age();
            let stamp = fetcher.local.stamp(key);
            let job = |leader| Job {
                position: want.position,
                key: Arc::clone(key),
                tags: tags.clone(),
                seen: Seen::Nothing,
                stamp,
                leader,
            };
            if want.failed_leaders >= ELECTIONS {
                roles.alone.push(job(None));
                continue;
            }
            match self
                .flights
                .join(key, stamp, self.caller, max_age, |found| self.admits(want, found))
            {
                // The flight before this one may have finished since the local tier was asked. Its
                // copy is not passed on to waiters, since it may be older than the stamp.
                Role::Leader(leader) => match fetcher
                    .local
                    .get(fetcher.local.bare(key), &Declared { tags, of_value: self.of_value })
                {
                    Some(entry) => {
                        fetcher.monitor.local_hit(entry.value().is_none());
                        self.entries[want.position] = Some(entry);
                    }
                    None => roles.leading.push(job(Some(leader))),
                },
                Role::Answered(Found { entry, .. }) => {
                    fetcher.monitor.local_hit(entry.value().is_none());
                    self.entries[want.position] = Some(entry);
                }
                Role::Waiter(flight)
                    if enclosing.includes(fetcher.address(), flight.leader_id()) =>
                {
                    roles.nested.push(job(None));
                }
                Role::Waiter(flight) => roles.waiting.push((want, flight)),
            }
        }
        Ok(roles)
    }

    /// Whether the tags of another's result allow this reader to have it. A key's stamp does not
    /// move with its tags, so the flight may be older than an eviction that has already returned.
    fn admits(&self, want: OpenKey, found: &Found<V>) -> bool {
        let declared = Declared { tags: &self.misses[want.position].tags, of_value: self.of_value };
        self.horizon.is_none_or(|horizon| horizon.admits(found, &declared))
    }

    async fn fetch(&mut self, jobs: Vec<Job<V>>, patience: Patience) -> Result<(), Failure> {
        if jobs.is_empty() {
            return Ok(());
        }
        let (fetcher, origin, caller) = (self.fetcher, self.origin, self.caller.id);
        // The lookup ends with its caller, so that reads which nobody waits for cannot pile up.
        let work = Fetch::look_up(fetcher, origin, caller, self.of_value, jobs).await?;
        let answers: Answers<V> = if work.is_done() {
            work.answers
        } else if let Origin::Source(load) = origin {
            let (owned, origin) = (Arc::clone(fetcher), Origin::Source(Arc::clone(load)));
            let load = async move {
                Fetch { fetcher: &owned, origin: &origin, caller, work }
                    .claim_and_load(patience)
                    .await
            };
            fetcher.tasks.unstoppable(load).await?
        } else {
            // Boxed like the other, so that a shared hit does not pay for the size of this future.
            Box::pin(Fetch { fetcher, origin, caller, work }.claim_and_load(patience)).await?
        };
        for (position, entry) in answers {
            self.entries[position] = entry;
        }
        Ok(())
    }

    /// Returns the keys whose flight brought no answer.
    async fn wait(
        &mut self,
        waiting: Vec<(OpenKey, Arc<Flight<V>>)>,
    ) -> Result<Vec<OpenKey>, Failure> {
        let mut again = Vec::new();
        // The deadline breaks a circle of loads in different tasks, which `Enclosing` cannot see.
        let deadline = later(Instant::now(), self.fetcher.settings.longest_flight());
        let (misses, has_source) = (self.misses, matches!(self.origin, Origin::Source(_)));
        let asked = LazyLock::new(|| misses.iter().map(|miss| &miss.key).collect::<HashSet<_>>());
        // A caller gets another's error only from the same source, for keys that it asked for too.
        let mut last_foreign = None;
        let mut is_own = |load: &Arc<FailedLoad>| {
            let is_own = has_source
                && !last_foreign.as_ref().is_some_and(|last| Arc::ptr_eq(last, load))
                && load.keys.iter().all(|key| asked.contains(key));
            last_foreign = Some(Arc::clone(load));
            is_own
        };
        for (want, flight) in waiting {
            match timeout_at(deadline, flight.outcome()).await {
                Ok(Outcome::Answered(found))
                    if found.iter().all(|found| self.admits(want, found)) =>
                {
                    self.fetcher.monitor.add(Count::CoalescedReads, 1);
                    self.entries[want.position] = found.as_ref().map(|found| found.entry.clone());
                }
                Ok(Outcome::Failed(Some(load))) if is_own(load) => {
                    return Err(Failure::Shared(load.error.clone()));
                }
                Ok(Outcome::Failed(_) | Outcome::Answered(_)) => {
                    again.push(OpenKey { failed_leaders: want.failed_leaders + 1, ..want });
                }
                Ok(Outcome::Abandoned) => again.push(want),
                Err(_) => again.push(OpenKey { failed_leaders: ELECTIONS, ..want }),
            }
        }
        Ok(again)
    }
}
