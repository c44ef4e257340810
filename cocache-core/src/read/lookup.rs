//! The look at the shared tier: whether a key has an entry that counts, and if not, how to get one.

use std::sync::Arc;

use cocache_api::{CacheValue, Error, Metadata, Seen, Stored, Tick};

use super::{caller::Basis, catch_up::CatchUp};
use crate::{
    backlog::{NoReply, SharedReads},
    derived::{Check, Checked, Evidence},
    fresh::Scope,
    key::{PerKey, StorageKey, Tag, Target},
    local::{Declared, Found, Keep, LocalTier, Provenance, ValueTags},
    observe::{Count, Monitor},
    records::{Freshness, HeldTags, Recorder, recorded_tags},
    shared::{Format, with_size},
    tasks::boxed,
    usage::Usage,
};

/// What is known of a key after the look.
pub(super) struct Finding<V> {
    /// An entry whose tags and dependencies match. One that has a grace may have expired.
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
    /// Whether a plain entry has to come with its digest.
    pub(super) wants_digests: bool,
    /// That of a fresh read. It covers what the entry was made from, and what its load reads, too.
    pub(super) scope: Option<Arc<Scope>>,
    /// The tags whose tokens have been read, all before the loads that are still to come.
    pub(super) held: HeldTags,
}

impl<V> Request<V> {
    /// For one who only looks, and takes what this instance knows.
    pub(super) fn new(of_value: Option<ValueTags<V>>, scope: Option<Arc<Scope>>) -> Self {
        let held = HeldTags::new();
        Self { of_value, must_ask_store: false, loads: false, wants_digests: false, scope, held }
    }

    pub(super) fn fresh_since(&self) -> Option<Tick> {
        self.scope.as_ref().map(|scope| scope.began)
    }

    pub(super) fn declared<'t>(&self, target: &'t Target) -> Declared<'t, V> {
        Declared { tags: &target.tags, of_value: self.of_value }
    }
}

