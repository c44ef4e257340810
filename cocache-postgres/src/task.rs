//! A follower on a thread of its own, which its caches' registry watches and stops.
//!
//! Caches outlive the runtime that they were built on. A follower that ended with that runtime, or stood
//! still with it, would leave them stale.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use cocache_core::{__Service as Service, BoxFuture, CacheRegistry, Error, Trouble};
use futures_util::FutureExt;
use tokio::{runtime::Builder, sync::watch, time::timeout};
use tracing::{Dispatch, instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::Follower;

const RETRY_PAUSE: Duration = Duration::from_secs(5);

struct Task {
    follower: Follower,
    stop: watch::Sender<bool>,
    ended: watch::Receiver<Option<Result<(), Error>>>,
}

/// Stops the task when its caches are dropped without being closed.
struct Owner(Arc<Task>);

impl Owner {
    fn has_ended(&self) -> bool {
        self.0.ended.borrow().is_some()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop.send_replace(true);
    }
}

/// Returns after the follower's first try at the database.
pub(crate) async fn start(follower: Follower, registry: &CacheRegistry) -> Result<(), Error> {
    let (end, ended) = watch::channel(None);
    let task = Arc::new(Task { follower, stop: watch::Sender::new(false), ended });
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).thread_name("cocache-follow").enable_all().build();
    let (runtime, running) = (runtime.map_err(Error::unavailable)?, Arc::clone(&task));
    let handle = runtime.handle().clone();
    let run = async move {
        let outcome = running.run_until_stopped().await;
        runtime.shutdown_background();
        end.send_replace(Some(outcome));
    };
    // It logs to where the caller does. With no subscriber yet, it takes the global one when that is set.
    if Dispatch::default().is::<NoSubscriber>() {
        handle.spawn(run);
    } else {
        handle.spawn(run.with_current_subscriber());
    }

    let owner = Owner(Arc::clone(&task));
    registry.add_service(Arc::<Task>::downgrade(&task));
    registry.keep(move || owner.has_ended());
    let mut has_begun = task.follower.0.monitor.has_begun.subscribe();
    tokio::select! {
        biased;
        ended = task.outcome() => ended,
        _ = has_begun.wait_for(|has_begun| *has_begun) => Ok(()),
    }
}

impl Task {
    async fn run_until_stopped(&self) -> Result<(), Error> {
        let monitor = &self.follower.0.monitor;
        loop {
            let run = AssertUnwindSafe(self.follower.run(self.stopped())).catch_unwind();
            match run.await.unwrap_or_else(|_| Err(panicked())) {
                // `start` has returned, so nobody is waiting for this error.
                Err(error) if *monitor.has_begun.borrow() => monitor.stopped(error),
                outcome => return outcome,
            }
            if timeout(RETRY_PAUSE, self.stopped()).await.is_ok() {
                return Ok(());
            }
        }
    }

    async fn stopped(&self) {
        drop(self.stop.subscribe().wait_for(|is_stopped| *is_stopped).await);
    }

    async fn outcome(&self) -> Result<(), Error> {
        let outcome =
            self.ended.clone().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or_else(|| Err(panicked()))
    }
}

fn panicked() -> Error {
    Error::unavailable("the follower has panicked")
}

impl Service for Task {
    fn close(self: Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        self.stop.send_replace(true);
        Box::pin(async move { self.outcome().await })
    }

    fn trouble(&self) -> Option<Trouble> {
        self.follower.0.monitor.trouble()
    }
}
