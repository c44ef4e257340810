//! The look at the shared tier: whether a key has an entry that counts, and if not, how to get one.

use std::sync::Arc;

use cocache_api::{Error, Seen, Stored};

use crate::{
    backlog::{NoReply, SharedReads},
    key::{PerKey, Tag, Target},
    local::{Declared, Found, Keep, LocalTier, Provenance, ValueTags},
    observe::{Count, Monitor},
    records::{Freshness, HeldTags, Recorder, recorded_tags},
    tasks::boxed,
};

/// What is known of a key after the look.
pub(super) struct Finding<V> {
    /// An entry whose tags match. One that has a grace may have expired.
    pub(super) found: Option<Found<V>>,
    /// How to get a new one.
    pub(super) next: Next,
}

pub(super) enum Next {
    /// Ask for a lease in the place of what was seen.
    Lease(Seen),
    /// Load without a lease.
    Load(Keep),
    /// The store has failed.
    Bypass(Error),
}

/// Who looks.
pub(super) struct Request<V> {
    pub(super) of_value: Option<ValueTags<V>>,
    /// Whether to ignore what this instance knows, since an event may be on its way.
    pub(super) must_ask_store: bool,
    /// Whether it is going to ask for the leases that the look suggests.
    pub(super) loads: bool,
    /// The tags whose tokens have been read, all before the loads that are still to come.
    pub(super) held: HeldTags,
}

impl<V> Request<V> {
    pub(super) fn declared<'t>(&self, target: &'t Target) -> Declared<'t, V> {
        Declared { tags: &target.tags, of_value: self.of_value }
    }
}

pub(crate) struct Lookup<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    /// `None` without a shared tier.
    pub(crate) reads: Option<SharedReads<V>>,
    /// `None` in a cache without tags, grace, refresh or a schema version.
    pub(crate) recorder: Option<Arc<Recorder<V>>>,
    pub(crate) monitor: Arc<Monitor>,
}

/// What the shared tier holds under a key and its size, or how to go on without knowing.
type Reply<V> = Result<(Stored<V>, usize), Next>;

impl<V: Send + Sync + 'static> Lookup<V> {
    /// One finding for each target, in the same order.
    pub(super) async fn look(
        &self,
        targets: &[impl AsRef<Target> + Sync],
        request: &mut Request<V>,
    ) -> PerKey<Finding<V>> {
        let stored = self.read(targets).await;
        if let Some(recorder) = &self.recorder {
            return boxed(|| self.check_tags(recorder, targets, stored, request)).await;
        }
        stored.into_iter().map(|stored| self.judge_plain(stored, request)).collect()
    }

    async fn read(&self, targets: &[impl AsRef<Target> + Sync]) -> PerKey<Reply<V>> {
        let Some(reads) = self.reads.as_ref().filter(|_| !self.local.is_closed()) else {
            return targets.iter().map(|_| Err(Next::Load(Keep::Everywhere))).collect();
        };
        let keys: PerKey<_> = targets.iter().map(|it| Arc::clone(&it.as_ref().key)).collect();
        reads.entries(&keys).await.into_iter().map(|reply| reply.map_err(Next::from)).collect()
    }

    fn judge_plain(&self, stored: Reply<V>, request: &Request<V>) -> Finding<V> {
        let has_leases = self.reads.as_ref().is_some_and(|it| it.shared.capabilities().leases());
        let next =
            if has_leases { Next::Lease(Seen::Nothing) } else { Next::Load(Keep::Everywhere) };
        match stored {
            Ok((Stored::Plain(entry), size)) => {
                Finding { found: Some(Found::plain(entry, Provenance::Shared).sized(size)), next }
            }
            // Garbage is otherwise counted when the lease replaces it.
            Ok((Stored::Unreadable(_), _)) if !(has_leases && request.loads) => {
                self.monitor.add(Count::DecodeFailures, 1);
                Finding { found: None, next }
            }
            Ok(_) => Finding { found: None, next },
            Err(next) => Finding { found: None, next },
        }
    }

    /// An entry counts only if it records all tags that the reader requires, with their present tokens.
    ///
    /// A new load needs its tags' tokens from before it began. So those are read now too, for the tags
    /// that the key had last, and stay in the request.
    async fn check_tags(
        &self,
        recorder: &Recorder<V>,
        targets: &[impl AsRef<Target> + Sync],
        stored: PerKey<Reply<V>>,
        request: &mut Request<V>,
    ) -> PerKey<Finding<V>> {
        let (required, expected): (Vec<_>, Vec<_>) = (targets.iter().zip(&stored))
            .map(|(target, stored)| self.tags_of(recorder, target.as_ref(), stored, request))
            .unzip();
        let freshness =
            if request.must_ask_store { Freshness::FromStore } else { Freshness::Known };
        recorder.hold(&expected.iter().collect::<Vec<_>>(), freshness, &mut request.held).await;
        let records = stored.iter().filter_map(|stored| match stored {
            Ok((Stored::Record(record), _)) => Some(&*record.metadata),
            _ => None,
        });
        recorder.confirm(&records.collect::<Vec<_>>(), &mut request.held).await;

        let judge = |(at, stored): (usize, Reply<V>)| match stored {
            Ok((stored, size)) => {
                let is_garbage = matches!(stored, Stored::Unreadable(_));
                self.monitor.add(Count::DecodeFailures, is_garbage.into());
                // There is no point in a lease, or in waiting for one, if the result cannot be stored.
                let next = match recorder.outlook(&expected[at], &request.held) {
                    Ok(Keep::Everywhere) => Next::Lease(stored.seen()),
                    Ok(keep) => Next::Load(keep),
                    Err(cause) => Next::Bypass(cause),
                };
                let found = recorder.verify(&stored, &required[at], &request.held);
                Finding { found: found.map(|found| found.sized(size)), next }
            }
            // With no shared tier, an old local copy takes the place of its record.
            Err(next) if self.reads.is_none() && !request.must_ask_store => {
                let target = targets[at].as_ref();
                Finding { found: self.local.get_aged(&target.key, &request.declared(target)), next }
            }
            Err(next) => Finding { found: None, next },
        };
        stored.into_iter().enumerate().map(judge).collect()
    }

    /// The tags that the stored entry has to record, and those that a new load is likely to have. An
    /// entry names its tags even when it no longer counts, and so does an old local copy.
    fn tags_of(
        &self,
        recorder: &Recorder<V>,
        target: &Target,
        stored: &Reply<V>,
        request: &Request<V>,
    ) -> (Vec<Tag>, Vec<Tag>) {
        let (entry, mut expected) = match stored {
            Ok((Stored::Record(record), _)) => {
                (Some(&record.entry), recorded_tags(&record.metadata))
            }
            Ok((Stored::Plain(entry), _)) => (Some(entry), Vec::new()),
            _ => (None, self.local.tags_of(self.local.bare(&target.key))),
        };
        let required = recorder.required(&target.key, &request.declared(target), entry);
        expected.extend_from_slice(&required);
        expected.sort_unstable();
        expected.dedup();
        (required, expected)
    }
}

impl From<NoReply> for Next {
    fn from(cause: NoReply) -> Self {
        match cause {
            NoReply::Queued => Self::Load(Keep::Briefly),
            NoReply::Failed(error) => Self::Bypass(error),
        }
    }
}
