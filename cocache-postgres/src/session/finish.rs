//! What is left to do for a commit once it has been read.

use std::time::Duration;

use cocache_core::Error;
use tokio::{
    sync::SemaphorePermit,
    time::{sleep, timeout},
};

use super::{ledger::Ticket, state::State};
use crate::rules::{Changes, MOST_BYTES_HELD, MOST_BYTES_OF_ONE};

/// How long a commit that is not visible may keep memory which others need.
const HOLDING_TIME: Duration = Duration::from_secs(1);
/// No server has so many connections that commits of this size could take all the room.
const SMALL_COMMIT: usize = MOST_BYTES_HELD / 1024;

/// The evictions of one commit, or of several that are made together.
pub(super) struct Work<'s> {
    state: &'s State<'s>,
    changes: Changes,
    tickets: Vec<Ticket>,
    room: SemaphorePermit<'s>,
}

impl<'s> Work<'s> {
    /// Waits until there is room for the commit.
    pub(super) async fn admit(
        state: &'s State<'s>,
        changes: Changes,
        ticket: Ticket,
    ) -> Result<Self, Error> {
        let bytes = u32::try_from(changes.bytes()).map_err(Error::unavailable)?;
        let room = state.room.acquire_many(bytes).await.map_err(Error::unavailable)?;
        Ok(Self { state, changes, tickets: vec![ticket], room })
    }

    /// Whether it is so quick that others lose nothing by waiting for it.
    pub(super) fn is_small(&self) -> bool {
        self.changes.bytes() <= SMALL_COMMIT && !self.changes.has_clear()
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.changes.merge(other.changes);
        self.tickets.extend(other.tickets);
        self.room.merge(other.room);
        self.shrink();
    }

    pub(super) async fn until_visible(mut self, xid: u32) -> Self {
        while timeout(HOLDING_TIME, self.state.visibility.until_visible(xid)).await.is_err() {
            if self.changes.bytes() > SMALL_COMMIT
                && self.state.room.available_permits() < MOST_BYTES_OF_ONE
            {
                self.changes.clear_largest("too many large commits are waiting to become visible");
                self.shrink();
            }
        }
        self
    }

    pub(super) async fn apply(self) -> Self {
        let context = self.state.context;
        context.targets.apply(&self.changes, &context.monitor).await;
        self
    }

    /// The primary's snapshot says nothing of a replica, from which the old row may have been cached.
    pub(super) async fn repeat_for_replicas(self) {
        sleep(self.state.context.replica_lag).await;
        self.apply().await.close();
    }

    pub(super) fn close(self) {
        let (count, mut ledger) = (self.tickets.len() as u64, self.state.ledger.lock());
        self.tickets.into_iter().for_each(|ticket| ledger.close(ticket));
        self.state.context.monitor.update(|status| status.commits += count);
    }

    /// Gives back the room that it no longer needs.
    fn shrink(&mut self) {
        drop(self.room.split(self.room.num_permits().saturating_sub(self.changes.bytes())));
    }
}
