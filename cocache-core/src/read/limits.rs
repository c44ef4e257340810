//! `load_timeout` and `max_concurrent_loads`, around each call of the user's code.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use cocache_api::{Error, ErrorKind};
use futures_util::FutureExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::unconstrained,
    time::timeout,
};

use super::database::{Borrower, Database, Offer, Turn};
use crate::{
    observe::{Count, Monitor},
    settings::Settings,
    tasks::boxed,
    transaction,
};

tokio::task_local! {
    static TURNS: Turns;
}

/// What the loads around the current future hold.
#[derive(Clone)]
pub(super) struct Turns {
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
    /// Lets `work` run on the caller's, in whichever task it runs.
    pub(super) fn carried<F: Future>(work: F) -> impl Future<Output = F::Output> {
        TURNS.scope(TURNS.try_with(Self::clone).unwrap_or_else(|_| Self::new(Vec::new())), work)
    }

    fn held() -> Vec<usize> {
        TURNS.try_with(|turns| turns.held.clone()).unwrap_or_default()
    }

    fn new(held: Vec<usize>) -> Self {
        Self { held, spare: Arc::new(Semaphore::new(1)) }
    }
}

pub(crate) struct LoadLimits {
    timeout: Duration,
    turns: Option<Semaphore>,
    database: Option<Database>,
    pub(super) monitor: Arc<Monitor>,
}

impl LoadLimits {
    pub(crate) fn new(
        settings: &Settings,
        database: Option<Database>,
        monitor: Arc<Monitor>,
    ) -> Self {
        let turns = settings
            .max_concurrent_loads
            .map(|loads| Semaphore::new(loads.min(Semaphore::MAX_PERMITS)));
        Self { timeout: settings.load_timeout, turns, database, monitor }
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
        if self.turns.is_none() && self.database.is_none() {
            return Ok(call.await);
        }
        // In this order, so that loads which their own cache holds back do not keep others from the database.
        let turns = async { (self.own_turn().await, self.database_turn().await) };
        let turns = self.counting_a_wait(turns);
        let (own, database) = timeout(self.timeout, turns).await.map_err(|_| self.no_turn())?;
        Ok(self.holding(own, Turn::scope(database, call)).await)
    }

    /// Runs `call` in its turn, however long that takes. This is for a cached method whose error
    /// type cannot say that it got none.
    #[cfg(feature = "macros")]
    pub(crate) async fn whenever_in_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let spare = TURNS.try_with(|turns| Arc::clone(&turns.spare)).ok();
        let spare_turn = async { spare.as_ref()?.acquire().await.ok() };
        let turn = tokio::select! {
            biased;
            turn = self.counting_a_wait(self.own_turn()) => turn,
            Some(turn) = spare_turn => Some(turn),
        };
        // This wait has an end, since a load that has spawned this call's task cannot lend its turn to it.
        let database = timeout(self.timeout, self.counting_a_wait(self.database_turn())).await;
        let database =
            database.unwrap_or_else(|_| self.database.as_ref().map(Database::extra_turn));
        self.holding(turn, Turn::scope(database, call)).await
    }

    /// The loads that have this cache's turns may be queued at a database. So whoever waits for them passes
    /// on to them the turns that it could run on there.
    async fn own_turn(&self) -> Option<SemaphorePermit<'_>> {
        let pass_on = async {
            let to = Borrower { cache: self.address(), read: None };
            let _offer = Turn::current().map(|turn| Offer::new(to, turn));
            match &self.database {
                Some(database) => boxed(|| database.pass_on(Turns::held(), to)).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            own = self.turn() => own,
            never = pass_on => match never {},
        }
    }

    async fn counting_a_wait<T>(&self, turn: impl Future<Output = T>) -> T {
        let mut turn = pin!(turn);
        if let Some(turn) = unconstrained(&mut turn).now_or_never() {
            return turn;
        }
        self.monitor.add(Count::ThrottledLoads, 1);
        turn.await
    }

    async fn database_turn(&self) -> Option<Arc<Turn>> {
        let database = self.database.as_ref().filter(|_| !transaction::is_open())?;
        Some(boxed(|| database.turn(self.held_with_own())).await)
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
        turns.acquire().await.ok()
    }

    async fn holding<T>(
        &self,
        turn: Option<SemaphorePermit<'_>>,
        call: impl Future<Output = T>,
    ) -> T {
        let Some(_turn) = turn else { return call.await };
        TURNS.scope(Turns::new(self.held_with_own()), call).await
    }

    fn held_with_own(&self) -> Vec<usize> {
        let mut held = Turns::held();
        held.push(self.address());
        held
    }

    /// Runs `call` as if it had a turn, so that no caller has to wait for it.
    pub(crate) async fn without_turn<T>(&self, call: impl Future<Output = T>) -> T {
        let call = Turn::scope(self.database.as_ref().map(Database::extra_turn), call);
        TURNS.scope(Turns::new(vec![self.address()]), call).await
    }

    /// Whether a new load would have to wait.
    pub(crate) fn is_saturated(&self) -> bool {
        self.turns.as_ref().is_some_and(|turns| turns.available_permits() == 0)
            || self.database.as_ref().is_some_and(Database::is_saturated)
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
