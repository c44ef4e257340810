//! What the leader of a flight does for its keys, in three steps:
//!
//! 1. `look` at the shared tier. An entry there is the answer.
//! 2. `lease` the key, or wait for another instance that has its lease.
//! 3. `load` it, and hand the result to the fill.
//!
//! The lease comes before the load, because any eviction removes it. The store then refuses the result
//! of a load that may have read the source before that write.

use std::{sync::Arc, time::Duration};

use cocache_api::{Claim, StoreWrite, Token};
use foldhash::HashSet;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep},
};

use super::{
    caller::{Basis, Caller},
    fill::{Filler, Leases},
    flights::FailedLoad,
    forecast::Forecast,
    job::{Answers, Job},
    limits::LoadLimits,
    loader::{Failure, KeyLoad, Loader, is_not_found},
    lookup::{Finding, Lookup, Next, Request},
    prepare::Preparer,
};
use crate::{
    derived::{EntryInput, Inputs},
    entropy::Entropy,
    expiry::Expiry,
    fresh::Scope,
    key::{PerKey, StorageKey},
    local::{Found, Keep, LocalTier, Provenance, ReadContext, ValueTags},
    observe::{Count, Monitor},
    settings::Settings,
    tasks::{Tasks, boxed},
};

/// A large batch asks after this many of the keys that it waits for, and not after all.
const POLLED_KEYS: usize = 256;
/// `lease_wait` is for a batch of up to this many keys. A larger one takes its holder longer.
const KEYS_PER_WAIT: usize = 1000;
/// A reader that keeps finding new records which it cannot use loads without a lease in the end.
const MOST_CHANGES: u8 = 8;

/// What a fetch does about a key whose lease another instance has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfLeased {
    /// It waits up to `lease_wait` for that instance's result.
    Wait,
    /// It loads too.
    Load,
    /// The same, and all its keys are loaded in one call, with a lease or without.
    LoadInOneCall,
    /// It leaves the key to that instance. This is for a refresh, which nobody waits for.
    Leave,
}

/// The keys that a leader has yet to answer, by their next step, and the answers so far.
pub(super) struct Fetch<V> {
    pub(super) caller: Caller,
    pub(super) request: Request<V>,
    pub(super) to_lease: PerKey<Job<V>>,
    pub(super) to_load: PerKey<Job<V>>,
    /// Keys that have been answered with an entry that is about to expire.
    pub(super) to_refresh: Vec<Job<V>>,
    pub(super) answers: Answers<V>,
    /// Whether a key has no answer because the store could not be asked, and there is nothing to load from.
    pub(super) has_guessed: bool,
    /// Held by a fetch that has left out its look.
    eager_turn: Option<OwnedSemaphorePermit>,
}

impl<V> Fetch<V> {
    pub(super) fn new(
        caller: Caller,
        of_value: Option<ValueTags<V>>,
        scope: Option<Arc<Scope>>,
    ) -> Self {
        let (Caller { loads, wants_digests, .. }, must_ask_store) =
            (caller, caller.must_ask_store());
        let request =
            Request { must_ask_store, loads, wants_digests, ..Request::new(of_value, scope) };
        let (to_lease, to_load, to_refresh, answers, has_guessed, eager_turn) = Default::default();
        Self { caller, request, to_lease, to_load, to_refresh, answers, has_guessed, eager_turn }
    }

    pub(super) fn is_done(&self) -> bool {
        self.to_lease.is_empty() && self.to_load.is_empty()
    }
}

/// One fetch's wait for other instances' leases.
struct Waiting {
    if_leased: IfLeased,
    /// The age at which another's lease is adopted.
    limit: Duration,
    began: Instant,
    /// How often a record has turned out to be another than the one that was seen.
    changes: u8,
}

impl Waiting {
    fn new(if_leased: IfLeased, settings: &Settings, keys: usize) -> Self {
        let waits = u32::try_from(keys.div_ceil(KEYS_PER_WAIT)).unwrap_or(u32::MAX);
        let for_all = settings.lease_wait.saturating_mul(waits).min(settings.load_timeout);
        let limit = match if_leased {
            IfLeased::Wait => for_all.max(settings.lease_wait),
            IfLeased::Load | IfLeased::LoadInOneCall => Duration::ZERO,
            IfLeased::Leave => settings.load_timeout,
        };
        Self { if_leased, limit, began: Instant::now(), changes: 0 }
    }

    /// A lease that has changed hands shows that the load before it came to nothing: it failed, or
    /// was too large, or the key keeps being evicted. The next is likely to fare the same.
    fn is_over<V>(&self, job: &Job<V>, holder: Token, age: Duration) -> bool {
        job.awaited.is_some_and(|awaited| awaited != holder)
            || age.max(self.began.elapsed()) >= self.limit
    }
}

