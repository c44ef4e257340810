//! Reads the stream, and finishes its commits side by side, so that one which waits holds up no other.

use std::{
    convert::Infallible,
    pin::pin,
    time::{Duration, SystemTime},
};

use cocache_core::Error;
use futures_util::{StreamExt, stream::FuturesUnordered};
use pg_walstream::LogicalReplicationParser;
use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent as Event};
use tokio::sync::{mpsc, watch};

use super::{State, changes::Changes, finish::Commit, relations::Relations};
use crate::{server::stream_error, setup::Slot};

/// PostgreSQL counts time from the start of 2000.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

impl State<'_> {
    /// Tells the stream each position that is `confirmed`.
    pub(super) async fn receive(
        &self,
        stream: &mut ReplicationClient,
        confirmed: watch::Receiver<Lsn>,
        missed: &[usize],
    ) -> Result<Infallible, Error> {
        // `room` bounds it.
        let (read, mut to_finish) = mpsc::unbounded_channel();
        let mut reading = pin!(async {
            tokio::try_join!(self.read(stream, confirmed, read), self.catch_up(missed))
        });
        let mut finishing = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = finishing.next() => {}
                Some(commit) = to_finish.recv() => finishing.push(self.finish(commit)),
                ended = &mut reading => return ended.map(|(never, ())| never),
            }
        }
    }

    async fn read<'s>(
        &'s self,
        stream: &mut ReplicationClient,
        mut confirmed: watch::Receiver<Lsn>,
        commits: mpsc::UnboundedSender<Commit<'s>>,
    ) -> Result<Infallible, Error> {
        let (mut parser, mut relations) =
            (LogicalReplicationParser::with_protocol_version(1), Relations::default());
        let mut transaction: Option<(u32, Changes)> = None;
        loop {
            let event = tokio::select! {
                biased;
                Ok(()) = confirmed.changed() => {
                    stream.update_applied_lsn(*confirmed.borrow_and_update());
                    continue;
                }
                event = stream.recv() => event,
            };
            let event = match event {
                Ok(event) => {
                    event.ok_or_else(|| Error::unavailable("PostgreSQL has ended the stream"))?
                }
                Err(error) => return Err(self.after_failure(stream_error(&error)).await),
            };
            match (event, &mut transaction) {
                (Event::Begin { xid, .. }, _) => transaction = Some((xid, Changes::default())),
                (Event::XLogData { data, .. }, Some((xid, changes))) => {
                    let parsed =
                        parser.parse_wal_message_bytes(data).map_err(Error::unavailable)?;
                    let rows = relations.read(self, *xid, parsed.message, changes).await?;
                    self.context.monitor.update(|status| status.rows += rows);
                }
                (Event::Commit { lsn, end_lsn, commit_time_micros }, _) => {
                    if let Some((xid, changes)) =
                        transaction.take().filter(|(_, changes)| !changes.is_empty())
                    {
                        let since_2000 = Duration::from_micros(commit_time_micros.unsigned_abs());
                        let at = SystemTime::UNIX_EPOCH + POSTGRES_EPOCH + since_2000;
                        let ticket = self.ledger.lock().open((lsn, end_lsn), at);
                        let _ = commits.send(self.admit(xid, changes, ticket).await?);
                    }
                    self.ledger.lock().pass(end_lsn);
                }
                // This moves the slot on while only other tables are busy.
                (Event::KeepAlive { wal_end, .. }, None) => self.ledger.lock().pass(wal_end),
                _ => {}
            }
        }
    }

    /// A slot never gets past changes from a time without its publication, so it has to be made anew.
    async fn after_failure(&self, error: Error) -> Error {
        // The code for "does not exist". The server may take a moment to let go of the slot, and the
        // next session then fails here again.
        if error.to_string().contains("SQLSTATE 42704") {
            let _ = self.control.execute(&Slot::drop_statement(&self.context.names.slot)).await;
        }
        error
    }
}
