//! `load_timeout` and `max_concurrent_loads`, around each call of the user's code.

use std::{sync::Arc, time::Duration};

use cocache_api::{Error, ErrorKind};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    observe::{Count, Monitor},
    settings::Settings,
    transaction,
};

tokio::task_local! {
    /// The addresses of the limits under which the current future already has its turn.
    static TURNS: Vec<usize>;
}

pub(crate) struct LoadLimits {
    timeout: Duration,
    turns: Option<Semaphore>,
    pub(super) monitor: Arc<Monitor>,
}

impl LoadLimits {
    pub(crate) fn new(settings: &Settings, monitor: Arc<Monitor>) -> Self {
        let turns = settings
            .max_concurrent_loads
            .map(|loads| Semaphore::new(loads.min(Semaphore::MAX_PERMITS)));
        Self { timeout: settings.load_timeout, turns, monitor }
    }

    /// Runs `call` in its turn. The wait and the call together have `load_timeout`.
    pub(crate) async fn in_time<T>(&self, call: impl Future<Output = T>) -> Result<T, Error> {
        timeout(self.timeout, self.in_turn(call)).await.unwrap_or_else(|_| {
            let cause = format!("the source took longer than `load_timeout` ({:?})", self.timeout);
            Err(self.monitor.error(ErrorKind::Timeout, cause))
        })
    }

    /// Runs `call` in its turn. Only the wait has `load_timeout`.
    pub(super) async fn in_turn<T>(&self, call: impl Future<Output = T>) -> Result<T, Error> {
        let Some(turns) = &self.turns else { return Ok(call.await) };
        let (address, mut held) = (self.address(), TURNS.try_with(Vec::clone).unwrap_or_default());
        // A load that reads its own cache would otherwise wait for the turn that it holds.
        // A transaction holds a connection, which the loads that have a turn may be waiting for.
        if held.contains(&address) || transaction::is_open() {
            return Ok(call.await);
        }
        let mut turn = turns.try_acquire().ok();
        if turn.is_none() {
            self.monitor.add(Count::ThrottledLoads, 1);
            turn = timeout(self.timeout, turns.acquire()).await.map_err(|_| self.no_turn())?.ok();
        }
        held.push(address);
        let result = TURNS.scope(held, call).await;
        drop(turn);
        Ok(result)
    }

    /// Runs `call` as if it had a turn, so that no caller has to wait for it.
    pub(crate) async fn without_turn<T>(&self, call: impl Future<Output = T>) -> T {
        TURNS.scope(vec![self.address()], call).await
    }

    /// Whether a new load would have to wait.
    pub(crate) fn is_saturated(&self) -> bool {
        self.turns.as_ref().is_some_and(|turns| turns.available_permits() == 0)
    }

    /// Tells this cache from all others in the process.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn no_turn(&self) -> Error {
        let cause = format!(
            "a load waited longer than `load_timeout` ({:?}) under `max_concurrent_loads`",
            self.timeout
        );
        self.monitor.error(ErrorKind::Timeout, cause)
    }
}