pub(crate) struct Fetcher<V> {
    pub(crate) lookup: Lookup<V>,
    /// `None` unless a lease can take the place of a look.
    pub(crate) forecast: Option<Forecast>,
    pub(crate) preparer: Preparer<V>,
    pub(crate) filler: Arc<Filler<V>>,
    /// This cache, for the loads that read it.
    pub(crate) input: Arc<EntryInput<V>>,
    pub(crate) local: Arc<LocalTier<V>>,
    pub(crate) limits: Arc<LoadLimits>,
    pub(crate) expiry: Arc<Expiry<V>>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> Fetcher<V> {
    /// Step 1, unless there is a single key that the shared tier is likely to lack.
    pub(super) async fn begin(
        &self,
        fetch: &mut Fetch<V>,
        jobs: PerKey<Job<V>>,
    ) -> Result<(), Failure> {
        if fetch.caller.basis == Basis::Source {
            fetch.to_load.extend(jobs.into_iter().map(|job| Job { keep: Keep::Nowhere, ..job }));
            return Ok(());
        }
        if let (Some(forecast), [job]) = (&self.forecast, &jobs[..])
            && fetch.caller.loads
            // A record's lease has to name the record that it replaces.
            && !self.lookup.has_records()
            && !self.local.is_closed()
            && let Some(turn) = forecast.expect_miss(self.local.take_eviction(job.key()))
        {
            (fetch.to_lease, fetch.eager_turn) = (jobs, Some(turn));
            return Ok(());
        }
        self.look(fetch, jobs).await
    }

    /// Answers the keys that the shared tier has, and sorts the others by their next step.
    async fn look(&self, fetch: &mut Fetch<V>, jobs: PerKey<Job<V>>) -> Result<(), Failure> {
        let began = Instant::now();
        let findings = self.lookup.look(&jobs, &mut fetch.request).await;
        for (mut job, Finding { found, next }) in jobs.into_iter().zip(findings) {
            self.forecast.iter().for_each(|forecast| forecast.note(found.is_none()));
            if let Next::Lease(seen) = next {
                (job.seen, job.awaited) = (seen, None);
            }
            let Some(found) = found.filter(|found| !self.has_expired(found)) else {
                self.plan(fetch, job, next)?;
                continue;
            };
            if matches!(next, Next::Lease(_) | Next::Load(Keep::Everywhere)) && self.is_due(&found)
            {
                let refresh = Job::new(job.position, &job.target, job.stamp, None);
                fetch.to_refresh.push(Job { seen: job.seen, ..refresh });
            }
            self.hit(fetch, job, found, began)?;
        }
        Ok(())
    }

    /// The store gives an expired entry only as a record, which it keeps for its grace.
    fn has_expired(&self, found: &Found<V>) -> bool {
        found.validity.is_some() && found.entry.ttl_at().is_expired(self.expiry.clock.now())
    }

    fn is_due(&self, found: &Found<V>) -> bool {
        let ahead = self.settings.refresh_ahead;
        !ahead.is_zero() && found.refresh_in(ahead, self.expiry.clock.now()) == Some(Duration::ZERO)
    }

    /// For a key that has no entry to answer with.
    fn plan(&self, fetch: &mut Fetch<V>, job: Job<V>, next: Next) -> Result<(), Failure> {
        // A fresh read that cannot load would take the store's failure for a miss.
        let is_strict = self.settings.strict || (fetch.caller.is_fresh && !fetch.caller.loads);
        match next {
            Next::Bypass(error) if is_strict => return Err(job.fail_alone(error, false)),
            Next::Bypass(_) | Next::Load(Keep::Briefly) if !fetch.caller.loads => {
                fetch.has_guessed = true;
                job.guess();
            }
            _ if !fetch.caller.loads => fetch.answers.push(job.answer(None)),
            Next::Lease(_) => fetch.to_lease.push(job),
            Next::Load(keep) => fetch.to_load.push(Job { keep, ..job }),
            Next::Bypass(_) => fetch.to_load.push(Job { keep: Keep::Briefly, ..job }),
        }
        Ok(())
    }

    /// Answers with an entry that was read after `began`, and keeps a local copy.
    fn hit(
        &self,
        fetch: &mut Fetch<V>,
        job: Job<V>,
        mut found: Found<V>,
        began: Instant,
    ) -> Result<(), Failure> {
        if self
            .lookup
            .reads
            .as_ref()
            .is_some_and(|reads| reads.may_have_escaped_clear(&found.entry))
        {
            return self.plan(fetch, job, Next::Load(Keep::Briefly));
        }
        if found.provenance == Provenance::Local {
            self.monitor.local_hit(found.entry.value().is_none());
        } else {
            self.monitor.shared_hit(found.entry.value().is_none());
            if fetch.caller.loads || self.lookup.usage.is_loaded_anywhere() {
                self.limit_endless(job.key(), &mut found);
            }
        }
        self.local.fill(job.key(), job.stamp, &found, ReadContext { began, degraded: false });
        fetch.answers.push(job.answer(Some(found)));
        Ok(())
    }

    /// Another client may store entries with no expiry, so that nothing would bound their staleness.
    /// If any instance could load the key again, such an entry gets the TTL that this one would give its own.
    fn limit_endless(&self, key: &StorageKey, found: &mut Found<V>) {
        if found.entry.ttl_at().is_forever() && found.life().is_none() {
            found.entry = self.expiry.entry(found.entry.clone().into_value(), None);
            let expire = |ttl| (Arc::clone(key), StoreWrite::Expire(ttl));
            self.filler
                .write_once(self.expiry.left(&found.entry).map(expire).into_iter().collect());
        }
    }

    /// Steps 2 and 3, until every key has its answer. It loads the keys that it may, and only then
    /// waits for those that others hold, so two instances cannot wait for each other.
    pub(super) async fn lease_and_load(
        &self,
        mut fetch: Fetch<V>,
        loader: &Loader<'_, V>,
        if_leased: IfLeased,
    ) -> Result<Answers<V>, Failure> {
        let mut waiting = Waiting::new(if_leased, &self.settings, fetch.to_lease.len());
        // It asks for all keys first. While others hold them it polls only a sample, and once one of
        // those has come free it asks for all again.
        let mut asks_all = true;
        loop {
            let unasked =
                if asks_all { 0 } else { fetch.to_lease.len().saturating_sub(POLLED_KEYS) };
            let jobs: PerKey<_> = fetch.to_lease.drain(unasked..).collect();
            let leases = boxed(|| self.lease(&mut fetch, jobs, &mut waiting)).await?;
            if if_leased == IfLeased::LoadInOneCall {
                let unleased = fetch.to_lease.drain(..);
                fetch.to_load.extend(unleased.map(|job| Job { keep: Keep::Nowhere, ..job }));
            }
            let (is_still_leased, loads) = (fetch.to_lease.len() > unasked, fetch.to_load.len());
            asks_all = !asks_all && loads > 0;
            if if_leased == IfLeased::Leave {
                self.monitor.add(Count::Refreshes, loads);
            }
            if loads > 0 {
                self.load(&mut fetch, loader, leases).await?;
            }
            if fetch.to_lease.is_empty() {
                return Ok(fetch.answers);
            }
            if is_still_leased {
                // The result is seen at most a quarter of its load's time late.
                let pause = waiting.began.elapsed() / 4;
                sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
            }
        }
    }

    /// Step 2. Returns the leases that were granted.
    async fn lease(
        &self,
        fetch: &mut Fetch<V>,
        jobs: PerKey<Job<V>>,
        waiting: &mut Waiting,
    ) -> Result<Leases<'_, V>, Failure> {
        // A new token for each round: one that was revoked must never come back.
        let token = self.entropy.token();
        // Until the answer is in, any of the keys may hold the lease.
        let mut leases = Leases { filler: &self.filler, token, keys: keys_of(&jobs) };
        let Some(reads) = self.lookup.reads.as_ref().filter(|_| !jobs.is_empty()) else {
            return Ok(leases);
        };
        let asked: PerKey<_> = jobs.iter().map(|job| (Arc::clone(job.key()), job.seen)).collect();
        let began = Instant::now();
        let claims = reads.lease(&asked, token, self.settings.lease_ttl).await;

        let (mut granted, mut changed) = (PerKey::new(), Vec::new());
        for (job, claim) in jobs.into_iter().zip(claims) {
            if matches!(claim, Ok(Claim::Filled(_)) | Err(_)) {
                self.forecast.iter().for_each(|forecast| forecast.note(false));
            }
            match claim {
                Ok(claim @ (Claim::Granted | Claim::Replaced)) => {
                    if matches!(claim, Claim::Replaced) {
                        self.monitor.replaced_garbage();
                    }
                    granted.push(Arc::clone(job.key()));
                    fetch.to_load.push(Job { lease: Some(token), ..job });
                }
                // Adopting is safe, because that token is older than the load that follows.
                Ok(Claim::Held { token, age }) if waiting.is_over(&job, token, age) => {
                    fetch.to_load.push(Job { lease: Some(token), ..job });
                }
                _ if waiting.if_leased == IfLeased::Leave => {}
                Ok(Claim::Held { token, .. }) => {
                    fetch.to_lease.push(Job { awaited: Some(token), ..job });
                }
                Ok(Claim::Filled(entry)) => {
                    self.hit(fetch, job, Found::plain(entry, Provenance::Shared), began)?;
                }
                Ok(Claim::Changed) if waiting.changes < MOST_CHANGES => changed.push(job),
                // The source is being written: a fence stands, or the record keeps changing.
                Ok(_) => self.plan(fetch, job, Next::Load(Keep::Nowhere))?,
                Err(cause) => self.plan(fetch, job, cause.into())?,
            }
        }
        leases.keys = granted;
        if !changed.is_empty() {
            let answered = fetch.answers.len();
            boxed(|| self.look(fetch, changed.into())).await?;
            waiting.changes += u8::from(fetch.answers.len() == answered);
        }
        Ok(leases)
    }

