//! A background task that outlives panics, and the runtime that it was started on.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use cocache_api::BoxFuture;
use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio::{runtime::Handle, task::AbortHandle, time::timeout};

use crate::{clock::Backoff, observe::Monitor};

/// A runtime that runs no task for this long has been left, as between two calls of `block_on`.
const STALLED: Duration = Duration::from_millis(250);

/// Makes the task's future, unless its owner is gone.
type Job = Box<dyn Fn() -> Option<BoxFuture<'static, ()>> + Send + Sync>;

pub(crate) struct Worker {
    job: OnceLock<Job>,
    /// `None` before the start and after the stop.
    task: RwLock<Option<(Handle, AbortHandle)>>,
    /// Alive while a task is finding out whether the worker's runtime still runs.
    check: Mutex<Weak<()>>,
    monitor: Arc<Monitor>,
}

impl Worker {
    pub(crate) fn new(monitor: Arc<Monitor>) -> Arc<Self> {
        let (job, task, check) = Default::default();
        Arc::new(Self { job, task, check, monitor })
    }

    /// Runs `work` on `runtime`. It is called again after a panic or a move, so it has to pick up
    /// whatever an earlier call left undone. `owner` stays alive for as long as it runs.
    pub(crate) fn start<T: Send + Sync + 'static, F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        runtime: Handle,
        owner: &Arc<T>,
        work: fn(Arc<T>) -> F,
    ) {
        let owner = Arc::downgrade(owner);
        self.job.get_or_init(|| Box::new(move || Some(work(owner.upgrade()?).boxed())));
        *self.task.write() = Some(self.spawn(runtime));
    }

    pub(crate) fn stop(&self) {
        let task = self.task.write().take();
        if let Some((_, task)) = task {
            task.abort();
        }
    }

    /// Moves the work to the caller's runtime if its own has ended or stalled.
    pub(crate) fn follow_caller(self: &Arc<Self>) {
        let Ok(current) = Handle::try_current() else { return };
        let (home, ended) = match &*self.task.read() {
            Some((home, task)) if home.id() != current.id() => (home.clone(), task.is_finished()),
            _ => return,
        };
        if ended {
            return self.relocate(&home, current);
        }
        let mut check = self.check.lock();
        if check.strong_count() == 0 {
            let (worker, checking) = (Arc::clone(self), Arc::new(()));
            *check = Arc::downgrade(&checking);
            current.spawn(async move {
                let probe = home.spawn(async {});
                tokio::time::sleep(STALLED).await;
                if !matches!(timeout(Duration::ZERO, probe).await, Ok(Ok(()))) {
                    worker.relocate(&home, Handle::current());
                }
                drop(checking);
            });
        }
    }

    fn relocate(self: &Arc<Self>, from: &Handle, to: Handle) {
        let mut task = self.task.write();
        if let Some((_, old)) = task.take_if(|(home, _)| home.id() == from.id()) {
            old.abort();
            *task = Some(self.spawn(to));
        }
    }

    fn spawn(self: &Arc<Self>, runtime: Handle) -> (Handle, AbortHandle) {
        let worker = Arc::clone(self);
        let task = runtime.spawn(async move {
            let mut backoff = Backoff::for_outage();
            while let Some(work) = worker.job.get().and_then(|job| job()) {
                if AssertUnwindSafe(work).catch_unwind().await.is_ok() {
                    return;
                }
                worker.monitor.panicked();
                backoff.pause().await;
            }
        });
        (runtime, task.abort_handle())
    }
}
