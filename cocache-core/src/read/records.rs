//! The look at the shared tier, for a cache whose entries have tags or a schema version.

use cocache_api::{Error, Stored};
use tokio::time::Instant;

use super::{
    fetch::{Fetch, keys_of},
    fill::Permit,
    job::Job,
    origin::Failure,
};
use crate::{
    key::Tag,
    local::Declared,
    observe::Count,
    records::{Keep, Recorder, recorded_tags},
    shared::SharedTier,
};

/// What the shared tier had to say of a key.
enum Answer<V> {
    Stored(Stored<V>),
    Failed(Error),
    NotAsked(Permit),
}

struct Candidate<V> {
    job: Job<V>,
    answer: Answer<V>,
    /// The tags that a stored entry has to record.
    required: Vec<Tag>,
    /// The tags that a new load is likely to have.
    expected: Vec<Tag>,
}

impl<V: Send + Sync + 'static> Fetch<'_, '_, V> {
    /// Reads the records, and then the tokens of their tags. Those that match are hits. For the
    /// other keys, the tokens stay in hand for the load.
    pub(super) async fn look_for_records(
        &mut self,
        recorder: &Recorder<V>,
        shared: Option<&SharedTier<V>>,
        jobs: Vec<Job<V>>,
    ) -> Result<(), Failure> {
        let since = Instant::now();
        let answers = self.ask(shared, jobs).await.into_iter();
        let candidates: Vec<_> =
            answers.map(|(job, answer)| self.candidate(recorder, job, answer)).collect();

        let held = &mut self.work.held;
        let expected: Vec<_> = candidates.iter().map(|candidate| &candidate.expected).collect();
        recorder.hold(&expected, held).await;
        let records = candidates.iter().filter_map(|candidate| match &candidate.answer {
            Answer::Stored(Stored::Record(record)) => Some(&*record.metadata),
            _ => None,
        });
        recorder.confirm(&records.collect::<Vec<_>>(), held).await;

        candidates.into_iter().try_for_each(|candidate| self.decide(recorder, candidate, since))
    }

    async fn ask(
        &self,
        shared: Option<&SharedTier<V>>,
        mut jobs: Vec<Job<V>>,
    ) -> Vec<(Job<V>, Answer<V>)> {
        let Some(shared) = shared else {
            return jobs.into_iter().map(|job| (job, Answer::NotAsked(Permit::Local))).collect();
        };
        // The shared tier may still hold what a queued eviction is meant to remove.
        let queued = jobs.extract_if(.., |job| self.fetcher.backlog.queue.covers(&job.key));
        let mut answers: Vec<_> =
            queued.map(|job| (job, Answer::NotAsked(Permit::Degraded))).collect();
        let stored =
            shared.get_records(&keys_of(&jobs), self.fetcher.settings.schema_version).await;
        let stored =
            stored.into_iter().map(|stored| stored.map_or_else(Answer::Failed, Answer::Stored));
        answers.extend(jobs.into_iter().zip(stored));
        answers
    }

    /// An entry names its tags even when it no longer counts, and so does an old local copy.
    fn candidate(&self, recorder: &Recorder<V>, job: Job<V>, answer: Answer<V>) -> Candidate<V> {
        let local = &self.fetcher.local;
        let (entry, mut expected) = match &answer {
            Answer::Stored(Stored::Record(record)) => {
                (Some(&record.entry), recorded_tags(&record.metadata))
            }
            Answer::Stored(Stored::Plain(entry)) => (Some(entry), Vec::new()),
            _ => (None, local.tags_of(local.bare(&job.key))),
        };
        let required =
            recorder.required(&Declared { tags: &job.tags, of_value: self.work.of_value }, entry);
        expected.extend_from_slice(&required);
        expected.sort_unstable();
        expected.dedup();
        Candidate { job, answer, required, expected }
    }

    fn decide(
        &mut self,
        recorder: &Recorder<V>,
        candidate: Candidate<V>,
        since: Instant,
    ) -> Result<(), Failure> {
        let Candidate { mut job, answer, required, expected } = candidate;
        let stored = match answer {
            Answer::Stored(stored) => stored,
            Answer::Failed(error) => return self.bypass(job, error),
            Answer::NotAsked(permit) => {
                self.work.to_load.push((job, permit));
                return Ok(());
            }
        };
        let found = recorder.verify(&stored, &required, &self.work.held);
        let date = self.fetcher.expiry.clock.now();
        if let Some(found) = found.filter(|found| !found.entry.ttl_at().is_expired(date)) {
            self.shared_hit(job, found, since);
            return Ok(());
        }
        job.seen = stored.seen();
        let is_unreadable = matches!(stored, Stored::Unreadable(_));
        self.fetcher.monitor.add(Count::DecodeFailures, usize::from(is_unreadable));
        // There is no point in a lease, or in waiting for one, if the result cannot be stored.
        match recorder.outlook(&expected, &self.work.held) {
            Keep::Briefly(cause) => return self.bypass(job, cause),
            Keep::Everywhere | Keep::Never(_) if self.origin.loads() => {
                self.work.to_claim.push(job);
            }
            _ => self.work.to_load.push((job, Permit::Fenced)),
        }
        Ok(())
    }
}
