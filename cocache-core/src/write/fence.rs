//! A fenced write: one change before the source is touched, and one after.

use std::sync::Arc;

use cocache_api::{Error, WriteOutcome};

use super::{Writer, open::OpenWrite};
use crate::{
    key::StorageKey,
    records::Prepared,
    transaction::{Changes, Commit, Member, Participant},
};

/// One call's write in one cache. Dropping it leaves its commit in doubt.
pub(crate) struct Fence<V: Send + Sync + 'static> {
    owner: Owner<V>,
    /// What this call has added as [`unnamed`](Changes::unnamed).
    unnamed: Vec<StorageKey>,
    /// Why the source must not be touched, if fences are required.
    pub(super) failure: Option<Error>,
}

/// Who ends the write.
enum Owner<V: Send + Sync + 'static> {
    Caller(OpenWrite<V>),
    Scope(Member, Arc<dyn Participant>),
}

/// How a write has ended.
pub(crate) struct Ending<V> {
    pub(crate) commit: Commit,
    /// The keys that its result has named. `None` if there is no result to say which they are.
    pub(crate) named: Option<Vec<StorageKey>>,
    /// An entry to cache under this key, if nothing else has touched that.
    pub(crate) saved: Option<(StorageKey, Prepared<V>)>,
}

impl<V> From<Commit> for Ending<V> {
    fn from(commit: Commit) -> Self {
        Self { commit, named: None, saved: None }
    }
}

impl<V: Send + Sync + 'static> Fence<V> {
    pub(crate) async fn begin(writer: &Arc<Writer<V>>, changes: Changes) -> Self {
        writer.usage.note_write_of_source();
        let owner = match Member::of_current_scope() {
            Some(member) => {
                let participant = writer.within(&member);
                Owner::Scope(member, participant)
            }
            None => Owner::Caller(OpenWrite::new(writer)),
        };
        let unnamed = changes.unnamed.clone();
        let raised = match &owner {
            Owner::Caller(write) => write.extend(changes).await,
            Owner::Scope(_, participant) => participant.add(changes).await,
        };
        let unnamed = if raised.is_ok() { unnamed } else { Vec::new() };
        Self { owner, unnamed, failure: raised.err() }
    }

    /// Ends a write that has not touched the source.
    pub(super) async fn abandon(self) {
        if let Owner::Caller(write) = &self.owner {
            write.forget_clears();
        }
        self.end(Ending { named: Some(Vec::new()), ..Commit::Settled.into() }).await;
    }

    pub(crate) async fn end(self, Ending { commit, named, saved }: Ending<V>) -> WriteOutcome {
        let forgotten = if named.is_some() { &self.unnamed[..] } else { &[] };
        let named = named.unwrap_or_default();
        match self.owner {
            Owner::Caller(write) => {
                write.forget_unnamed(forgotten);
                write.finish(commit, named, saved).await
            }
            Owner::Scope(member, participant) => {
                participant.forget_unnamed(forgotten);
                if !named.is_empty() {
                    // The statement has run, so it is too late to refuse it. Its intent stands for these.
                    let _ = participant.add(Changes::of_keys(named)).await;
                }
                drop(participant);
                member.leave(commit).await
            }
        }
    }
}

impl<V: Send + Sync + 'static> Writer<V> {
    /// This cache's part in the scope of `member`.
    fn within(self: &Arc<Self>, member: &Member) -> Arc<dyn Participant> {
        member.participant(Arc::as_ptr(self).addr(), || Arc::new(OpenWrite::new(self)))
    }

    /// Hands `changes` to the scope of `member`, which makes them at its end.
    pub(super) async fn add_to_scope(
        self: &Arc<Self>,
        member: Member,
        changes: Changes,
    ) -> Result<WriteOutcome, Error> {
        let added = self.within(&member).add(changes).await;
        let left = member.leave(Commit::Settled).await;
        Ok(added?.and(left))
    }
}
