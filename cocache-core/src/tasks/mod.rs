//! Work that goes on when its caller has left.

mod unstoppable;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use cocache_api::{Error, ErrorKind};
use tokio::{runtime::Handle, sync::Notify, task::JoinHandle};

pub(crate) use self::unstoppable::Unstoppable;

/// Starts one cache's tasks, and counts those that `close` has to wait for.
pub(crate) struct Tasks {
    runtime: Handle,
    running: AtomicUsize,
    progress: Notify,
}

impl Tasks {
    pub(crate) fn new() -> Result<Self, Error> {
        let runtime =
            Handle::try_current().map_err(|cause| Error::new(ErrorKind::Config, cause))?;
        Ok(Self { runtime, running: AtomicUsize::new(0), progress: Notify::new() })
    }

    pub(crate) fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        work: F,
    ) -> JoinHandle<F::Output> {
        self.runtime.spawn(work)
    }

    /// Work that finishes even if its caller leaves.
    pub(crate) fn unstoppable<F: Future<Output: Send> + Send + 'static>(
        &self,
        work: F,
    ) -> Unstoppable<'_, F::Output> {
        Unstoppable::new(&self.runtime, work)
    }

    /// [`unstoppable`](Self::unstoppable) work that `close` waits for.
    pub(crate) fn tracked<F: Future<Output: Send> + Send + 'static>(
        self: &Arc<Self>,
        work: F,
    ) -> Unstoppable<'_, F::Output> {
        self.running.fetch_add(1, SeqCst);
        let running = Running(Arc::clone(self));
        self.unstoppable(async move {
            let _running = running;
            work.await
        })
    }

    /// Whether all [`tracked`](Self::tracked) work has ended.
    pub(crate) fn is_idle(&self) -> bool {
        self.running.load(SeqCst) == 0
    }

    /// Makes [`wait_until`](Self::wait_until) check its condition again.
    pub(crate) fn notify_progress(&self) {
        self.progress.notify_waiters();
    }

    pub(crate) async fn wait_until(&self, done: impl Fn() -> bool) {
        loop {
            let progress = self.progress.notified();
            if done() {
                return;
            }
            progress.await;
        }
    }
}

struct Running(Arc<Tasks>);

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.running.fetch_sub(1, SeqCst) == 1 {
            self.0.notify_progress();
        }
    }
}