    /// Step 3. One call of the loader for all keys that are ready.
    async fn load(
        &self,
        fetch: &mut Fetch<V>,
        loader: &Loader<'_, V>,
        leases: Leases<'_, V>,
    ) -> Result<(), Failure> {
        let (jobs, inputs) =
            (std::mem::take(&mut fetch.to_load), Inputs::new(self.preparer.needs(fetch.caller)));
        let wanted = jobs.iter().map(|job| (job.position, Arc::clone(job.key()))).collect();
        let began = Instant::now();
        let call = || loader.call(&self.limits, fetch.caller.id, Some(Arc::clone(&inputs)), wanted);
        let loads = match fetch.request.scope.clone() {
            Some(scope) => boxed(|| scope.run(call())).await,
            None => call().await,
        };
        match loads {
            Ok(loads) => boxed(|| self.finish(fetch, (jobs, loads), &inputs, leases, began)).await,
            Err(failure) => Err(boxed(|| self.fail_together(jobs, &inputs, failure)).await),
        }
    }

    /// Gives each key's result to the fill, or its error to those who wait for it.
    async fn finish(
        &self,
        fetch: &mut Fetch<V>,
        (jobs, loads): (PerKey<Job<V>>, PerKey<KeyLoad<V>>),
        inputs: &Inputs,
        leases: Leases<'_, V>,
        began: Instant,
    ) -> Result<(), Failure> {
        let of_all = self.preparer.conclude(inputs, jobs.len());
        let (mut loaded, mut failed) = (PerKey::with_capacity(jobs.len()), Vec::new());
        let mut unfilled = HashSet::default();
        for (mut job, load) in jobs.into_iter().zip(loads) {
            let key = Arc::clone(job.key());
            let own = inputs.take_for(&key).map(|inputs| self.preparer.conclude(&inputs, 1));
            let made_from = own.as_ref().unwrap_or(&of_all);
            match load {
                KeyLoad::Done(value) => {
                    let entry = self.preparer.prepare(&job, value, made_from, &fetch.request);
                    // The look, the entry's tags and the load's own reads each have a say.
                    job.keep = job.keep.stricter(entry.keep).stricter(entry.found.keep);
                    if job.keep != Keep::Everywhere {
                        job.lease = None;
                    }
                    unfilled.extend(job.lease.is_none().then_some(key));
                    loaded.push((job, entry));
                }
                KeyLoad::Unknown => drop(unfilled.insert(key)),
                KeyLoad::Failed(error) => {
                    unfilled.insert(key);
                    failed.push((job, error, made_from.lineage.is_some()));
                }
            }
        }
        // A key that is going to be filled keeps its lease, so this usually releases nothing.
        leases.release_only(&unfilled);

        let gone = failed.iter().filter(|(_, error, _)| is_not_found(error)).map(|(job, ..)| job);
        self.filler.evict_outdated(gone.collect()).await;
        let fail = |(job, error, is_derived): (Job<V>, _, _)| job.fail_alone(error, is_derived);
        let failures: Vec<_> = failed.into_iter().map(fail).collect();
        // What has been loaded is kept, even if another key has failed.
        fetch.answers.extend(self.filler.fill(loaded, began, fetch.caller).await);
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    /// Ends the flights of one call that failed.
    async fn fail_together(
        &self,
        jobs: PerKey<Job<V>>,
        inputs: &Inputs,
        failure: Failure,
    ) -> Failure {
        if failure.is_not_found() {
            self.filler.evict_outdated(jobs.iter().collect()).await;
        }
        let load = match &failure {
            Failure::ForAll(error) => {
                let is_derived = inputs.conclude(0, self.local.trust.epoch()).lineage.is_some();
                Some(Arc::new(FailedLoad {
                    error: error.clone(),
                    keys: keys_of(&jobs),
                    is_derived,
                }))
            }
            Failure::CallerOnly { .. } => None,
        };
        for job in jobs {
            job.fail(load.clone());
        }
        failure
    }
}

fn keys_of<V>(jobs: &[Job<V>]) -> PerKey<StorageKey> {
    jobs.iter().map(|job| Arc::clone(job.key())).collect()
}
