//! What is left to do for a commit once it has been read.

use std::time::Duration;

use cocache_core::Error;
use futures_util::future::join_all;
use tokio::{
    sync::SemaphorePermit,
    time::{sleep, timeout},
};

use super::{
    State,
    changes::{Changes, MOST_BYTES_HELD, MOST_BYTES_OF_ONE},
    ledger::Ticket,
    visibility::Visibility,
};

/// How long a commit that is not visible may keep memory which others need.
const HOLDING_TIME: Duration = Duration::from_secs(1);
/// No server has so many connections that commits of this size could take all the room.
const SMALL_COMMIT: usize = MOST_BYTES_HELD / 1024;

pub(super) struct Commit<'s> {
    xid: u32,
    changes: Changes,
    ticket: Ticket,
    room: SemaphorePermit<'s>,
}

impl State<'_> {
    /// Waits until there is room for the commit.
    pub(super) async fn admit(
        &self,
        xid: u32,
        changes: Changes,
        ticket: Ticket,
    ) -> Result<Commit<'_>, Error> {
        let bytes = u32::try_from(changes.bytes()).map_err(Error::unavailable)?;
        let room = self.room.acquire_many(bytes).await.map_err(Error::unavailable)?;
        Ok(Commit { xid, changes, ticket, room })
    }

    pub(super) async fn finish(&self, Commit { xid, mut changes, ticket, mut room }: Commit<'_>) {
        while timeout(HOLDING_TIME, self.visibility.until_visible(xid)).await.is_err() {
            if changes.bytes() > SMALL_COMMIT && self.room.available_permits() < MOST_BYTES_OF_ONE {
                changes.clear_largest("too many large commits are waiting to become visible");
                drop(room.split(room.num_permits() - changes.bytes()));
            }
        }
        self.apply(&changes).await;
        self.repeat_for_replicas(&changes).await;
        self.ledger.lock().close(ticket);
        self.context.monitor.update(|status| status.commits += 1);
    }

    /// Clears the targets for which changes may have been `missed`.
    pub(super) async fn catch_up(&self, missed: &[usize]) -> Result<(), Error> {
        if !missed.is_empty() {
            let mut changes = Changes::default();
            for &target in missed {
                changes.clear(
                    target,
                    "changes may have been missed: the slot, a rule or a table is new or was altered",
                );
            }
            // What a running transaction wrote before its table was published is not in the stream.
            let running = Visibility::after_running(&self.control).await?;
            self.apply(&changes).await;
            if let Some(xid) = running {
                self.visibility.until_all_have_ended_before(xid).await;
                self.apply(&changes).await;
            }
            self.repeat_for_replicas(&changes).await;
        }
        self.ledger.lock().catch_up();
        self.context.monitor.update(|status| status.following = true);
        Ok(())
    }

    async fn apply(&self, changes: &Changes) {
        let (targets, monitor) = (&self.context.targets, &self.context.monitor);
        join_all(
            changes.stale.iter().map(|(target, stale)| targets.apply(*target, stale, monitor)),
        )
        .await;
    }

    /// The primary's snapshot says nothing of a replica, from which the old row may have been cached.
    async fn repeat_for_replicas(&self, changes: &Changes) {
        if !self.context.replica_lag.is_zero() {
            sleep(self.context.replica_lag).await;
            self.apply(changes).await;
        }
    }
}
