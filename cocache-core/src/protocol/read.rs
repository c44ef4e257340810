//! The read path after a local miss: lead a flight or wait for one, until every key has an answer.
//! A single read is a batch of one.

use std::sync::Arc;

use cocache_api::{CacheValue, ErrorKind};
use tokio::time::{Instant, timeout_at};

use super::{
    Engine, Failure, Origin, StorageKey,
    fetch::{Answers, Fetch, Job, Patience},
    flights::{Flight, Landing, Reader, Seat},
    reentry::Enclosing,
};
use crate::{clock::later, observe::Count, unstoppable::Unstoppable};

/// After this many failed leaders, each waiter loads for itself. Electing on and on would make the
/// last of them wait for as many failures as there are waiters.
const ELECTIONS: u8 = 2;

/// A key without an answer yet.
#[derive(Clone, Copy)]
struct Wanted {
    position: usize,
    failed_leaders: u8,
}

/// One call of `read`.
struct Read<'a, 'o, V> {
    engine: &'a Arc<Engine<V>>,
    keys: &'a [StorageKey],
    origin: &'a Origin<'o, V>,
    reader: Reader,
    entries: Vec<Option<CacheValue<V>>>,
}

/// The open keys, by the part that the reader plays for each.
struct Roles<V> {
    leading: Vec<Job<V>>,
    waiting: Vec<(Wanted, Arc<Flight<V>>)>,
    alone: Vec<Job<V>>,
    /// Led by a batch whose load encloses this read.
    nested: Vec<Job<V>>,
}

impl<V: Send + Sync + 'static> Engine<V> {
    /// One entry for each of `keys`, which are distinct.
    pub(crate) async fn read(
        self: &Arc<Self>,
        keys: &[StorageKey],
        origin: &Origin<'_, V>,
    ) -> Result<Vec<Option<CacheValue<V>>>, Failure> {
        let reader = Reader { id: self.entropy.serial(), loads: origin.loads() };
        let mut read = Read { engine: self, keys, origin, reader, entries: vec![None; keys.len()] };
        let mut wanted: Vec<_> =
            (0..keys.len()).map(|position| Wanted { position, failed_leaders: 0 }).collect();
        while !wanted.is_empty() {
            // A batch finishes what it leads before it waits, so two batches cannot wait in a circle.
            let Roles { leading, waiting, alone, nested } = read.board(wanted)?;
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

    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<V: Send + Sync + 'static> Read<'_, '_, V> {
    fn board(&mut self, wanted: Vec<Wanted>) -> Result<Roles<V>, Failure> {
        let engine = self.engine;
        let enclosing = Enclosing::current();
        let mut roles = Roles {
            leading: Vec::new(),
            waiting: Vec::new(),
            alone: Vec::new(),
            nested: Vec::new(),
        };
        for want in wanted {
            let key = &self.keys[want.position];
            if enclosing.is_loading(engine.address(), key) {
                return Err(Failure::Shared(
                    engine.error(ErrorKind::Reentrant, "a load asked for its own key"),
                ));
            }
            let stamp = engine.local.stamp(key);
            let job = |ticket| Job { position: want.position, key: Arc::clone(key), stamp, ticket };
            if want.failed_leaders >= ELECTIONS {
                roles.alone.push(job(None));
                continue;
            }
            match engine.flights.board(key, stamp, self.reader, engine.local.trust()) {
                // The flight before this one may have landed since the local tier was asked. Its
                // copy is not passed on to waiters, since it may be older than the stamp.
                Seat::Leader(ticket) => match engine.local_hit(engine.local.bare(key)) {
                    Some(entry) => self.entries[want.position] = Some(entry),
                    None => roles.leading.push(job(Some(ticket))),
                },
                Seat::Waiter(flight) if enclosing.includes(engine.address(), flight.leader()) => {
                    roles.nested.push(job(None));
                }
                Seat::Waiter(flight) => roles.waiting.push((want, flight)),
            }
        }
        Ok(roles)
    }

    async fn fetch(&mut self, jobs: Vec<Job<V>>, patience: Patience) -> Result<(), Failure> {
        if jobs.is_empty() {
            return Ok(());
        }
        let reader = self.reader.id;
        let answers: Answers<V> = if let Origin::Source(load) = self.origin {
            let (engine, origin) = (Arc::clone(self.engine), Origin::Source(Arc::clone(load)));
            let fetch =
                async move { Fetch::new(&engine, &origin, reader).run(jobs, patience).await };
            Unstoppable::new(&self.engine.runtime, fetch).await?
        } else {
            // Boxed like the other, which keeps a read small enough for the allocator's fast path.
            Box::pin(Fetch::new(self.engine, self.origin, reader).run(jobs, patience)).await?
        };
        for (position, entry) in answers {
            self.entries[position] = entry;
        }
        Ok(())
    }

    /// Returns the keys whose flight brought no answer.
    async fn wait(
        &mut self,
        waiting: Vec<(Wanted, Arc<Flight<V>>)>,
    ) -> Result<Vec<Wanted>, Failure> {
        let mut again = Vec::new();
        // The deadline breaks a circle of loads in different tasks, which `Enclosing` cannot see.
        let deadline = later(Instant::now(), self.engine.settings.longest_flight());
        for (want, flight) in waiting {
            match timeout_at(deadline, flight.landing()).await {
                Ok(Landing::Answered(entry)) => {
                    self.engine.monitor.add(Count::CoalescedReads, 1);
                    self.entries[want.position].clone_from(entry);
                }
                Ok(Landing::Failed(Some(error))) if matches!(self.origin, Origin::Source(_)) => {
                    return Err(Failure::Shared(error.clone()));
                }
                Ok(Landing::Failed(_)) => {
                    again.push(Wanted { failed_leaders: want.failed_leaders + 1, ..want });
                }
                Ok(Landing::Abandoned) => again.push(want),
                Err(_) => again.push(Wanted { failed_leaders: ELECTIONS, ..want }),
            }
        }
        Ok(again)
    }
}
