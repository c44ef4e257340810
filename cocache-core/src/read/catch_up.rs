//! The first step of a fresh read: it waits for the events that were published before its scope began.
//!
//! A writer announces its fence before it commits. So once those events have been applied, a copy that is
//! still here has not been changed by any commit from before the scope.

use std::{sync::Arc, time::Duration};

use cocache_api::{__validity::Upstream, CaughtUp, Error, ErrorKind};
use futures_util::{
    FutureExt,
    future::{OptionFuture, join, join_all},
};
use tokio::time::timeout;

use super::caller::Basis;
use crate::{
    bus::Inbox,
    fresh::Scope,
    observe::{Count, Monitor},
    tasks::boxed,
};

pub(crate) struct CatchUp {
    /// Those whose events can end a copy: the cache's own if it has a bus, and that of its tags.
    pub(crate) inboxes: [Option<Arc<Inbox>>; 2],
    pub(crate) limit: Duration,
    pub(crate) monitor: Arc<Monitor>,
}

impl CatchUp {
    /// Returns what a read in `scope` may rest on, or why the bus cannot tell.
    pub(super) async fn run<'a>(&'a self, scope: &Scope) -> Result<Basis, Error> {
        if self.inboxes.iter().flatten().all(|inbox| inbox.has_caught_up(scope.began)) {
            return Ok(Basis::Copies);
        }
        let catch_up = |inbox: &'a Option<Arc<Inbox>>| {
            OptionFuture::from(inbox.as_ref().map(|inbox| inbox.catch_up(scope.began)))
        };
        let [own, of_tags] = &self.inboxes;
        let answers = || {
            join(catch_up(own), catch_up(of_tags)).map(|(own, tags)| own.into_iter().chain(tags))
        };
        boxed(|| self.wait(scope, answers())).await.map_err(|error| self.monitor.bus_failed(error))
    }

    /// The same for the caches that an entry was made from. A failure is theirs to count.
    pub(super) async fn run_for(
        &self,
        mut upstreams: Vec<Arc<dyn Upstream>>,
        scope: &Scope,
    ) -> Result<Basis, Error> {
        upstreams.retain(|upstream| !upstream.has_caught_up(scope.began));
        upstreams.sort_by_key(|upstream| upstream.epoch());
        upstreams.dedup_by(|a, b| Arc::ptr_eq(a, b));
        if upstreams.is_empty() {
            return Ok(Basis::Copies);
        }
        let answers: Vec<_> =
            upstreams.iter().map(|upstream| upstream.catch_up(scope.began)).collect();
        self.wait(scope, join_all(answers)).await
    }

    async fn wait(
        &self,
        scope: &Scope,
        answers: impl Future<Output: IntoIterator<Item = Result<CaughtUp, Error>>>,
    ) -> Result<Basis, Error> {
        let limit = if scope.has_timed_out() { Duration::ZERO } else { self.limit };
        let Ok(answers) = timeout(limit, answers).await else {
            scope.note_timeout();
            let cause = format!("the bus took longer than `store_timeout` ({:?})", self.limit);
            return Err(Error::new(ErrorKind::Timeout, cause));
        };
        let (mut basis, mut most) = (Basis::Copies, CaughtUp::Already);
        for answer in answers {
            match answer {
                Ok(how) => most = most.max(how),
                Err(error) if error.kind() == ErrorKind::Unsupported => basis = Basis::Store,
                Err(error) => return Err(error),
            }
        }
        self.monitor.add(Count::FreshWaits, usize::from(most != CaughtUp::Already));
        self.monitor.add(Count::FreshPings, usize::from(most == CaughtUp::Pinged));
        Ok(basis)
    }
}
