//! What a flight's leader does: ask the shared tier, take a lease, and load.

use std::{sync::Arc, time::Duration};

use cocache_api::{CacheValue, Claim, Error, ErrorKind, Loaded};
use foldhash::HashSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    fill::{Filler, Leases, Permit},
    flights::FailedLoad,
    job::{Answers, Job},
    origin::{Failure, KeyLoad, Loads, Origin},
    reentry::Enclosing,
};
use crate::{
    backlog::Backlog,
    clock::Backoff,
    entropy::Entropy,
    expiry::Expiry,
    key::StorageKey,
    local::{Declared, Found, LocalTier, ReadContext, ValueTags},
    observe::{Count, Monitor},
    records::{HeldTags, Keep, Prepared, Recorder},
    settings::Settings,
    shared::SharedTier,
    tasks::Tasks,
};

/// A reader that keeps finding new records which it cannot use loads without a lease in the end.
const MOST_CHANGES: u8 = 8;

/// The parts that a fetch uses.
pub(crate) struct Fetcher<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) shared: Option<Arc<SharedTier<V>>>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) recorder: Option<Arc<Recorder<V>>>,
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

/// The keys that a flight's leader has yet to answer, by their next step, and the answers so far.
pub(super) struct Work<V> {
    /// The failover count at the last read of the shared tier.
    failovers: u64,
    pub(super) of_value: Option<ValueTags<V>>,
    /// The tags whose tokens have been read, all before the loads that are still to come.
    pub(super) held: HeldTags,
    /// How often a record has turned out to be another than the one that was seen.
    changes: u8,
    pub(super) to_claim: Vec<Job<V>>,
    pub(super) to_load: Vec<(Job<V>, Permit)>,
    pub(super) answers: Answers<V>,
}

impl<V> Work<V> {
    pub(super) fn is_done(&self) -> bool {
        self.to_claim.is_empty() && self.to_load.is_empty()
    }
}

pub(super) struct Fetch<'a, 'o, V> {
    pub(super) fetcher: &'a Fetcher<V>,
    pub(super) origin: &'a Origin<'o, V>,
    pub(super) caller: u64,
    pub(super) work: Work<V>,
}

