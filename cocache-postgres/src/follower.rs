//! The handle, which runs one session after another.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use cocache_core::{DistributedCache, Error, ErrorKind};
use tokio::time::sleep;

use crate::{
    FollowerBuilder, Rule, Status,
    server::Server,
    session::{Context, Session, Targets},
    setup::Names,
    status::Monitor,
};

/// How often a follower asks whether the slot has come free, and the longest pause after a failure.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Evicts what PostgreSQL's log says has changed. Clones are cheap handles to the same follower.
///
/// It confirms a commit only once that is visible to readers and its evictions are in the shared
/// tier. So it may be killed at any point: the next follower repeats what was unfinished.
#[derive(Clone)]
pub struct Follower(Arc<Context>);

impl Follower {
    /// Starts to build one, for `postgres://[user[:password]@]host[:port][/database]`.
    ///
    /// The URL may have the parameters `sslmode`, `sslrootcert`, `sslcert`, `sslkey`, `user`,
    /// `password`, `port`, and `host` for the folder of a Unix socket. It never appears in errors or
    /// logs.
    pub fn builder(url: impl Into<String>) -> FollowerBuilder {
        FollowerBuilder::new(url.into())
    }

    pub(crate) fn new(
        server: Server,
        names: Names,
        rules: Vec<Rule>,
        targets: Targets,
        store: Arc<dyn DistributedCache<String>>,
        replica_lag: Duration,
    ) -> Self {
        let monitor = Monitor::new(&names.slot);
        Self(Arc::new(Context { server, names, rules, targets, store, replica_lag, monitor }))
    }

    /// Checks the database, creates the publication and the slot if need be, and follows until `stop`
    /// has finished. While another follower has the slot, it waits to take over.
    ///
    /// It reconnects to both servers by itself. Dropping this future is safe.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) or [`Denied`](ErrorKind::Denied) if the first check fails, with
    /// each cause and the statement that mends it. Nothing has been changed then. Once it has passed,
    /// every failure is logged, shown in the [`status`](Self::status) and retried.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (context, mut stop) = (&*self.0, pin!(stop));
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50));
        let backoff = backoff.with_max_delay(LONGEST_PAUSE).without_max_times();
        let (mut pauses, mut has_passed) = (backoff.build(), false);
        loop {
            let opened = tokio::select! {
                opened = Box::pin(Session::open(context, has_passed)) => opened,
                () = &mut stop => return Ok(()),
            };
            has_passed |= opened.is_ok();
            match opened {
                Ok(Some(session)) => match Box::pin(session.follow(&mut stop)).await {
                    Ok(()) => return Ok(()),
                    Err(error) => {
                        pauses = backoff.build();
                        context.monitor.failed(error);
                    }
                },
                Ok(None) => context.monitor.standing_by(),
                Err(error) if !has_passed && is_refusal(&error) => return Err(error),
                Err(error) => context.monitor.failed(error),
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
        f.debug_struct("Follower").field("slot", &self.0.names.slot).finish_non_exhaustive()
    }
}
