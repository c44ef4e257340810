//! What one instance hears of evictions, for the copies in other caches that depend on it.

use std::{fmt, sync::Arc, time::Instant};

use cocache_api::{
    __validity::{Flag, Upstream},
    BoxFuture, CaughtUp, Error, Tick,
};

use crate::{
    bus::Inbox,
    local::{Flags, Trust},
};

/// It holds none of the cache's copies, since those may hold it.
pub(crate) struct Feed {
    pub(crate) flags: Arc<Flags>,
    pub(crate) trust: Arc<Trust>,
    /// `None` without a bus.
    pub(crate) inbox: Option<Arc<Inbox>>,
    pub(crate) has_tenants: bool,
}

impl Upstream for Feed {
    /// Trust is read first, or an event and the heartbeat after it could both pass in between.
    fn status(&self) -> (u64, u64) {
        (self.trust.until(), self.flags.latest())
    }

    fn epoch(&self) -> Instant {
        self.trust.epoch().into_std()
    }

    fn is_trusted(&self) -> bool {
        self.trust.holds()
    }

    fn flag(&self, key: &str) -> Arc<Flag> {
        self.flags.watch(key).0
    }

    fn marked<'a>(&'a self, flag: &'a Flag) -> BoxFuture<'a, ()> {
        Box::pin(self.flags.marked(flag))
    }

    fn has_caught_up(&self, since: Tick) -> bool {
        self.inbox.as_ref().is_none_or(|inbox| inbox.has_caught_up(since))
    }

    fn catch_up(&self, since: Tick) -> BoxFuture<'_, Result<CaughtUp, Error>> {
        Box::pin(async move {
            let Some(inbox) = &self.inbox else { return Ok(CaughtUp::Already) };
            inbox.catch_up(since).await
        })
    }

    fn has_tenants(&self) -> bool {
        self.has_tenants
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}
