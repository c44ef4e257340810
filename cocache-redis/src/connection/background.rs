//! The thread for the subscription, the heartbeat and the search for masters.

use cocache_api::Error;
use tokio::runtime::{Builder, Handle, Runtime};
use tracing::{Dispatch, instrument::WithSubscriber, subscriber::NoSubscriber};

/// A runtime of this crate's own, which ends when it is dropped. On the program's runtime, events
/// and heartbeats would wait behind the program's own tasks, and would end with that runtime.
pub(crate) struct Background {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Background {
    pub(crate) fn start() -> Result<Self, Error> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("cocache-redis").enable_all().build();
        let runtime = runtime.map_err(Error::unavailable)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        spawn_on(&self.handle, work);
    }
}

/// `work` logs to where the caller does.
pub(super) fn spawn_on(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) {
    if Dispatch::default().is::<NoSubscriber>() {
        runtime.spawn(work);
    } else {
        runtime.spawn(work.with_current_subscriber());
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
