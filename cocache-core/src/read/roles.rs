//! One read, which leads a flight for some of its keys and waits for the others'.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use tokio::time::timeout_at;

use super::{
    Entries,
    claim::Patience,
    fetch::{Fetch, Fetcher},
    flights::{Caller, FailedLoad, Flight, Flights, Outcome, Role},
    grace::Grace,
    job::{Answers, Job},
    origin::{Failure, Origin},
    reentry::Enclosing,
    refresh::Refreshes,
};
use crate::{
    clock::later,
    key::Target,
    local::{Declared, Found, Horizon, Provenance, ValueTags},
    observe::Count,
};

/// After this many leaders that failed or whose result it could not use, each waiter loads for
/// itself. Electing on and on would make the last of them wait for as many loads as there are waiters.
const ELECTIONS: u8 = 2;

/// A key without an answer yet.
#[derive(Clone, Copy)]
struct OpenKey {
    position: usize,
    elections: u8,
    /// Whether the last leader's load failed.
    has_failed: bool,
}

impl OpenKey {
    fn after(self, has_failed: bool) -> Self {
        Self { position: self.position, elections: self.elections + 1, has_failed }
    }
}

pub(super) struct Read<'a, 'o, V> {
    flights: &'a Flights<V>,
    refreshes: &'a Refreshes<V>,
    fetcher: &'a Arc<Fetcher<V>>,
    misses: &'a [Target],
    of_value: Option<ValueTags<V>>,
    /// What this reader has to know of evicted tags, if the cache has tags.
    horizon: Option<Horizon>,
    origin: &'a Origin<'o, V>,
    caller: Caller,
    entries: Entries<V>,
}

/// The open keys, by the part that the reader plays for each.
struct Roles<V> {
    leading: Vec<Job<V>>,
    waiting: Vec<(OpenKey, Arc<Flight<V>>)>,
    alone: Vec<Job<V>>,
}

