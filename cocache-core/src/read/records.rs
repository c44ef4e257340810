//! The look at the tiers, for a cache that has records.

use cocache_api::{Error, Seen, Stored};

use super::{fetch::Fetcher, fill::Permit};
use crate::{
    key::{Tag, Target},
    local::{Declared, Found, ValueTags},
    observe::Count,
    records::{Freshness, HeldTags, Keep, Recorder, recorded_tags},
};

/// What is known of a key after the look.
pub(super) struct Finding<V> {
    /// An entry whose tags match. It may have expired.
    pub(super) found: Option<Found<V>>,
    /// How to go about a new one.
    pub(super) next: Next,
}

pub(super) enum Next {
    /// Ask for a lease over what was seen.
    Claim(Seen),
    Load(Permit),
    /// The store has failed.
    Bypass(Error),
}

struct Candidate<V> {
    stored: Result<Stored<V>, Next>,
    /// The tags that a stored entry has to record.
    required: Vec<Tag>,
    /// The tags that a new load is likely to have.
    expected: Vec<Tag>,
}

pub(super) struct RecordLook<'a, V> {
    pub(super) fetcher: &'a Fetcher<V>,
    pub(super) recorder: &'a Recorder<V>,
    pub(super) of_value: Option<ValueTags<V>>,
    /// Whether to ignore what this instance knows, since an event may be on its way.
    pub(super) is_fresh: bool,
}

impl<V: Send + Sync + 'static> RecordLook<'_, V> {
    /// Reads the records, and then the tokens of their tags, which stay in `held` for a load.
    pub(super) async fn examine(
        &self,
        targets: &[&Target],
        held: &mut HeldTags,
    ) -> Vec<Finding<V>> {
        let stored = targets.iter().zip(self.ask(targets).await);
        let candidates: Vec<_> =
            stored.map(|(target, stored)| self.candidate(target, stored)).collect();

        let expected: Vec<_> = candidates.iter().map(|candidate| &candidate.expected).collect();
        let freshness = if self.is_fresh { Freshness::FromStore } else { Freshness::Known };
        self.recorder.hold(&expected, freshness, held).await;
        let records = candidates.iter().filter_map(|candidate| match &candidate.stored {
            Ok(Stored::Record(record)) => Some(&*record.metadata),
            _ => None,
        });
        self.recorder.confirm(&records.collect::<Vec<_>>(), held).await;

        targets
            .iter()
            .zip(candidates)
            .map(|(target, candidate)| self.judge(target, candidate, held))
            .collect()
    }

    async fn ask(&self, targets: &[&Target]) -> Vec<Result<Stored<V>, Next>> {
        let Fetcher { local, shared, backlog, settings, .. } = self.fetcher;
        let Some(shared) = shared.as_ref().filter(|_| !local.is_closed()) else {
            return targets.iter().map(|_| Err(Next::Load(Permit::Local))).collect();
        };
        // The shared tier may still hold what a queued eviction is meant to remove.
        let readable: Vec<_> = targets
            .iter()
            .map(|target| (!backlog.queue.covers(&target.key)).then(|| target.key.clone()))
            .collect();
        let keys: Vec<_> = readable.iter().flatten().cloned().collect();
        let mut stored = shared.get_records(&keys, settings.schema_version).await.into_iter();
        let answer = |key: Option<_>| match key.and_then(|_| stored.next()) {
            Some(stored) => stored.map_err(Next::Bypass),
            None => Err(Next::Load(Permit::Degraded)),
        };
        readable.into_iter().map(answer).collect()
    }

    /// An entry names its tags even when it no longer counts, and so does an old local copy.
    fn candidate(&self, target: &Target, stored: Result<Stored<V>, Next>) -> Candidate<V> {
        let local = &self.fetcher.local;
        let (entry, mut expected) = match &stored {
            Ok(Stored::Record(record)) => (Some(&record.entry), recorded_tags(&record.metadata)),
            Ok(Stored::Plain(entry)) => (Some(entry), Vec::new()),
            _ => (None, local.tags_of(local.bare(&target.key))),
        };
        let required = self.recorder.required(&self.declared(target), entry);
        expected.extend_from_slice(&required);
        expected.sort_unstable();
        expected.dedup();
        Candidate { stored, required, expected }
    }

    fn judge(&self, target: &Target, candidate: Candidate<V>, held: &HeldTags) -> Finding<V> {
        let Fetcher { local, shared, monitor, .. } = self.fetcher;
        let stored = match candidate.stored {
            Ok(stored) => stored,
            // With no shared tier, an old local copy takes the place of its record.
            Err(next) => {
                let aged = || local.get_aged(local.bare(&target.key), &self.declared(target));
                return Finding {
                    found: (shared.is_none() && !self.is_fresh).then(aged).flatten(),
                    next,
                };
            }
        };
        monitor.add(Count::DecodeFailures, usize::from(matches!(stored, Stored::Unreadable(_))));
        // There is no point in a lease, or in waiting for one, if the result cannot be stored.
        let next = match self.recorder.outlook(&candidate.expected, held) {
            Keep::Everywhere | Keep::Never(_) => Next::Claim(stored.seen()),
            Keep::Briefly(cause) => Next::Bypass(cause),
            Keep::Nowhere => Next::Load(Permit::Fenced),
        };
        Finding { found: self.recorder.verify(&stored, &candidate.required, held), next }
    }

    fn declared<'t>(&self, target: &'t Target) -> Declared<'t, V> {
        Declared { tags: &target.tags, of_value: self.of_value }
    }
}
