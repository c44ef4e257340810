//! `load_timeout` and `max_concurrent_loads`, around each call of the user's code.

use std::{sync::Arc, time::Duration};

use cocache_api::{Error, ErrorKind};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{
    observe::{Count, Monitor},
    settings::Settings,
    transaction,
};

tokio::task_local! {
    static TURNS: Turns;
}

/// What the loads around the current future hold.
struct Turns {
    /// The addresses of the limits under which they have their turn.
    held: Vec<usize>,
    /// One more turn in any cache, for the calls inside the innermost load. Without it, two caches whose
    /// loads read each other could wait for each other's turns for ever.
    #[cfg_attr(
        not(feature = "macros"),
        expect(dead_code, reason = "only the macro waits for ever")
    )]
    spare: Arc<Semaphore>,
}

impl Turns {
    fn new(held: Vec<usize>) -> Self {
        Self { held, spare: Arc::new(Semaphore::new(1)) }
    }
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
        if self.turns.is_none() {
            return Ok(call.await);
        }
        let turn = timeout(self.timeout, self.turn()).await.map_err(|_| self.no_turn())?;
        Ok(self.holding(turn, call).await)
    }

    /// Runs `call` in its turn, however long that takes. This is for a cached method whose error
    /// type cannot say that it got none.
    #[cfg(feature = "macros")]
    pub(crate) async fn whenever_in_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let spare = TURNS.try_with(|turns| Arc::clone(&turns.spare)).ok();
        let spare_turn = async { spare.as_ref()?.acquire().await.ok() };
        let turn = tokio::select! {
            biased;
            turn = self.turn() => turn,
            Some(turn) = spare_turn => Some(turn),
        };
        self.holding(turn, call).await
    }

    /// `None` if the caller needs none.
    async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let turns = self.turns.as_ref()?;
        // A load that reads its own cache would otherwise wait for the turn that it holds.
        // A transaction holds a connection, which the loads that have a turn may be waiting for.
        if TURNS.try_with(|turns| turns.held.contains(&self.address())) == Ok(true)
            || transaction::is_open()
        {
            return None;
        }
        if let Ok(turn) = turns.try_acquire() {
            return Some(turn);
        }
        self.monitor.add(Count::ThrottledLoads, 1);
        turns.acquire().await.ok()
    }

    async fn holding<T>(
        &self,
        turn: Option<SemaphorePermit<'_>>,
        call: impl Future<Output = T>,
    ) -> T {
        let Some(_turn) = turn else { return call.await };
        let mut held = TURNS.try_with(|turns| turns.held.clone()).unwrap_or_default();
        held.push(self.address());
        TURNS.scope(Turns::new(held), call).await
    }

    /// Runs `call` as if it had a turn, so that no caller has to wait for it.
    pub(crate) async fn without_turn<T>(&self, call: impl Future<Output = T>) -> T {
        TURNS.scope(Turns::new(vec![self.address()]), call).await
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
