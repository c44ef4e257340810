//! What a flight's leader does: ask the shared tier, take a lease, and load.

use std::{sync::Arc, time::Duration};

use cocache_api::{CacheValue, Claim, Error, ErrorKind, Loaded};
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{
    fill::{Filler, Leases, Permit},
    flights::Outcome,
    job::{Answers, Job},
    origin::{Failure, Loads, Origin},
    reentry::Enclosing,
};
use crate::{
    backlog::Backlog,
    clock::Backoff,
    entropy::Entropy,
    expiry::Expiry,
    key::StorageKey,
    local::{LocalTier, ReadContext},
    observe::{Count, Monitor},
    settings::Settings,
    shared::SharedTier,
    tasks::Tasks,
};

/// The parts that a fetch uses.
pub(crate) struct Fetcher<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) filler: Arc<Filler<V>>,
    pub(crate) expiry: Expiry,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V> Fetcher<V> {
    /// Tells this cache from all others in the process.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// How long to wait for the holder of a lease.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    LeaseWait,
    None,
}

pub(super) struct Fetch<'a, 'o, V> {
    fetcher: &'a Fetcher<V>,
    origin: &'a Origin<'o, V>,
    caller: u64,
    /// The failover count at the last read of the shared tier.
    failovers: u64,
    to_claim: Vec<Job<V>>,
    to_load: Vec<(Job<V>, Permit)>,
    answers: Answers<V>,
}

impl<'a, 'o, V: Send + Sync + 'static> Fetch<'a, 'o, V> {
    pub(super) fn new(fetcher: &'a Fetcher<V>, origin: &'a Origin<'o, V>, caller: u64) -> Self {
        Self {
            fetcher,
            origin,
            caller,
            failovers: fetcher.backlog.failovers(),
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
        match self.fetcher.shared.as_ref().filter(|_| !self.fetcher.local.is_closed()) {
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
        let queued = jobs.extract_if(.., |job| self.fetcher.backlog.queue.covers(&job.key));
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
                    self.fetcher.monitor.add(Count::DecodeFailures, usize::from(miss.is_err()));
                    self.to_load.push((job, Permit::Unleased));
                }
            }
        }
        Ok(())
    }

    fn has_failed_over(&self) -> bool {
        self.fetcher.backlog.failovers() != self.failovers
    }

    /// A second look can be trusted: by now, each repeated eviction is either queued or stored.
    async fn look_past_failovers(&mut self) -> Result<(), Failure> {
        let Some(shared) = &self.fetcher.shared else { return Ok(()) };
        while self.has_failed_over() {
            self.failovers = self.fetcher.backlog.failovers();
            let jobs = std::mem::take(&mut self.to_claim);
            self.look(shared, jobs).await?;
        }
        Ok(())
    }

    /// Loads the keys that it may, and only then waits for those that others hold.
    async fn claim_and_load(&mut self, patience: Patience) -> Result<(), Failure> {
        let began = Instant::now();
        let patience = match patience {
            Patience::LeaseWait => self.fetcher.settings.lease_wait,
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
        let token = self.fetcher.entropy.token();
        // Until the answer is in, any of the keys may hold the lease.
        let mut leases = Leases { filler: &self.fetcher.filler, token, keys };
        let Some(shared) = &self.fetcher.shared else { return Ok(leases) };

        let since = Instant::now();
        let claims = shared.lease(&leases.keys, token, self.fetcher.settings.lease_ttl).await;
        let mut granted = Vec::new();
        for (job, claim) in jobs.into_iter().zip(claims) {
            match claim {
                Ok(claim @ (Claim::Granted | Claim::Replaced)) => {
                    if matches!(claim, Claim::Replaced) {
                        self.fetcher.monitor.replaced_garbage();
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
        self.fetcher.monitor.loaded(jobs.len(), since.elapsed(), loads.is_ok());
        match loads {
            Ok(values) => {
                leases.hand_over();
                let entries = values.into_iter().map(|loaded| {
                    let ttl = loaded.as_ref().and_then(Loaded::ttl);
                    self.fetcher.expiry.entry(loaded.map(Loaded::into_value), ttl)
                });
                let loaded = jobs.into_iter().zip(entries).collect();
                self.answers.extend(self.fetcher.filler.fill(loaded, since).await);
                Ok(())
            }
            Err(failure) => {
                let error = match &failure {
                    Failure::Shared(error) => Some(error),
                    Failure::Kept => None,
                };
                for leader in jobs.into_iter().filter_map(|(job, _)| job.leader) {
                    leader.finish(Outcome::Failed(error.cloned()));
                }
                Err(failure)
            }
        }
    }

    async fn call_origin(&self, jobs: &[(Job<V>, Permit)]) -> Option<Loads<V>> {
        let fetcher = self.fetcher;
        let positions = jobs.iter().map(|(job, _)| job.position).collect();
        let load = async {
            Some(match self.origin {
                Origin::Nowhere => return None,
                Origin::Caller(load) => load(positions).await,
                Origin::Source(load) => {
                    let limit = fetcher.settings.load_timeout;
                    timeout(limit, load(positions)).await.unwrap_or_else(|_| {
                        let cause =
                            format!("the source took longer than `load_timeout` ({limit:?})");
                        Err(Failure::Shared(fetcher.monitor.error(ErrorKind::Timeout, cause)))
                    })
                }
            })
        };
        let sole_key = if let [(job, _)] = jobs { Some(Arc::clone(&job.key)) } else { None };
        let span = tracing::debug_span!(
            "cocache.load",
            cache = &**fetcher.monitor.name(),
            keys = jobs.len()
        );
        Enclosing::enter(fetcher.address(), self.caller, sole_key, load).instrument(span).await
    }

    fn shared_hit(&mut self, job: Job<V>, entry: CacheValue<V>, since: Instant) {
        // A new master may have answered, before the eviction that it missed was repeated.
        if self.has_failed_over() {
            return self.to_claim.push(job);
        }
        self.fetcher.monitor.shared_hit(entry.value().is_none());
        self.fetcher.local.fill(
            &job.key,
            job.stamp,
            &entry,
            ReadContext { began: since, degraded: false },
        );
        self.answers.push(job.answer(Some(entry)));
    }

    /// A store that fails is a miss, unless the cache is strict.
    fn bypass(&mut self, job: Job<V>, error: Error) -> Result<(), Failure> {
        if self.fetcher.settings.strict {
            if let Some(leader) = job.leader {
                leader.finish(Outcome::Failed(Some(error.clone())));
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
