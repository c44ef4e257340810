//! What a flight's leader does: ask the shared tier, take a lease, and load.

use std::{sync::Arc, time::Duration};

use cocache_api::{CacheValue, Claim, Error, ErrorKind, Loaded};
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{
    Engine, Failure, Loads, Origin, StorageKey,
    fill::{Leases, Permit},
    flights::{Landing, Ticket},
    reentry::Enclosing,
    shared::SharedTier,
    stamps::Stamp,
};
use crate::{clock::Backoff, observe::Count};

/// Entries, each with the position of its key in the read.
pub(super) type Answers<V> = Vec<(usize, Option<CacheValue<V>>)>;

/// One key to fetch.
pub(super) struct Job<V> {
    pub(super) position: usize,
    pub(super) key: StorageKey,
    /// Taken before the shared tier or the source is read.
    pub(super) stamp: Stamp,
    pub(super) ticket: Option<Ticket<V>>,
}

impl<V> Job<V> {
    pub(super) fn answer(self, entry: Option<CacheValue<V>>) -> (usize, Option<CacheValue<V>>) {
        if let Some(ticket) = self.ticket {
            ticket.land(Landing::Answered(entry.clone()));
        }
        (self.position, entry)
    }
}

/// How long to wait for the holder of a lease.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    LeaseWait,
    None,
}

pub(super) struct Fetch<'a, 'o, V> {
    engine: &'a Arc<Engine<V>>,
    origin: &'a Origin<'o, V>,
    reader: u64,
    /// How many there had been when the shared tier was last looked at.
    failovers: u64,
    to_claim: Vec<Job<V>>,
    to_load: Vec<(Job<V>, Permit)>,
    answers: Answers<V>,
}

