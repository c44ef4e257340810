//! The handle, which runs one session after another.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use cocache_core::{Error, ErrorKind};
use tokio::time::sleep;

use crate::{FollowerBuilder, Status, context::Context, session::Opener};

/// How often a follower asks whether the slot has come free, and the longest pause after a failure.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Evicts what PostgreSQL's log says has changed. Clones are cheap handles to the same follower.
///
/// It counts a commit as done only once that is visible to readers and its evictions are in the shared
/// tier. So it may be killed at any point: the next follower makes up for what was unfinished.
#[derive(Clone)]
pub struct Follower(pub(crate) Arc<Context>);

impl Follower {
    /// Starts to build one for the database at `address`, which is [as for psql](crate#addresses).
    pub fn builder(address: impl Into<String>) -> FollowerBuilder {
        FollowerBuilder::new(address.into())
    }

    /// Checks the database, creates the publication and the slot if need be, and follows until `stop`
    /// has finished. While another follower with the same rules has the slot, it waits to take over.
    ///
    /// It reconnects to both servers by itself. Dropping this future is safe. A follower from
    /// [`start`](FollowerBuilder::start) is running already.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) or [`Denied`](ErrorKind::Denied) if the first check fails, with
    /// each cause and the statement that mends it. Nothing has been changed then. Once it has passed,
    /// every failure is logged, shown in the [`status`](Self::status) and retried.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        tokio::select! {
            ended = self.run_sessions(stop) => ended,
            never = self.0.monitor.export_forever() => match never {},
        }
    }

    async fn run_sessions(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (monitor, mut stop) = (&self.0.monitor, pin!(stop));
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50));
        let backoff = backoff.with_max_delay(LONGEST_PAUSE).without_max_times();
        let (mut pauses, mut opener) = (backoff.build(), Opener::new(&self.0));
        loop {
            let opened = tokio::select! {
                opened = Box::pin(opener.open()) => opened,
                () = &mut stop => return Ok(()),
            };
            if !opened.as_ref().is_err_and(|error| !opener.has_passed() && is_refusal(error)) {
                monitor.has_begun.send_replace(true);
            }
            match opened {
                Ok(Some(session)) => match Box::pin(session.follow(&mut stop)).await {
                    Ok(()) => return Ok(()),
                    Err(error) => {
                        pauses = backoff.build();
                        monitor.stopped(error);
                    }
                },
                Ok(None) => monitor.standing_by(),
                Err(error) if !opener.has_passed() && is_refusal(&error) => return Err(error),
                Err(error) => monitor.stopped(error),
            }
            tokio::select! {
                () = sleep(pauses.next().unwrap_or(LONGEST_PAUSE)) => {}
                () = &mut stop => return Ok(()),
            }
        }
    }

    /// How it is now, and what it has done.
    pub fn status(&self) -> Status {
        self.0.monitor.status()
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Config | ErrorKind::Denied)
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("slot", &self.0.settings.slot).finish_non_exhaustive()
    }
}
