//! A read that is made again whenever one of its inputs has changed.

use std::{
    fmt,
    future::{pending, poll_fn},
    panic::resume_unwind,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream::FuturesUnordered, task::AtomicWaker};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    task::{JoinHandle, yield_now},
    time::{Instant, sleep_until},
};

use super::{
    inputs::{Inputs, Needs},
    trail::MadeFrom,
};
use crate::local::Keep;

/// No event may come to end an error or an answer that could not be cached, so the read is repeated this often.
const RETRY: Duration = Duration::from_secs(1);
/// An entry with a shorter life than this does not make its watchers spin.
const SHORTEST_LIFE: Duration = Duration::from_millis(100);

/// Gives the result of `read` now, and again after each change of any cached value that it has read.
///
/// This is [`CoherentCache::watch`](crate::CoherentCache::watch) for a repository's method, or for several reads
/// at once. `read` runs in a task of its own.
///
/// ```
/// use cocache_core::{CoherentCache, Error, Watch, watch};
///
/// fn may_sell(flags: CoherentCache<String, bool>) -> Watch<bool, Error> {
///     watch(move || {
///         let flags = flags.clone();
///         async move { Ok(flags.get_many(["shop", "payments"]).await?.iter().all(|it| it.as_deref() == Some(&true))) }
///     })
/// }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn watch<T, E, F>(mut read: impl FnMut() -> F + Send + 'static) -> Watch<T, E>
where
    T: Send + 'static,
    E: Send + 'static,
    F: Future<Output = Result<T, E>> + Send,
{
    watch_while(&Handle::current(), move || Some(read()))
}

/// It ends when `read` gives `None`.
pub(crate) fn watch_while<T, E, F>(
    runtime: &Handle,
    mut read: impl FnMut() -> Option<F> + Send + 'static,
) -> Watch<T, E>
where
    T: Send + 'static,
    E: Send + 'static,
    F: Future<Output = Result<T, E>> + Send,
{
    let slot = Arc::new(Slot { newest: Mutex::new(None), watcher: AtomicWaker::new() });
    let shared = Arc::clone(&slot);
    let task = runtime.spawn(async move {
        while let Some(read) = read() {
            let inputs = Inputs::new(Needs { takes_fresh: true, ..Needs::default() });
            let result = Inputs::collect(Some(Arc::clone(&inputs)), read).await;
            let (made_from, has_failed) = (inputs.conclude(1, Instant::now()), result.is_err());
            *shared.newest.lock() = Some(result);
            shared.watcher.wake();
            // A read that never has to wait could keep its thread for as long as writes come.
            yield_now().await;
            outdated(made_from, has_failed).await;
        }
    });
    Watch { slot, task: Some(task), last: None }
}

/// Returns once a result may have changed. A lost subscription marks every flag.
async fn outdated(MadeFrom { keep, expiry, lineage, .. }: MadeFrom, has_failed: bool) {
    let now = Instant::now();
    let due = if has_failed || keep == Keep::Nowhere || expiry.is_some_and(|expiry| expiry <= now) {
        Some(now + RETRY)
    } else {
        let ends =
            lineage.as_ref().and_then(|it| it.ends).map(|it| Instant::from(it).max(now + RETRY));
        ends.into_iter().chain(expiry.map(|expiry| expiry.max(now + SHORTEST_LIFE))).min()
    };
    let mut changes = FuturesUnordered::new();
    for input in lineage.iter().flat_map(|lineage| &lineage.inputs) {
        changes.extend(input.flags.iter().map(|flag| input.upstream.marked(flag)));
    }
    changes.push(Box::pin(async move {
        match due {
            Some(due) => sleep_until(due).await,
            None => pending().await,
        }
    }));
    changes.next().await;
}

struct Slot<T, E> {
    newest: Mutex<Option<Result<T, E>>>,
    watcher: AtomicWaker,
}

/// A value as it is now, and again after each change. It is a [`Stream`], and stops watching when it is dropped.
///
/// A watcher who is slow gets only the newest value. No value comes twice in a row. An error is passed on, and the
/// read is tried again after a second.
#[must_use = "it stops watching when it is dropped"]
pub struct Watch<T, E> {
    slot: Arc<Slot<T, E>>,
    /// `None` once it has ended.
    task: Option<JoinHandle<()>>,
    last: Option<T>,
}

impl<T: Clone + PartialEq, E> Watch<T, E> {
    /// Waits for the next value. It can be cancelled without losing one.
    ///
    /// # Panics
    ///
    /// If the read has panicked.
    pub async fn next(&mut self) -> Option<Result<T, E>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl<T: Clone + PartialEq, E> Stream for Watch<T, E> {
    type Item = Result<T, E>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.slot.watcher.register(context.waker());
        loop {
            let newest = self.slot.newest.lock().take();
            match newest {
                Some(Ok(value)) if self.last.as_ref() == Some(&value) => {}
                Some(result) => {
                    self.last = result.as_ref().ok().cloned();
                    return Poll::Ready(Some(result));
                }
                None => {}
            }
            let Some(task) = &mut self.task else { return Poll::Ready(None) };
            let ended = ready!(Pin::new(task).poll(context));
            self.task = None;
            if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                resume_unwind(panic);
            }
        }
    }
}

impl<T, E> Unpin for Watch<T, E> {}

impl<T, E> Drop for Watch<T, E> {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

impl<T, E> fmt::Debug for Watch<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
