//! Once a second: checks that the session may go on, reports, and lets the slot move on.

use std::{convert::Infallible, time::Duration};

use cocache_core::Error;
use pgwire_replication::{Lsn, ReplicationClient};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::State;
use crate::setup::{self, Slot};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a follower that stops tries to confirm what it has done.
const LAST_CHANCE: Duration = Duration::from_secs(2);

impl State<'_> {
    pub(super) async fn confirm_forever(
        &self,
        confirmed: &watch::Sender<Lsn>,
    ) -> Result<Infallible, Error> {
        // Apart, so that a store which hangs does not delay the checks.
        let checks = async {
            loop {
                let slot = self.check().await?;
                let lag = self.ledger.lock().take_lag();
                self.context.monitor.report(lag, slot.retained_bytes);
                sleep(INTERVAL).await;
            }
        };
        let confirmations = async {
            loop {
                sleep(INTERVAL).await;
                if let Some(position) = self.note_progress().await {
                    confirmed.send_replace(position);
                }
            }
        };
        tokio::select! {
            ended = checks => ended,
            never = confirmations => never,
        }
    }

    /// So that the next follower has as little as possible to repeat.
    pub(super) async fn confirm_last(&self, stream: &mut ReplicationClient) {
        let confirm = async {
            let position = self.note_progress().await?;
            stream.update_applied_lsn(position);
            while self.slot().await.ok()?.confirmed < position {
                sleep(Duration::from_millis(10)).await;
            }
            stream.shutdown().await.ok()
        };
        let _ = timeout(LAST_CHANCE, confirm).await;
    }

    /// Writes the checkpoint, and gives the position that may then be confirmed.
    async fn note_progress(&self) -> Option<Lsn> {
        let position = self.ledger.lock().confirmable()?;
        let written = self.checkpoint.write(position).await;
        written.map_err(|error| self.context.monitor.failed(error)).ok().map(|()| position)
    }

    async fn slot(&self) -> Result<Slot, Error> {
        let slot = Slot::read(&self.control, &self.context.names.slot).await?;
        slot.filter(|slot| slot.holder == self.sender)
            .ok_or_else(|| Error::unavailable("PostgreSQL has taken the slot back"))
    }

    /// The next session's checks say what exactly is wrong.
    async fn check(&self) -> Result<Slot, Error> {
        let standbys = self
            .control
            .query_one("SELECT current_setting('synchronous_standby_names')", &[])
            .await?;
        if setup::would_commits_wait(standbys.get(0)) {
            return Err(Error::unavailable(
                "`synchronous_standby_names` has come to match the follower",
            ));
        }
        let memberships =
            setup::memberships(&self.control, &self.context.names.publication, &self.context.rules);
        if memberships.await? != self.memberships {
            return Err(Error::unavailable(
                "a rule's table was dropped, renamed, replaced, rewritten or repartitioned",
            ));
        }
        self.slot().await
    }
}
