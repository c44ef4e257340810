//! One stream, and what this instance knows of it.

use std::sync::Arc;

use cocache_api::{BoxFuture, Epoch, Error, JournalStream, Position, StreamState, Token};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{append::Appender, experience::Experience, settings::Settings};
use crate::{observable::Observable, tasks::Tasks, timeout::RequestTimeout};

pub(super) struct Stream<P> {
    pub(super) name: String,
    pub(super) store: Arc<dyn JournalStream<P>>,
    pub(super) appender: Arc<Appender<P>>,
    timeout: RequestTimeout,
    /// Makes the flusher look at it now.
    pub(super) woken: Arc<Notify>,
    /// A `flush` waits for the entries up to here, so they are due whatever their age.
    pub(super) wanted: Mutex<Position>,
    /// The lease that this instance may have.
    pub(super) lease: Mutex<Option<Token>>,
    pub(super) experience: Mutex<Experience>,
    /// With when it was read.
    last_state: Mutex<(StreamState, Instant)>,
    last_epoch: Mutex<Option<Epoch>>,
    pub(super) looks: Observable<Looks>,
}

/// The flusher's looks at a stream.
#[derive(Clone, Default)]
pub(super) struct Looks {
    pub(super) count: u64,
    /// Why the latest has failed, if it has.
    pub(super) failure: Option<Error>,
    /// When the first of the failures in a row was.
    pub(super) failing_since: Option<std::time::SystemTime>,
}

impl<P: Send + Sync + 'static> Stream<P> {
    pub(super) fn new(
        name: String,
        store: Arc<dyn JournalStream<P>>,
        timeout: RequestTimeout,
        settings: &Settings,
        tasks: &Arc<Tasks>,
    ) -> Self {
        let (woken, wanted, lease, last_epoch, looks) = Default::default();
        let last_state = Mutex::new((StreamState::default(), Instant::now()));
        let appender = Appender::new(&store, timeout, settings, tasks, &woken);
        let experience = Mutex::new(Experience::new(settings.batch_size));
        Self {
            name,
            store,
            appender,
            timeout,
            woken,
            wanted,
            lease,
            experience,
            last_state,
            last_epoch,
            looks,
        }
    }

    /// The name under which the sink has its position in `epoch`.
    pub(super) fn name_in(&self, epoch: Epoch) -> String {
        epoch.id.map_or_else(|| self.name.clone(), |id| format!("{}@{id:016x}", self.name))
    }

    /// Whether `name` is that of one of its epochs, on whatever server.
    pub(super) fn has_name(&self, name: &str) -> bool {
        name.strip_prefix(&self.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
    }

    /// One request to the store, within `store_timeout`.
    pub(super) async fn ask<T>(
        &self,
        request: BoxFuture<'_, Result<T, Error>>,
    ) -> Result<T, Error> {
        self.timeout.apply("store", request).await?
    }

    pub(super) async fn state(&self) -> Result<StreamState, Error> {
        let state = self.ask(self.store.state()).await?;
        *self.last_state.lock() = (state, Instant::now());
        if state.oldest_epoch.is_some() {
            *self.last_epoch.lock() = state.oldest_epoch;
        }
        Ok(state)
    }

    /// The epoch of the last entry that this instance has seen waiting.
    pub(super) fn last_epoch(&self) -> Option<Epoch> {
        *self.last_epoch.lock()
    }

    /// The oldest entry goes on ageing, so that a sink or a store that hangs does not look healthy.
    pub(super) fn last_state(&self) -> StreamState {
        let (mut state, read_at) = *self.last_state.lock();
        state.oldest = state.oldest.map(|(position, age)| (position, age + read_at.elapsed()));
        state
    }

    /// Makes all that is known to be in it due.
    pub(super) fn hurry(&self) {
        let (newest, mut wanted) = (self.last_state().newest, self.wanted.lock());
        *wanted = newest.max(*wanted);
        self.woken.notify_one();
    }

    /// A lease that cannot be released expires.
    pub(super) async fn release(&self) {
        let token = *self.lease.lock();
        if let Some(token) = token {
            let _ = self.ask(self.store.release(token)).await;
            self.lease.lock().take_if(|held| *held == token);
        }
    }
}
