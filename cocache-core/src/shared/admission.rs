//! Keeps readers off a server until it is known not to have gone back in time.
//!
//! `write::RestoreGuard` does the checking.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use cocache_api::{Error, Partition};
use tokio::time::timeout;

use crate::observable::Observable;

/// What the last check found.
pub(crate) enum Verdict {
    /// Every partition can be read, except these, whose servers did not answer.
    Readable(BTreeMap<Partition, Error>),
    /// No partition can be read.
    Unreadable(Error),
}

#[derive(Default)]
struct State {
    /// Counts the changes of server. A verdict holds only for the round in which its check began.
    round: u64,
    /// `None` while a check is due.
    verdict: Option<Verdict>,
}

pub(crate) struct Admission {
    /// Whether the store has markers to check. If not, readers are always let in.
    enforced: bool,
    /// Lets readers skip the lock while all is well.
    open: AtomicBool,
    state: Observable<State>,
}

impl Admission {
    pub(super) fn new(enforced: bool) -> Self {
        Self { enforced, open: AtomicBool::new(!enforced), state: Observable::default() }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.open.load(SeqCst)
    }

    /// Makes readers wait for a new check.
    pub(crate) fn server_changed(&self) {
        self.state.modify(|state| {
            *state = State { round: state.round + 1, verdict: None };
            self.open.store(!self.enforced, SeqCst);
        });
    }

    pub(crate) fn is_decided(&self) -> bool {
        self.state.read(|state| state.verdict.is_some())
    }

    pub(crate) fn round(&self) -> u64 {
        self.state.read(|state| state.round)
    }

    /// Returns once the server has changed since `round`.
    pub(crate) async fn next_round(&self, round: u64) {
        self.state.wait_for(|state| state.round != round).await;
    }

    pub(crate) fn decide(&self, round: u64, verdict: Verdict) {
        self.state.modify(|state| {
            if state.round == round {
                let open = matches!(&verdict, Verdict::Readable(except) if except.is_empty());
                self.open.store(open || !self.enforced, SeqCst);
                state.verdict = Some(verdict);
            }
        });
    }

    /// Waits up to `patience` for a check that is due, and fails unless `partition` can be read.
    pub(crate) async fn admit(
        &self,
        partition: Partition,
        patience: Duration,
    ) -> Result<(), Error> {
        let _ = timeout(patience, self.state.wait_for(|state| state.verdict.is_some())).await;
        self.state.read(|state| match &state.verdict {
            Some(Verdict::Readable(except)) => except.get(&partition).cloned().map_or(Ok(()), Err),
            Some(Verdict::Unreadable(cause)) => Err(cause.clone()),
            None => Err(Error::unavailable("the store's server has changed, and is being checked")),
        })
    }
}
