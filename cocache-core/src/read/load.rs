//! The third step of a fetch: the call of the source or the loader.

use std::sync::Arc;

use cocache_api::{CacheValue, Loaded};
use foldhash::HashSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    fetch::{Fetch, keys_of},
    fill::{Leases, Permit},
    flights::FailedLoad,
    job::Job,
    origin::{Failure, KeyLoad, Loads, Origin},
    reentry::Enclosing,
};
use crate::{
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

    async fn call_origin(&self, jobs: &[(Job<V>, Permit)]) -> Option<Loads<V>> {
        let fetcher = self.fetcher;
        let wanted = jobs.iter().map(|(job, _)| (job.position, Arc::clone(job.key()))).collect();
        let load = async {
            match self.origin {
                Origin::Nowhere => None,
                Origin::Caller(load) => Some(
                    fetcher
                        .limits
                        .in_turn(async { load(wanted).await })
                        .await
                        .unwrap_or_else(|error| Err(Failure::Shared(error))),
                ),
                Origin::Source(load) => Some(load(wanted).await),
            }
        };
        let sole_key = if let [(job, _)] = jobs { Some(Arc::clone(job.key())) } else { None };
        let span = tracing::debug_span!(
            "cocache.load",
            cache = &**fetcher.monitor.name(),
            keys = jobs.len()
        );
        Enclosing::enter(fetcher.address(), self.caller, sole_key, load).instrument(span).await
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