impl<'a, 'o, V: Send + Sync + 'static> Read<'a, 'o, V> {
    pub(super) fn new(
        flights: &'a Flights<V>,
        refreshes: &'a Refreshes<V>,
        fetcher: &'a Arc<Fetcher<V>>,
        caller: Caller,
        misses: &'a [Target],
        of_value: Option<ValueTags<V>>,
        origin: &'a Origin<'o, V>,
    ) -> Self {
        let (horizon, entries) = (fetcher.local.horizon(), vec![None; misses.len()]);
        Self { flights, refreshes, fetcher, misses, of_value, horizon, origin, caller, entries }
    }

    pub(super) async fn run(mut self) -> Result<Entries<V>, Failure> {
        let open = |position| OpenKey { position, elections: 0, has_failed: false };
        let mut wanted: Vec<_> = (0..self.misses.len()).map(open).collect();
        while !wanted.is_empty() {
            // A batch finishes what it leads before it waits, so two batches cannot wait in a circle.
            let Roles { leading, waiting, alone } = self.join(wanted)?;
            let patience =
                if self.origin.loads_once() { Patience::OneCall } else { Patience::LeaseWait };
            self.fetch(leading, patience).await?;
            if waiting.is_empty() && alone.is_empty() {
                break;
            }
            self.fetch(alone, Patience::None).await?;
            wanted = Box::pin(self.wait(waiting)).await?;
        }
        Ok(self.entries)
    }

    fn join(&mut self, wanted: Vec<OpenKey>) -> Result<Roles<V>, Failure> {
        let (fetcher, enclosing) = (self.fetcher, Enclosing::current());
        let mut roles = Roles { leading: Vec::new(), waiting: Vec::new(), alone: Vec::new() };
        for want in wanted {
            let target @ Target { key, .. } = &self.misses[want.position];
            fetcher.check_reentry(&enclosing, key)?;
            let max_age = fetcher.local.max_read_age().unwrap_or(fetcher.settings.load_timeout);
            let stamp = fetcher.local.stamp(key);
            let job = |leader| Job::new(want.position, target, stamp, leader);
            if want.elections >= ELECTIONS {
                roles.alone.push(job(None));
                continue;
            }
            let admits = |found: &Found<V>| !self.caller.is_fresh && self.admits(want, found);
            match self.flights.join(key, stamp, self.caller, max_age, admits) {
                Role::Leader(leader) if self.caller.is_fresh => {
                    roles.leading.push(job(Some(leader)));
                }
                // The flight before this one may have finished since the local tier was asked. Its
                // copy is not passed on to waiters, since it may be older than the stamp.
                Role::Leader(leader) => {
                    match fetcher.local.get(fetcher.local.bare(key), &self.declared(want)) {
                        Some(found) => self.local_hit(want, found),
                        None => roles.leading.push(job(Some(leader))),
                    }
                }
                Role::Answered(found) => {
                    self.local_hit(want, Found { provenance: Provenance::Local, ..found });
                }
                // If that flight failed, this key would need a second call.
                Role::Waiter(_) if self.origin.loads_once() => roles.leading.push(job(None)),
                Role::Waiter(flight) => roles.waiting.push((want, flight)),
            }
        }
        Ok(roles)
    }

    fn local_hit(&mut self, want: OpenKey, found: Found<V>) {
        self.fetcher.monitor.local_hit(found.entry.value().is_none());
        self.entries[want.position] = Some(found);
    }

    fn declared(&self, want: OpenKey) -> Declared<'a, V> {
        Declared { tags: &self.misses[want.position].tags, of_value: self.of_value }
    }

    /// Whether the tags of another's result allow this reader to have it. A key's stamp does not
    /// move with its tags, so the flight may be older than an eviction that has already returned.
    fn admits(&self, want: OpenKey, found: &Found<V>) -> bool {
        self.horizon.is_none_or(|horizon| horizon.admits(found, &self.declared(want)))
    }

    async fn fetch(&mut self, jobs: Vec<Job<V>>, patience: Patience) -> Result<(), Failure> {
        if jobs.is_empty() {
            return Ok(());
        }
        let (fetcher, origin, caller) = (self.fetcher, self.origin, self.caller);
        // The lookup ends with its caller, so that reads which nobody waits for cannot pile up.
        let mut work = Fetch::look_up(fetcher, origin, caller, self.of_value, jobs).await?;
        self.refreshes.start(fetcher, origin, &mut work);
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
        let (fetcher, enclosing) = (self.fetcher, Enclosing::current());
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
            let Some(_wait) = enclosing.wait_for(fetcher.address(), flight.leader().id) else {
                // That flight is waiting for this read. Loading the key here ends the circle, with
                // an error if the key really depends on itself.
                let target = &misses[want.position];
                let job = Job::new(want.position, target, fetcher.local.stamp(&target.key), None);
                self.fetch(vec![job], Patience::None).await?;
                continue;
            };
            // The flight that a key meets first may be older than this read. Any later one is not.
            let may_share =
                !self.caller.is_fresh || (want.elections > 0 && flight.leader().is_fresh);
            let deadline = later(flight.began(), fetcher.settings.longest_flight());
            match timeout_at(deadline, flight.outcome()).await {
                Ok(Outcome::Answered(found))
                    if may_share && found.iter().all(|found| self.admits(want, found)) =>
                {
                    fetcher.monitor.add(Count::CoalescedReads, 1);
                    self.entries[want.position].clone_from(found);
                }
                Ok(Outcome::Answered(_)) => again.push(want.after(false)),
                Ok(Outcome::Failed(Some(load))) if is_own(load) => {
                    return Err(Failure::Shared(load.error.clone()));
                }
                Ok(Outcome::Failed(_)) | Err(_) => again.push(want.after(true)),
                Ok(Outcome::Abandoned) => again.push(want),
            }
        }
        Ok(self.without_stand_ins(again).await)
    }

    /// A waiter whose leader kept its error takes an old entry too, before it tries the source.
    async fn without_stand_ins(&mut self, mut open: Vec<OpenKey>) -> Vec<OpenKey> {
        if self.fetcher.settings.grace.is_zero() {
            return open;
        }
        let failed: Vec<_> = open.extract_if(.., |want| want.has_failed).collect();
        let targets: Vec<_> = failed.iter().map(|want| &self.misses[want.position]).collect();
        let found =
            Grace { fetcher: self.fetcher, of_value: self.of_value }.stand_ins(&targets).await;
        for (want, found) in failed.into_iter().zip(found) {
            open.extend(found.is_none().then_some(want));
            self.entries[want.position] = found;
        }
        open
    }
}