impl<'a, 'o, V: Send + Sync + 'static> Fetch<'a, 'o, V> {
    pub(super) fn new(engine: &'a Arc<Engine<V>>, origin: &'a Origin<'o, V>, reader: u64) -> Self {
        Self {
            engine,
            origin,
            reader,
            failovers: engine.recent.failovers(),
            to_claim: Vec::new(),
            to_load: Vec::new(),
            answers: Vec::new(),
        }
    }

    pub(super) async fn run(
        mut self,
        jobs: Vec<Job<V>>,
        patience: Patience,
    ) -> Result<Answers<V>, Failure> {
        match self.engine.shared.as_ref().filter(|_| !self.engine.local.is_closed()) {
            Some(shared) => self.look(shared, jobs).await?,
            None => self.to_load.extend(jobs.into_iter().map(|job| (job, Permit::Local))),
        }
        if !(self.to_claim.is_empty() && self.to_load.is_empty()) {
            // Boxed, so that a shared hit does not pay for the size of this future.
            Box::pin(self.claim_and_load(patience)).await?;
        }
        Ok(self.answers)
    }

    async fn look(&mut self, shared: &SharedTier<V>, mut jobs: Vec<Job<V>>) -> Result<(), Failure> {
        // The shared tier may still hold what a queued eviction is meant to remove.
        let queued = jobs.extract_if(.., |job| self.engine.retries.covers(&job.key));
        self.to_load.extend(queued.map(|job| (job, Permit::Degraded)));

        let since = Instant::now();
        let lookups = shared.get(&keys_of(&jobs)).await;
        let leases = shared.capabilities().leases() && self.origin.loads();
        for (job, lookup) in jobs.into_iter().zip(lookups) {
            match lookup {
                Ok(Some(entry)) => self.shared_hit(job, entry, since),
                Err(error) if error.kind() != ErrorKind::Undecodable => self.bypass(job, error)?,
                // Garbage is counted when the lease replaces it.
                _ if leases => self.to_claim.push(job),
                miss => {
                    self.engine.monitor.add(Count::DecodeFailures, usize::from(miss.is_err()));
                    self.to_load.push((job, Permit::Unleased));
                }
            }
        }
        Ok(())
    }

    fn has_failed_over(&self) -> bool {
        self.engine.recent.failovers() != self.failovers
    }

    /// A second look can be trusted: by now, each repeated eviction is either queued or stored.
    async fn look_past_failovers(&mut self) -> Result<(), Failure> {
        let Some(shared) = &self.engine.shared else { return Ok(()) };
        while self.has_failed_over() {
            self.failovers = self.engine.recent.failovers();
            let jobs = std::mem::take(&mut self.to_claim);
            self.look(shared, jobs).await?;
        }
        Ok(())
    }

    /// Loads the keys that it may, and only then waits for those that others hold.
    async fn claim_and_load(&mut self, patience: Patience) -> Result<(), Failure> {
        let began = Instant::now();
        let patience = match patience {
            Patience::LeaseWait => self.engine.settings.lease_wait,
            Patience::None => Duration::ZERO,
        };
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(50));
        loop {
            self.look_past_failovers().await?;
            let leases = self.claim(patience, began).await?;
            self.load(leases).await?;
            if self.to_claim.is_empty() {
                return Ok(());
            }
            backoff.pause().await;
        }
    }

    async fn claim(
        &mut self,
        patience: Duration,
        began: Instant,
    ) -> Result<Leases<'a, V>, Failure> {
        let jobs = std::mem::take(&mut self.to_claim);
        let keys = keys_of(&jobs);
        // A fresh token for each round: one that was revoked must never come back.
        let token = self.engine.entropy.token();
        // Until the answer is in, any of the keys may hold the lease.
        let mut leases = Leases { engine: self.engine, token, keys };
        let Some(shared) = &self.engine.shared else { return Ok(leases) };

        let since = Instant::now();
        let claims = shared.lease(&leases.keys, token, self.engine.settings.lease_ttl).await;
        let mut granted = Vec::new();
        for (job, claim) in jobs.into_iter().zip(claims) {
            match claim {
                Ok(claim @ (Claim::Granted | Claim::Replaced)) => {
                    if matches!(claim, Claim::Replaced) {
                        self.engine.monitor.replaced_garbage();
                    }
                    granted.push(Arc::clone(&job.key));
                    self.to_load.push((job, Permit::Lease(token)));
                }
                // Adopting is safe, because that token is older than the load that follows.
                Ok(Claim::Held { token, age }) if age.max(began.elapsed()) >= patience => {
                    self.to_load.push((job, Permit::Lease(token)));
                }
                Ok(Claim::Held { .. }) => self.to_claim.push(job),
                Ok(Claim::Filled(entry)) => self.shared_hit(job, entry, since),
                Ok(_) => self.to_load.push((job, Permit::Fenced)),
                Err(error) => self.bypass(job, error)?,
            }
        }
        leases.keys = granted;
        Ok(leases)
    }

    async fn load(&mut self, leases: Leases<'a, V>) -> Result<(), Failure> {
        let jobs = std::mem::take(&mut self.to_load);
        if jobs.is_empty() {
            return Ok(());
        }
        let since = Instant::now();
        let Some(loads) = self.call_origin(&jobs).await else {
            self.answers.extend(jobs.into_iter().map(|(job, _)| job.answer(None)));
            return Ok(());
        };
        self.engine.monitor.loaded(jobs.len(), since.elapsed(), loads.is_ok());
        match loads {
            Ok(values) => {
                leases.hand_over();
                let entries = values.into_iter().map(|loaded| {
                    let ttl = loaded.as_ref().and_then(Loaded::ttl);
                    self.engine.entry(loaded.map(Loaded::into_value), ttl)
                });
                let loaded = jobs.into_iter().zip(entries).collect();
                self.answers.extend(self.engine.fill(loaded, since).await);
                Ok(())
            }
            Err(failure) => {
                let error = match &failure {
                    Failure::Shared(error) => Some(error),
                    Failure::Kept => None,
                };
                for ticket in jobs.into_iter().filter_map(|(job, _)| job.ticket) {
                    ticket.land(Landing::Failed(error.cloned()));
                }
                Err(failure)
            }
        }
    }

    async fn call_origin(&self, jobs: &[(Job<V>, Permit)]) -> Option<Loads<V>> {
        let engine = self.engine;
        let positions = jobs.iter().map(|(job, _)| job.position).collect();
        let load = async {
            Some(match self.origin {
                Origin::Nowhere => return None,
                Origin::Caller(load) => load(positions).await,
                Origin::Source(load) => {
                    let limit = engine.settings.load_timeout;
                    timeout(limit, load(positions)).await.unwrap_or_else(|_| {
                        let cause =
                            format!("the source took longer than `load_timeout` ({limit:?})");
                        Err(Failure::Shared(engine.error(ErrorKind::Timeout, cause)))
                    })
                }
            })
        };
        let sole_key = if let [(job, _)] = jobs { Some(Arc::clone(&job.key)) } else { None };
        let span = tracing::debug_span!("cocache.load", cache = &*engine.name, keys = jobs.len());
        Enclosing::enter(engine.address(), self.reader, sole_key, load).instrument(span).await
    }

    fn shared_hit(&mut self, job: Job<V>, entry: CacheValue<V>, since: Instant) {
        // A new master may have answered, before the eviction that it missed was repeated.
        if self.has_failed_over() {
            return self.to_claim.push(job);
        }
        self.engine.monitor.shared_hit(entry.value().is_none());
        self.engine.local.fill(&job.key, job.stamp, &entry, self.engine.sighting(since, false));
        self.answers.push(job.answer(Some(entry)));
    }

    /// A store that fails is a miss, unless the cache is strict.
    fn bypass(&mut self, job: Job<V>, error: Error) -> Result<(), Failure> {
        if self.engine.settings.strict {
            if let Some(ticket) = job.ticket {
                ticket.land(Landing::Failed(Some(error.clone())));
            }
            return Err(Failure::Shared(error));
        }
        self.to_load.push((job, Permit::Degraded));
        Ok(())
    }
}

fn keys_of<V>(jobs: &[Job<V>]) -> Vec<StorageKey> {
    jobs.iter().map(|job| Arc::clone(&job.key)).collect()
}
