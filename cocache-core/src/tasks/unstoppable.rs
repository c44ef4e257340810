use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use cocache_api::BoxFuture;
use tokio::runtime::Handle;

/// A future that runs in its caller's task, and moves to a task of its own if it is dropped before
/// it has finished. The usual case thus costs no spawn and no hop between threads.
pub(crate) struct Unstoppable<'r, T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    /// Where it goes on if it is dropped outside any runtime.
    first_runtime: &'r Handle,
}

impl<'r, T: Send + 'static> Unstoppable<'r, T> {
    pub(super) fn new(
        first_runtime: &'r Handle,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        Self { work: Some(Box::pin(work)), first_runtime }
    }

    /// Lets it run with nobody waiting.
    pub(crate) fn detach(self) {
        drop(self);
    }

    /// Runs it as far as it gets without waiting, and detaches the rest.
    pub(crate) fn start(mut self) {
        let _ = Pin::new(&mut self).poll(&mut Context::from_waker(Waker::noop()));
    }
}

impl<T: Send + 'static> Future for Unstoppable<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out while it runs, so that work which panics is not resumed by `drop`.
        let Some(mut work) = self.work.take() else { return Poll::Pending };
        let poll = work.as_mut().poll(cx);
        if poll.is_pending() {
            self.work = Some(work);
        }
        poll
    }
}

impl<T: Send + 'static> Drop for Unstoppable<'_, T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            Handle::try_current().as_ref().unwrap_or(self.first_runtime).spawn(work);
        }
    }
}
