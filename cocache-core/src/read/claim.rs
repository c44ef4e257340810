//! The second step of a fetch: a lease for each key, or the wait for another instance that has it.

use std::{sync::Arc, time::Duration};

use cocache_api::{Claim, Error, Token};
use tokio::time::{Instant, sleep};

use super::{
    fetch::{Fetch, keys_of},
    fill::{Leases, Permit},
    job::{Answers, Job},
    origin::Failure,
};
use crate::{
    local::{Found, Provenance},
    observe::Count,
    settings::Settings,
    shared::SharedTier,
};

/// A large batch asks after this many of the keys that it waits for, and not after all.
const POLLED_KEYS: usize = 256;
/// `lease_wait` is for a batch of up to this many keys. A larger one takes its holder longer.
const KEYS_PER_WAIT: usize = 1000;
/// A reader that keeps finding new records which it cannot use loads without a lease in the end.
const MOST_CHANGES: u8 = 8;

/// How long to wait for the holder of a lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    LeaseWait,
    None,
    /// None either, and every key is loaded in the first call, with a lease or without.
    OneCall,
    /// Nobody waits for a refresh, so it leaves a key to whoever else is at work on it.
    Refresh,
}

impl Patience {
    /// The age at which another's lease is adopted.
    fn limit(self, settings: &Settings, keys: usize) -> Duration {
        match self {
            Self::LeaseWait => {
                let waits = u32::try_from(keys.div_ceil(KEYS_PER_WAIT)).unwrap_or(u32::MAX);
                settings
                    .lease_wait
                    .saturating_mul(waits)
                    .min(settings.load_timeout)
                    .max(settings.lease_wait)
            }
            Self::None | Self::OneCall => Duration::ZERO,
            Self::Refresh => settings.load_timeout,
        }
    }
}

/// One fetch's wait for leases.
struct Waiting {
    patience: Patience,
    limit: Duration,
    began: Instant,
    /// How often a record has turned out to be another than the one that was seen.
    changes: u8,
}

impl<'a, V: Send + Sync + 'static> Fetch<'a, '_, V> {
    /// Loads the keys that it may, and only then waits for those that others hold.
    pub(super) async fn claim_and_load(
        mut self,
        patience: Patience,
    ) -> Result<Answers<V>, Failure> {
        let limit = patience.limit(&self.fetcher.settings, self.work.to_claim.len());
        let (mut waiting, mut polled) =
            (Waiting { patience, limit, began: Instant::now(), changes: 0 }, usize::MAX);
        loop {
            self.look_past_failovers().await?;
            let jobs =
                self.work.to_claim.split_off(self.work.to_claim.len().saturating_sub(polled));
            let unasked = self.work.to_claim.len();
            let leases = self.claim(jobs, &mut waiting).await?;
            if patience == Patience::OneCall {
                let unleased = self.work.to_claim.drain(..);
                self.work.to_load.extend(unleased.map(|job| (job, Permit::Fenced)));
            }
            let (is_held, loads) = (self.work.to_claim.len() > unasked, self.work.to_load.len());
            // If the keys that were polled have come free, the others probably have too.
            polled = if loads > 0 && polled == POLLED_KEYS { usize::MAX } else { POLLED_KEYS };
            if patience == Patience::Refresh {
                self.fetcher.monitor.add(Count::Refreshes, loads);
            }
            self.load(leases).await?;
            if self.work.to_claim.is_empty() {
                return Ok(self.work.answers);
            }
            if is_held {
                // The result is seen at most a quarter of its load's time late.
                let pause = waiting.began.elapsed() / 4;
                sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
            }
        }
    }

    async fn claim(
        &mut self,
        jobs: Vec<Job<V>>,
        waiting: &mut Waiting,
    ) -> Result<Leases<'a, V>, Failure> {
        // A fresh token for each round: one that was revoked must never come back.
        let token = self.fetcher.entropy.token();
        // Until the answer is in, any of the keys may hold the lease.
        let mut leases = Leases { filler: &self.fetcher.filler, token, keys: keys_of(&jobs) };
        let Some(shared) = &self.fetcher.shared else { return Ok(leases) };

        let since = Instant::now();
        let claims = self.ask_for_leases(shared, &jobs, token).await;
        let (mut granted, mut changed) = (Vec::new(), Vec::new());
        for (mut job, claim) in jobs.into_iter().zip(claims) {
            match claim {
                Ok(claim @ (Claim::Granted | Claim::Replaced)) => {
                    if matches!(claim, Claim::Replaced) {
                        self.fetcher.monitor.replaced_garbage();
                    }
                    granted.push(Arc::clone(job.key()));
                    self.work.to_load.push((job, Permit::Lease(token)));
                }
                // Adopting is safe, because that token is older than the load that follows.
                Ok(Claim::Held { token, age }) if waiting.is_over(&job, token, age) => {
                    self.work.to_load.push((job, Permit::Lease(token)));
                }
                _ if waiting.patience == Patience::Refresh => {}
                Ok(Claim::Held { token, .. }) => {
                    job.awaited = Some(token);
                    self.work.to_claim.push(job);
                }
                Ok(Claim::Filled(entry)) => {
                    self.hit(job, Found::plain(entry, Provenance::Shared), since);
                }
                Ok(Claim::Changed) if waiting.changes < MOST_CHANGES => changed.push(job),
                Ok(_) => self.work.to_load.push((job, Permit::Fenced)),
                Err(error) => self.bypass(job, error)?,
            }
        }
        leases.keys = granted;
        if !changed.is_empty() {
            let before = self.work.answers.len();
            self.look(changed).await?;
            waiting.changes += u8::from(self.work.answers.len() == before);
        }
        Ok(leases)
    }

    async fn ask_for_leases(
        &self,
        shared: &SharedTier<V>,
        jobs: &[Job<V>],
        token: Token,
    ) -> Vec<Result<Claim<V>, Error>> {
        let ttl = self.fetcher.settings.lease_ttl;
        if self.fetcher.recorder.is_none() {
            return shared.lease(&keys_of(jobs), token, ttl).await;
        }
        let seen: Vec<_> = jobs.iter().map(|job| (Arc::clone(job.key()), job.seen)).collect();
        shared.lease_records(&seen, token, ttl).await
    }
}

impl Waiting {
    /// A lease that has changed hands shows that the load before it came to nothing: it failed, or
    /// was too large, or the key keeps being evicted. The next is likely to fare the same.
    fn is_over<V>(&self, job: &Job<V>, holder: Token, age: Duration) -> bool {
        job.awaited.is_some_and(|awaited| awaited != holder)
            || age.max(self.began.elapsed()) >= self.limit
    }
}
