//! A follower in a task of its own, which its caches' registry watches and stops.

use std::{pin::pin, sync::Arc, time::Duration};

use cocache_core::{__Service as Service, BoxFuture, CacheRegistry, Error, Trouble};
use tokio::{sync::watch, time::timeout};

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

/// Held by the task. It reports an end that nobody asked for, since the caches outlive their runtime
/// and would go on without evictions.
struct Running(Arc<Task>);

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.ended.borrow().is_none() && !*self.0.stop.borrow() {
            self.0.follower.0.monitor.ended(cut_short());
        }
    }
}

fn cut_short() -> Error {
    Error::unavailable(
        "the follower's task has panicked, or its runtime was shut down: start the follower on a runtime that lives as long as the caches",
    )
}

/// Returns after the follower's first try at the database.
pub(crate) async fn start(follower: Follower, registry: &CacheRegistry) -> Result<(), Error> {
    let ((stop, mut stopped), (end, ended)) = (watch::channel(false), watch::channel(None));
    let task = Arc::new(Task { follower, stop, ended });
    registry.add_service(Arc::<Task>::downgrade(&task));
    let owner = Owner(Arc::clone(&task));
    registry.keep(move || owner.has_ended());
    let running = Running(Arc::clone(&task));
    tokio::spawn(async move {
        let Running(running) = &running;
        let stop = async move { drop(stopped.wait_for(|is_stopped| *is_stopped).await) };
        let mut stop = pin!(stop);
        let outcome = loop {
            match running.follower.run(&mut stop).await {
                // The database was away at the start, so nobody is waiting for this refusal any more.
                Err(error) if *running.follower.0.monitor.has_begun.borrow() => {
                    running.follower.0.monitor.stopped(error);
                    if timeout(RETRY_PAUSE, &mut stop).await.is_ok() {
                        break Ok(());
                    }
                }
                outcome => break outcome,
            }
        };
        end.send_replace(Some(outcome));
    });
    let mut has_begun = task.follower.0.monitor.has_begun.subscribe();
    tokio::select! {
        biased;
        ended = task.outcome() => ended,
        _ = has_begun.wait_for(|has_begun| *has_begun) => Ok(()),
    }
}

impl Task {
    async fn outcome(&self) -> Result<(), Error> {
        let outcome =
            self.ended.clone().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or_else(|| Err(cut_short()))
    }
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
