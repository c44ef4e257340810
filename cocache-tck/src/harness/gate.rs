use std::sync::Arc;

use tokio::sync::SetOnce;

/// Stops one task at a chosen step, until the case lets it go on.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<State>);

#[derive(Default)]
struct State {
    reached: SetOnce<()>,
    open: SetOnce<()>,
}

impl Gate {
    /// For the task that is to be stopped.
    pub(crate) async fn pass(&self) {
        let _ = self.0.reached.set(());
        self.0.open.wait().await;
    }

    pub(crate) async fn reached(&self) {
        self.0.reached.wait().await;
    }

    pub(crate) fn open(&self) {
        let _ = self.0.open.set(());
    }

    /// Starts `work`, and returns once it is stopped here.
    pub(crate) async fn stop<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Stopped<T> {
        let mut task = tokio::spawn(work);
        tokio::select! {
            () = self.reached() => Stopped { gate: self, task },
            _ = &mut task => panic!("the work ended without the step that the case waits for"),
        }
    }
}

/// Work that stands at a gate.
pub(crate) struct Stopped<T> {
    gate: Gate,
    task: tokio::task::JoinHandle<T>,
}

impl<T> Stopped<T> {
    pub(crate) async fn finish(self) -> T {
        self.gate.open();
        self.task.await.expect("the stopped work panicked")
    }

    /// Drops the caller's future, and returns the gate for whatever goes on without it.
    pub(crate) async fn cancel(self) -> Gate {
        self.task.abort();
        assert!(self.task.await.is_err(), "the work had not stopped");
        self.gate
    }
}
