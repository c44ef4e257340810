//! The third step of a fetch: the call of the source or the loader.

use std::sync::Arc;

use cocache_api::{CacheValue, ErrorKind, Loaded};
use foldhash::HashSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    fetch::{Fetch, Fetcher, keys_of},
    fill::{Leases, Permit},
    flights::FailedLoad,
    inputs::Inputs,
    job::Job,
    origin::{Failure, KeyLoad, Loads, Origin, Wanted, is_not_found},
    reentry::Enclosing,
};
use crate::{key::StorageKey, local::Declared, records::Prepared};

impl<'a, V: Send + Sync + 'static> Fetch<'a, '_, V> {
    pub(super) async fn load(&mut self, leases: Leases<'a, V>) -> Result<(), Failure> {
        let jobs = std::mem::take(&mut self.work.to_load);
        if jobs.is_empty() {
            return Ok(());
        }
        let since = Instant::now();
        let wanted = jobs.iter().map(|(job, _)| (job.position, Arc::clone(job.key()))).collect();
        let inputs = Arc::<Inputs>::default();
        let loads = self
            .fetcher
            .call_origin(self.origin, self.caller.id, Arc::clone(&inputs), wanted)
            .await;
        self.fetcher.count_loads(jobs.len(), loads.as_ref(), since);
        let results = match loads {
            Some(Ok(results)) => results,
            Some(Err(failure)) => {
                let jobs: Vec<_> = jobs.into_iter().map(|(job, _)| job).collect();
                if failure.is_not_found() {
                    self.fetcher.filler.evict_outdated(jobs.iter().collect()).await;
                }
                return Err(fail_together(jobs, failure));
            }
            None => {
                let miss = |(job, _): (Job<V>, _)| job.answer(None);
                self.work.answers.extend(jobs.into_iter().map(miss));
                return Ok(());
            }
        };

        let (cached, left) = inputs.limits();
        let (mut loaded, mut unfilled, mut failed) = (Vec::new(), HashSet::default(), Vec::new());
        for ((job, permit), result) in jobs.into_iter().zip(results) {
            if let KeyLoad::Done(value) = result {
                let ttl = value.as_ref().and_then(Loaded::ttl);
                let mut entry = self.fetcher.expiry.entry(value.map(Loaded::into_value), ttl);
                if let Some(left) = left {
                    entry = self.fetcher.expiry.within(entry, left);
                }
                let mut entry = self.prepare(&job, entry);
                entry.found.cached = cached;
                let permit = permit.at_most(cached.max(entry.keep.cached()));
                if !matches!(permit, Permit::Lease(_)) {
                    unfilled.insert(Arc::clone(job.key()));
                }
                loaded.push((job, permit, entry));
                continue;
            }
            unfilled.insert(Arc::clone(job.key()));
            if let KeyLoad::Failed(error) = result {
                failed.push((job, error));
            }
        }
        leases.release_only(&unfilled);

        let gone = failed.iter().filter(|(_, error)| is_not_found(error)).map(|(job, _)| job);
        self.fetcher.filler.evict_outdated(gone.collect()).await;
        let failures: Vec<_> =
            failed.into_iter().map(|(job, error)| job.fail_alone(error)).collect();
        // What has been loaded is kept, even if another key has failed.
        self.work.answers.extend(self.fetcher.filler.fill(loaded, since, self.caller).await);
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    fn prepare(&self, job: &Job<V>, entry: CacheValue<V>) -> Prepared<V> {
        let declared = Declared { tags: &job.target.tags, of_value: self.work.of_value };
        match &self.fetcher.recorder {
            Some(recorder) => recorder.prepare(entry, &declared, &self.work.held),
            None => entry.into(),
        }
    }
}

impl<V: Send + Sync + 'static> Fetcher<V> {
    /// `None` if there is nothing to load from.
    pub(super) async fn call_origin(
        &self,
        origin: &Origin<'_, V>,
        caller: u64,
        inputs: Arc<Inputs>,
        wanted: Wanted,
    ) -> Option<Loads<V>> {
        let sole_key = if let [(_, key)] = &wanted[..] { Some(Arc::clone(key)) } else { None };
        let cache = &**self.monitor.name();
        let span = tracing::debug_span!("cocache.load", cache, keys = wanted.len());
        let load = async {
            match origin {
                Origin::Nowhere => None,
                Origin::Caller(load) | Origin::CallerOnce(load) => {
                    let loads = self.limits.in_turn(async { load(wanted).await }).await;
                    Some(loads.unwrap_or_else(|error| Err(Failure::Shared(error))))
                }
                Origin::Source(load) => Some(load(wanted).await),
            }
        };
        Enclosing::enter(self.address(), caller, sole_key, inputs, load).instrument(span).await
    }

    pub(super) fn count_loads(&self, keys: usize, loads: Option<&Loads<V>>, since: Instant) {
        let Some(loads) = loads else { return };
        let failed = loads.as_ref().map_or(keys, |loads| {
            loads.iter().filter(|load| matches!(load, KeyLoad::Failed(_))).count()
        });
        self.monitor.loaded(keys, failed, since.elapsed());
    }

    pub(super) fn check_reentry(
        &self,
        enclosing: &Enclosing,
        key: &StorageKey,
    ) -> Result<(), Failure> {
        if enclosing.is_loading(self.address(), key) {
            let error = self.monitor.error(ErrorKind::Reentrant, "a load asked for its own key");
            return Err(Failure::Shared(error));
        }
        Ok(())
    }
}

/// Ends the flights of one call that failed.
fn fail_together<V>(jobs: Vec<Job<V>>, failure: Failure) -> Failure {
    let load = match &failure {
        Failure::Shared(error) => {
            Some(Arc::new(FailedLoad { error: error.clone(), keys: keys_of(&jobs) }))
        }
        Failure::Kept { .. } => None,
    };
    for job in jobs {
        job.fail(load.clone());
    }
    failure
}
