//! The third step of a fetch: the call of the source or the loader.

use std::sync::Arc;

use cocache_api::{CacheValue, ErrorKind, Loaded};
use foldhash::HashSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    fetch::{Fetch, Fetcher, keys_of},
    fill::Leases,
    flights::FailedLoad,
    job::Job,
    origin::{Failure, KeyLoad, Loads, Origin, Wanted},
    reentry::Enclosing,
};
use crate::{
    key::StorageKey,
    local::Declared,
    records::{Keep, Prepared},
};

impl<'a, V: Send + Sync + 'static> Fetch<'a, '_, V> {
    pub(super) async fn load(&mut self, leases: Leases<'a, V>) -> Result<(), Failure> {
        let jobs = std::mem::take(&mut self.work.to_load);
        if jobs.is_empty() {
            return Ok(());
        }
        let since = Instant::now();
        let wanted = jobs.iter().map(|(job, _)| (job.position, Arc::clone(job.key()))).collect();
        let loads = self.fetcher.call_origin(self.origin, self.caller, wanted).await;
        self.fetcher.count_loads(jobs.len(), loads.as_ref(), since);
        let results = match loads {
            Some(Ok(results)) => results,
            Some(Err(failure)) => {
                return Err(fail_together(jobs.into_iter().map(|(job, _)| job).collect(), failure));
            }
            None => {
                self.work.answers.extend(jobs.into_iter().map(|(job, _)| job.answer(None)));
                return Ok(());
            }
        };

        let (mut loaded, mut unfilled, mut failure) = (Vec::new(), HashSet::default(), None);
        for ((job, permit), result) in jobs.into_iter().zip(results) {
            if let KeyLoad::Done(value) = result {
                let ttl = value.as_ref().and_then(Loaded::ttl);
                let entry = self.fetcher.expiry.entry(value.map(Loaded::into_value), ttl);
                let entry = self.prepare(&job, entry);
                let permit = permit.limited_by(&entry.keep);
                if !matches!(entry.keep, Keep::Everywhere) {
                    unfilled.insert(Arc::clone(job.key()));
                }
                loaded.push((job, permit, entry));
                continue;
            }
            unfilled.insert(Arc::clone(job.key()));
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
        Enclosing::enter(self.address(), caller, sole_key, load).instrument(span).await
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
        Failure::Kept => None,
    };
    for job in jobs {
        job.fail(load.clone());
    }
    failure
}