pub(crate) struct Lookup<V> {
    pub(crate) local: Arc<LocalTier<V>>,
    /// `None` without a shared tier.
    pub(crate) reads: Option<SharedReads<V>>,
    pub(crate) recorder: Arc<Recorder<V>>,
    /// Whether the cache has tags, grace, refresh or a schema version.
    pub(crate) was_built_for_records: bool,
    pub(crate) catch_up: CatchUp,
    pub(crate) usage: Arc<Usage>,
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
        let keys: PerKey<_> = targets.iter().map(|it| Arc::clone(&it.as_ref().key)).collect();
        let stored: PerKey<_> = match self.reads.as_ref().filter(|_| !self.local.is_closed()) {
            Some(reads) if request.wants_digests => {
                return boxed(|| self.look_with_digests(reads, &keys, targets, request)).await;
            }
            Some(reads) => reads.entries(&keys).await.into_iter().map(|it| Ok(it?)).collect(),
            None => targets.iter().map(|_| Err(Next::Load(Keep::Everywhere))).collect(),
        };
        if self.has_records() {
            return boxed(|| self.judge_records(targets, stored, request)).await;
        }
        stored.into_iter().map(|stored| self.judge_plain(stored, request)).collect()
    }

    /// The entry that is `stored` under `target`, if a read would serve it.
    pub(super) async fn entry_of(
        &self,
        target: Target,
        stored: Stored<V>,
    ) -> Option<CacheValue<V>> {
        let (targets, request) = ([target], &mut Request::new(None, None));
        let finding =
            self.judge_records(&targets, [Ok((stored, 0))].into(), request).await.pop()?;
        finding
            .found
            .map(|it| it.entry)
            .filter(|it| !it.ttl_at().is_expired(self.recorder.clock.now()))
    }

    /// Once it has, it always has.
    pub(super) fn has_records(&self) -> bool {
        self.was_built_for_records
            || self
                .reads
                .as_ref()
                .is_some_and(|it| matches!(it.shared.format(), Format::Records(_)))
    }

    async fn look_with_digests(
        &self,
        reads: &SharedReads<V>,
        keys: &[StorageKey],
        targets: &[impl AsRef<Target> + Sync],
        request: &mut Request<V>,
    ) -> PerKey<Finding<V>> {
        let replies = reads.digested(keys).await;
        let digests: Vec<_> = replies.iter().map(|reply| reply.as_ref().ok()?.1).collect();
        let stored = replies.into_iter().map(|reply| Ok(with_size(reply?.0))).collect();
        let mut findings = self.judge_records(targets, stored, request).await;
        for (Finding { found, .. }, digest) in findings.iter_mut().zip(digests) {
            if let Some(found) = found {
                found.set_digest(digest);
            }
        }
        findings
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

    /// An entry counts only if it records all tags that the reader requires, with their present tokens, and
    /// if what it was made from is unchanged.
    ///
    /// A new load needs its tags' tokens from before it began. So those are read now too, for the tags
    /// that the key had last, and stay in the request.
    async fn judge_records(
        &self,
        targets: &[impl AsRef<Target> + Sync],
        stored: PerKey<Reply<V>>,
        request: &mut Request<V>,
    ) -> PerKey<Finding<V>> {
        let recorder = &*self.recorder;
        let (required, expected): (Vec<_>, Vec<_>) = (targets.iter().zip(&stored))
            .map(|(target, stored)| self.tags_of(target.as_ref(), stored, request))
            .unzip();
        let freshness =
            if request.must_ask_store { Freshness::FromStore } else { Freshness::Known };
        let records: Vec<_> = stored.iter().filter_map(metadata).collect();
        let Request { must_ask_store, scope, held, .. } = request;
        let hold_tags = async {
            recorder.hold(&expected.iter().collect::<Vec<_>>(), freshness, held).await;
            recorder.confirm(&records, held).await;
        };
        let lineages: Vec<_> = if let Some(check) = Check::of(&records) {
            let check = boxed(|| self.check(check, *must_ask_store, scope.as_deref()));
            let ((), checked) = tokio::join!(biased; hold_tags, check);
            let lineage = |stored| checked.lineage(metadata(stored)?, self.local.trust.epoch());
            stored.iter().map(lineage).collect()
        } else {
            hold_tags.await;
            Vec::new()
        };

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
                let found = recorder.verify(
                    &stored,
                    &required[at],
                    &request.held,
                    lineages.get(at).cloned().flatten(),
                );
                Finding { found: found.map(|found| found.sized(size)), next }
            }
            // With no shared tier, an old local copy takes the place of its record.
            Err(next) if self.reads.is_none() && !request.must_ask_store => {
                let target = targets[at].as_ref();
                Finding {
                    found: self.local.get_aged(
                        request.fresh_since(),
                        &target.key,
                        &request.declared(target),
                    ),
                    next,
                }
            }
            Err(next) => Finding { found: None, next },
        };
        stored.into_iter().enumerate().map(judge).collect()
    }

    /// A fresh read first waits for the events of those caches. If it cannot, nothing matches.
    async fn check<'r>(
        &self,
        check: Check<'r>,
        must_ask_store: bool,
        scope: Option<&Scope>,
    ) -> Checked<'r> {
        self.usage.note_derived();
        let basis = match scope {
            Some(scope) => self.catch_up.run_for(check.upstreams(), scope).await,
            None => Ok(Basis::Copies),
        };
        match basis {
            Ok(Basis::Copies) if !must_ask_store => {
                check.run(Evidence::Copies { fresh_since: scope.map(|scope| scope.began) }).await
            }
            Ok(_) => check.run(Evidence::Store).await,
            Err(_) => Checked::default(),
        }
    }

    /// The tags that the stored entry has to record, and those that a new load is likely to have. An
    /// entry names its tags even when it no longer counts, and so does an old local copy.
    fn tags_of(
        &self,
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
        let required = self.recorder.required(&target.key, &request.declared(target), entry);
        expected.extend_from_slice(&required);
        expected.sort_unstable();
        expected.dedup();
        (required, expected)
    }
}

fn metadata<V>(stored: &Reply<V>) -> Option<&Metadata> {
    if let Ok((Stored::Record(record), _)) = stored { Some(&record.metadata) } else { None }
}

impl From<NoReply> for Next {
    fn from(cause: NoReply) -> Self {
        match cause {
            NoReply::Queued => Self::Load(Keep::Briefly),
            NoReply::Failed(error) => Self::Bypass(error),
        }
    }
}