impl<'a, 'o, V: Send + Sync + 'static> Fetch<'a, 'o, V> {
    /// The first step: asks the shared tier for the keys of `jobs`.
    pub(super) async fn look_up(
        fetcher: &'a Fetcher<V>,
        origin: &'a Origin<'o, V>,
        caller: u64,
        of_value: Option<ValueTags<V>>,
        jobs: Vec<Job<V>>,
    ) -> Result<Work<V>, Failure> {
        let (held, changes, to_claim, to_load, answers) = Default::default();
        let work = Work {
            failovers: fetcher.backlog.failovers(),
            of_value,
            held,
            changes,
            to_claim,
            to_load,
            answers,
        };
        let mut fetch = Self { fetcher, origin, caller, work };
        fetch.look(jobs).await?;
        Ok(fetch.work)
    }

    async fn look(&mut self, mut jobs: Vec<Job<V>>) -> Result<(), Failure> {
        let shared = self.fetcher.shared.as_deref().filter(|_| !self.fetcher.local.is_closed());
        if let Some(recorder) = &self.fetcher.recorder {
            return Box::pin(self.look_for_records(recorder, shared, jobs)).await;
        }
        let Some(shared) = shared else {
            self.work.to_load.extend(jobs.into_iter().map(|job| (job, Permit::Local)));
            return Ok(());
        };
        // The shared tier may still hold what a queued eviction is meant to remove.
        let queued = jobs.extract_if(.., |job| self.fetcher.backlog.queue.covers(&job.key));
        self.work.to_load.extend(queued.map(|job| (job, Permit::Degraded)));

        let since = Instant::now();
        let lookups = shared.get(&keys_of(&jobs)).await;
        let leases = shared.capabilities().leases() && self.origin.loads();
        for (job, lookup) in jobs.into_iter().zip(lookups) {
            match lookup {
                Ok(Some(entry)) => self.shared_hit(job, entry.into(), since),
                Err(error) if error.kind() != ErrorKind::Undecodable => self.bypass(job, error)?,
                // Garbage is counted when the lease replaces it.
                _ if leases => self.work.to_claim.push(job),
                miss => {
                    self.fetcher.monitor.add(Count::DecodeFailures, usize::from(miss.is_err()));
                    self.work.to_load.push((job, Permit::Unleased));
                }
            }
        }
        Ok(())
    }

    fn has_failed_over(&self) -> bool {
        self.fetcher.backlog.failovers() != self.work.failovers
    }

    /// A second look can be trusted: by now, each repeated eviction is either queued or stored.
    async fn look_past_failovers(&mut self) -> Result<(), Failure> {
        while self.has_failed_over() {
            self.work.failovers = self.fetcher.backlog.failovers();
            let jobs = std::mem::take(&mut self.work.to_claim);
            self.look(jobs).await?;
        }
        Ok(())
    }

    /// The second step: loads the keys that it may, and only then waits for those that others hold.
    pub(super) async fn claim_and_load(
        mut self,
        patience: Patience,
    ) -> Result<Answers<V>, Failure> {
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
            if self.work.to_claim.is_empty() {
                return Ok(self.work.answers);
            }
            backoff.pause().await;
        }
    }

    async fn claim(
        &mut self,
        patience: Duration,
        began: Instant,
    ) -> Result<Leases<'a, V>, Failure> {
        let jobs = std::mem::take(&mut self.work.to_claim);
        let keys = keys_of(&jobs);
        // A fresh token for each round: one that was revoked must never come back.
        let token = self.fetcher.entropy.token();
        // Until the answer is in, any of the keys may hold the lease.
        let mut leases = Leases { filler: &self.fetcher.filler, token, keys };
        let Some(shared) = &self.fetcher.shared else { return Ok(leases) };

        let since = Instant::now();
        let ttl = self.fetcher.settings.lease_ttl;
        let claims = if self.fetcher.recorder.is_some() {
            let seen: Vec<_> = jobs.iter().map(|job| (Arc::clone(&job.key), job.seen)).collect();
            shared.lease_records(&seen, token, ttl).await
        } else {
            shared.lease(&leases.keys, token, ttl).await
        };
        let (mut granted, mut changed) = (Vec::new(), Vec::new());
        for (job, claim) in jobs.into_iter().zip(claims) {
            match claim {
                Ok(claim @ (Claim::Granted | Claim::Replaced)) => {
                    if matches!(claim, Claim::Replaced) {
                        self.fetcher.monitor.replaced_garbage();
                    }
                    granted.push(Arc::clone(&job.key));
                    self.work.to_load.push((job, Permit::Lease(token)));
                }
                // Adopting is safe, because that token is older than the load that follows.
                Ok(Claim::Held { token, age }) if age.max(began.elapsed()) >= patience => {
                    self.work.to_load.push((job, Permit::Lease(token)));
                }
                Ok(Claim::Held { .. }) => self.work.to_claim.push(job),
                Ok(Claim::Filled(entry)) => self.shared_hit(job, entry.into(), since),
                Ok(Claim::Changed) if self.work.changes < MOST_CHANGES => changed.push(job),
                Ok(_) => self.work.to_load.push((job, Permit::Fenced)),
                Err(error) => self.bypass(job, error)?,
            }
        }
        leases.keys = granted;
        if !changed.is_empty() {
            self.work.changes += 1;
            self.look(changed).await?;
        }
        Ok(leases)
    }

    async fn load(&mut self, leases: Leases<'a, V>) -> Result<(), Failure> {
        let jobs = std::mem::take(&mut self.work.to_load);
        if jobs.is_empty() {
            return Ok(());
        }
        let since = Instant::now();
        let Some(loads) = self.call_origin(&jobs).await else {
            self.work.answers.extend(jobs.into_iter().map(|(job, _)| job.answer(None)));
            return Ok(());
        };
        let results = match loads {
            Ok(results) => results,
            Err(failure) => {
                self.fetcher.monitor.loaded(jobs.len(), jobs.len(), since.elapsed());
                return Err(fail_together(jobs.into_iter().map(|(job, _)| job).collect(), failure));
            }
        };
        let failed = results.iter().filter(|result| matches!(result, KeyLoad::Failed(_))).count();
        self.fetcher.monitor.loaded(jobs.len(), failed, since.elapsed());

        let (mut loaded, mut unfilled, mut failure) = (Vec::new(), HashSet::default(), None);
        for ((job, permit), result) in jobs.into_iter().zip(results) {
            if let KeyLoad::Done(value) = result {
                let ttl = value.as_ref().and_then(Loaded::ttl);
                let entry = self.fetcher.expiry.entry(value.map(Loaded::into_value), ttl);
                let entry = self.prepare(&job, entry);
                let permit = permit.limited_by(&entry.keep);
                if !matches!(entry.keep, Keep::Everywhere) {
                    unfilled.insert(Arc::clone(&job.key));
                }
                loaded.push((job, permit, entry));
                continue;
            }
            unfilled.insert(Arc::clone(&job.key));
            if let KeyLoad::Failed(error) = result {
                failure = failure.or(Some(job.fail_alone(error)));
            }
        }
        leases.release_only(&unfilled);
        // What has been loaded is kept, even if another key has failed.
        self.work.answers.extend(self.fetcher.filler.fill(loaded, since).await);
        failure.map_or(Ok(()), Err)
    }

    fn prepare(&self, job: &Job<V>, entry: CacheValue<V>) -> Prepared<V> {
        let declared = Declared { tags: &job.tags, of_value: self.work.of_value };
        match &self.fetcher.recorder {
            Some(recorder) => recorder.prepare(entry, &declared, &self.work.held),
            None => entry.into(),
        }
    }

    async fn call_origin(&self, jobs: &[(Job<V>, Permit)]) -> Option<Loads<V>> {
        let fetcher = self.fetcher;
        let wanted = jobs.iter().map(|(job, _)| (job.position, Arc::clone(&job.key))).collect();
        let load = async {
            match self.origin {
                Origin::Nowhere => None,
                Origin::Caller(load) => Some(load(wanted).await),
                Origin::Source(load) => Some(load(wanted).await),
            }
        };
        let sole_key = if let [(job, _)] = jobs { Some(Arc::clone(&job.key)) } else { None };
        let span = tracing::debug_span!(
            "cocache.load",
            cache = &**fetcher.monitor.name(),
            keys = jobs.len()
        );
        Enclosing::enter(fetcher.address(), self.caller, sole_key, load).instrument(span).await
    }

    pub(super) fn shared_hit(&mut self, job: Job<V>, found: Found<V>, since: Instant) {
        let entry = &found.entry;
        // A new master may have answered, before the eviction that it missed was repeated.
        if self.has_failed_over() {
            return self.work.to_claim.push(job);
        }
        let is_longest =
            self.fetcher.shared.as_ref().is_some_and(|shared| shared.note_ttl(entry.ttl_at()));
        if is_longest && self.fetcher.backlog.note_longer_ttl() {
            return self.work.to_load.push((job, Permit::Degraded));
        }
        self.fetcher.monitor.shared_hit(entry.value().is_none());
        self.fetcher.local.fill(
            &job.key,
            job.stamp,
            &found,
            ReadContext { began: since, degraded: false },
        );
        self.work.answers.push(job.answer(Some(found)));
    }

    /// A store that fails is a miss, unless the cache is strict.
    pub(super) fn bypass(&mut self, job: Job<V>, error: Error) -> Result<(), Failure> {
        if self.fetcher.settings.strict {
            return Err(job.fail_alone(error));
        }
        self.work.to_load.push((job, Permit::Degraded));
        Ok(())
    }
}

/// Ends the flights of one call that failed.
fn fail_together<V>(jobs: Vec<Job<V>>, failure: Failure) -> Failure {
    let load = match &failure {
        Failure::Shared(error) => {
            Some(Arc::new(FailedLoad { error: error.clone(), keys: keys_of(&jobs) }))
        }
        Failure::Kept => None,
    };
    for job in jobs {
        job.fail(load.clone());
    }
    failure
}

pub(super) fn keys_of<V>(jobs: &[Job<V>]) -> Vec<StorageKey> {
    jobs.iter().map(|job| Arc::clone(&job.key)).collect()
}
