//! The first step of a fetch: the look at the shared tier.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, StoreWrite};
use tokio::time::Instant;

use super::{
    fetch::{Fetch, Fetcher, Work, keys_of},
    fill::Permit,
    flights::Caller,
    job::Job,
    origin::{Failure, Origin},
    records::{Finding, Next, RecordLook},
};
use crate::{
    local::{Found, Provenance, ReadContext, ValueTags},
    observe::Count,
    records::Recorder,
};

impl<'a, 'o, V: Send + Sync + 'static> Fetch<'a, 'o, V> {
    /// Asks the shared tier for the keys of `jobs`.
    pub(super) async fn look_up(
        fetcher: &'a Fetcher<V>,
        origin: &'a Origin<'o, V>,
        caller: Caller,
        of_value: Option<ValueTags<V>>,
        jobs: Vec<Job<V>>,
    ) -> Result<Work<V>, Failure> {
        let work = Work::new(fetcher.backlog.failovers(), of_value);
        let mut fetch = Self { fetcher, origin, caller, work };
        fetch.look(jobs).await?;
        Ok(fetch.work)
    }

    pub(super) async fn look(&mut self, mut jobs: Vec<Job<V>>) -> Result<(), Failure> {
        let shared = self.fetcher.shared.as_deref().filter(|_| !self.fetcher.local.is_closed());
        if let Some(recorder) = &self.fetcher.recorder {
            return Box::pin(self.look_for_records(recorder, jobs)).await;
        }
        let Some(shared) = shared else {
            self.work.to_load.extend(jobs.into_iter().map(|job| (job, Permit::Local)));
            return Ok(());
        };
        // The shared tier may still hold what a queued eviction is meant to remove.
        let queued = jobs.extract_if(.., |job| self.fetcher.backlog.queue.covers(job.key()));
        self.work.to_load.extend(queued.map(|job| (job, Permit::Degraded)));

        let since = Instant::now();
        let lookups = shared.get(&keys_of(&jobs)).await;
        let leases = shared.capabilities().leases() && self.origin.loads();
        for (job, lookup) in jobs.into_iter().zip(lookups) {
            match lookup {
                Ok(Some(entry)) => self.hit(job, Found::plain(entry, Provenance::Shared), since),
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

    async fn look_for_records(
        &mut self,
        recorder: &Recorder<V>,
        jobs: Vec<Job<V>>,
    ) -> Result<(), Failure> {
        let (fetcher, since) = (self.fetcher, Instant::now());
        let look = RecordLook {
            fetcher,
            recorder,
            of_value: self.work.of_value,
            is_fresh: self.caller.is_fresh,
        };
        let targets: Vec<_> = jobs.iter().map(|job| &job.target).collect();
        let findings = look.examine(&targets, &mut self.work.held).await;

        let date = fetcher.expiry.clock.now();
        for (mut job, Finding { found, next }) in jobs.into_iter().zip(findings) {
            if let Next::Claim(seen) = next {
                (job.seen, job.awaited) = (seen, None);
            }
            match (found.filter(|found| !found.entry.ttl_at().is_expired(date)), next) {
                (Some(found), next) => {
                    let is_due = found
                        .refresh_in(fetcher.settings.refresh_ahead, date)
                        .is_some_and(|due_in| due_in.is_zero());
                    if is_due && matches!(next, Next::Claim(_) | Next::Load(Permit::Local)) {
                        let refresh = Job::new(job.position, &job.target, job.stamp, None);
                        self.work.to_refresh.push(Job { seen: job.seen, ..refresh });
                    }
                    self.hit(job, found, since);
                }
                (None, Next::Claim(_)) if self.origin.loads() => self.work.to_claim.push(job),
                (None, Next::Claim(_)) => self.work.to_load.push((job, Permit::Fenced)),
                (None, Next::Load(permit)) => self.work.to_load.push((job, permit)),
                (None, Next::Bypass(error)) => self.bypass(job, error)?,
            }
        }
        Ok(())
    }

    fn has_failed_over(&self) -> bool {
        self.fetcher.backlog.failovers() != self.work.failovers
    }

    /// A second look can be trusted: by now, each repeated eviction is either queued or stored.
    pub(super) async fn look_past_failovers(&mut self) -> Result<(), Failure> {
        while self.has_failed_over() {
            self.work.failovers = self.fetcher.backlog.failovers();
            let jobs = std::mem::take(&mut self.work.to_claim);
            self.look(jobs).await?;
        }
        Ok(())
    }

    pub(super) fn hit(&mut self, job: Job<V>, mut found: Found<V>, since: Instant) {
        // A new master may have answered, before the eviction that it missed was repeated.
        if self.has_failed_over() {
            return self.work.to_claim.push(job);
        }
        let is_longest = self
            .fetcher
            .shared
            .as_ref()
            .is_some_and(|shared| shared.note_ttl(found.entry.ttl_at()));
        if is_longest && self.fetcher.backlog.note_longer_ttl() {
            return self.work.to_load.push((job, Permit::Degraded));
        }
        if found.provenance == Provenance::Local {
            self.fetcher.monitor.local_hit(found.entry.value().is_none());
        } else {
            self.fetcher.monitor.shared_hit(found.entry.value().is_none());
            self.limit_endless(&job, &mut found);
        }
        self.fetcher.local.fill(
            job.key(),
            job.stamp,
            &found,
            ReadContext { began: since, degraded: false },
        );
        self.work.answers.push(job.answer(Some(found)));
    }

    /// Another client may store entries with no expiry, so that nothing would bound their staleness.
    /// A reader that could load the key again gives such an entry the TTL that it would give its own.
    fn limit_endless(&self, job: &Job<V>, found: &mut Found<V>) {
        if !found.entry.ttl_at().is_forever() || found.life().is_some() || !self.origin.loads() {
            return;
        }
        let Fetcher { expiry, filler, .. } = self.fetcher;
        found.entry = expiry.entry(found.entry.clone().into_value(), None);
        if let Some(ttl) = expiry.left(&found.entry) {
            filler.write_once(vec![(Arc::clone(job.key()), StoreWrite::Expire(ttl))]);
        }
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
