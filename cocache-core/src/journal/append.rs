//! Sends one stream's updates. Those that arrive while a request is under way leave together in the
//! next, so a lone caller waits for one round trip and a crowd costs the store little.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use cocache_api::{Append, AppendLimits, Appended, Error, JournalStream, PutError};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::settings::Settings;
use crate::{tasks::Tasks, timeout::RequestTimeout};

const ENTRIES_PER_REQUEST: usize = 256;

type Caller = oneshot::Sender<Result<Appended, PutError>>;

pub(super) struct Appender<P> {
    store: Arc<dyn JournalStream<P>>,
    timeout: RequestTimeout,
    limits: AppendLimits,
    batch_size: u64,
    tasks: Arc<Tasks>,
    /// The flusher's, which is woken for each batch's worth.
    flusher: Arc<Notify>,
    /// `None` while no request is under way.
    waiting: Mutex<Option<Waiting<P>>>,
    pub(super) appended: AtomicU64,
}

/// The updates that wait for the next request, each with its caller.
type Waiting<P> = VecDeque<(Append<P>, Caller)>;

/// The duty to send what is waiting. If it is dropped undone, by a panic in the store or because its
/// runtime has ended, the waiting callers are told.
struct Sending<P>(Option<Arc<Appender<P>>>);

impl<P> Drop for Sending<P> {
    fn drop(&mut self) {
        if let Some(appender) = &self.0 {
            refuse(appender.waiting.lock().take().unwrap_or_default(), &interrupted());
        }
    }
}

fn interrupted() -> Error {
    Error::unavailable("the request to the store was interrupted")
}

fn refuse<P>(unsent: VecDeque<(Append<P>, Caller)>, cause: &Error) {
    for (_, caller) in unsent {
        let _ = caller.send(Err(PutError::not_applied(cause.clone())));
    }
}

impl<P: Send + Sync + 'static> Appender<P> {
    pub(super) fn new(
        store: &Arc<dyn JournalStream<P>>,
        timeout: RequestTimeout,
        settings: &Settings,
        tasks: &Arc<Tasks>,
        flusher: &Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            store: Arc::clone(store),
            timeout,
            limits: settings.limits,
            batch_size: settings.batch_size as u64,
            tasks: Arc::clone(tasks),
            flusher: Arc::clone(flusher),
            waiting: Mutex::new(None),
            appended: AtomicU64::new(0),
        })
    }

    pub(super) async fn append(self: &Arc<Self>, entry: Append<P>) -> Result<Appended, PutError> {
        let (caller, answer) = oneshot::channel();
        let was_idle = {
            let mut waiting = self.waiting.lock();
            let was_idle = waiting.is_none();
            waiting.get_or_insert_default().push_back((entry, caller));
            was_idle
        };
        if was_idle {
            // In a task, since others depend on it, and this caller may stop polling.
            self.tasks.runtime().spawn(Sending(Some(Arc::clone(self))).send_all());
        }
        answer.await.unwrap_or_else(|_| Err(PutError::in_doubt(interrupted())))
    }

    /// Sends one request. Returns whether more are waiting, and otherwise becomes idle.
    async fn send_next(&self) -> bool {
        // Callers who are ready to run get into this request, which saves them one of their own.
        tokio::task::yield_now().await;
        let (mut entries, mut callers) = (Vec::new(), Vec::new());
        if let Some(waiting) = &mut *self.waiting.lock() {
            (entries, callers) = waiting.drain(..waiting.len().min(ENTRIES_PER_REQUEST)).unzip();
        }
        let sent = self.timeout.apply("store", self.store.append(entries, self.limits)).await;
        let sent = sent.unwrap_or_else(|error| Err(PutError::in_doubt(error)));
        let mut waiting = self.waiting.lock();
        match sent {
            Ok(answers) => {
                self.count(&answers);
                for (caller, answer) in callers.into_iter().zip(answers) {
                    drop(caller.send(Ok(answer)));
                }
            }
            // The others would each wait out the same outage in turn.
            Err(error) => {
                refuse(waiting.take().unwrap_or_default(), error.cause());
                for caller in callers {
                    drop(caller.send(Err(error.clone())));
                }
            }
        }
        waiting.take_if(|waiting| waiting.is_empty());
        waiting.is_some()
    }

    fn count(&self, answers: &[Appended]) {
        let is_stored =
            |answer: &&Appended| matches!(answer, Appended::Stored | Appended::Counted(_));
        let stored = answers.iter().filter(is_stored).count() as u64;
        if self.appended.fetch_add(stored, Relaxed) % self.batch_size + stored >= self.batch_size {
            self.flusher.notify_one();
        }
    }
}

impl<P: Send + Sync + 'static> Sending<P> {
    async fn send_all(mut self) {
        if let Some(appender) = &self.0 {
            while appender.send_next().await {}
        }
        self.0 = None;
    }
}
