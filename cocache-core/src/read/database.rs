//! One limit on the loads of all caches that share a database.
//!
//! A page's load reads rows through another cache, whose loads need a turn too. If pages held all turns, they
//! would wait for ever. So a load *lends* its turn, to one at a time, to the loads that it is waiting for: those
//! inside it, and those of other callers to whom it has made an [`Offer`].
//!
//! It never gives its turn back meanwhile. It may hold a connection, and further pages would then take the rest.

use std::{convert::Infallible, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::reentry::Enclosing;
use crate::observable::Observable;

tokio::task_local! {
    /// That of the innermost load which has one.
    static TURN: Option<Arc<Turn>>;
}

/// The loads of one cache, by the address of its limits: those of one read, or all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Borrower {
    pub(super) cache: usize,
    pub(super) read: Option<u64>,
}

type Offers = Vec<(Borrower, Arc<Turn>)>;

#[derive(Clone)]
pub(crate) struct Database {
    /// A turn can be lent to loads of the same rank or a lower one. So a load that has a turn waits only at
    /// databases of a higher rank, and two cannot block each other.
    rank: usize,
    turns: Arc<Semaphore>,
    /// One list for all databases.
    offers: Arc<Observable<Offers>>,
}

/// One load's right to use a database.
pub(super) struct Turn {
    rank: usize,
    offers: Arc<Observable<Offers>>,
    /// Has one permit, which is taken while the turn is lent.
    loan: Arc<Semaphore>,
    _permit: Option<OwnedSemaphorePermit>,
    /// That one stays taken even if its load ends first.
    _lender: Option<Arc<Turn>>,
}

impl Database {
    /// One for each limit, in the order of their ranks.
    pub(crate) fn all(limits: impl Iterator<Item = usize>) -> impl Iterator<Item = Self> {
        let offers = Arc::default();
        limits.enumerate().map(move |(rank, loads)| {
            let turns = Semaphore::new(loads.min(Semaphore::MAX_PERMITS)).into();
            Self { rank, turns, offers: Arc::clone(&offers) }
        })
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.turns.available_permits() == 0
    }

    /// Waits for a turn, for a load that has its turn in these `caches`.
    pub(super) async fn turn(&self, caches: Vec<usize>) -> Arc<Turn> {
        tokio::select! {
            biased;
            turn = self.borrow(caches) => turn,
            permit = Arc::clone(&self.turns).acquire_owned() => self.new_turn(permit.ok()),
        }
    }

    /// A turn beyond the limit.
    pub(super) fn extra_turn(&self) -> Arc<Turn> {
        self.new_turn(None)
    }

    fn new_turn(&self, permit: Option<OwnedSemaphorePermit>) -> Arc<Turn> {
        let (offers, loan) = (Arc::clone(&self.offers), Semaphore::new(1).into());
        Arc::new(Turn { rank: self.rank, offers, loan, _permit: permit, _lender: None })
    }

    /// Takes the turn of the load around the current future, or one that is offered to its read or to one of `caches`.
    async fn borrow(&self, caches: Vec<usize>) -> Arc<Turn> {
        let mut lenders: Vec<_> =
            Turn::current().into_iter().filter(|it| it.rank >= self.rank).collect();
        let mut loans: FuturesUnordered<_> = lenders.iter().cloned().map(Turn::lend).collect();
        loop {
            let lender = tokio::select! {
                biased;
                Some(turn) = loans.next() => return turn,
                lender = self.next_lender(&caches, &lenders) => lender,
            };
            loans.push(Arc::clone(&lender).lend());
            lenders.push(lender);
        }
    }

    /// Offers `to` others each turn that is offered to the current future's read, or to one of `caches`.
    pub(super) async fn pass_on(&self, caches: Vec<usize>, to: Borrower) -> Infallible {
        let (mut lenders, mut offers) = (Vec::new(), Vec::new());
        loop {
            let lender = self.next_lender(&caches, &lenders).await;
            offers.push(Offer::new(to, Arc::clone(&lender)));
            lenders.push(lender);
        }
    }

    /// Waits for such an offer of a turn that is not `known` yet.
    async fn next_lender(&self, caches: &[usize], known: &[Arc<Turn>]) -> Arc<Turn> {
        let enclosing = Enclosing::current();
        let is_ours = |to: Borrower| {
            to.read.map_or(caches.contains(&to.cache), |read| enclosing.has((to.cache, read)))
        };
        let next = |offers: &Offers| {
            let ours = offers.iter().filter(|(to, turn)| turn.rank >= self.rank && is_ours(*to));
            let is_known = |turn| known.iter().any(|other| Arc::ptr_eq(turn, other));
            ours.map(|(_, turn)| turn).find(|turn| !is_known(turn)).cloned()
        };
        loop {
            self.offers.wait_for(|offers| next(offers).is_some()).await;
            if let Some(lender) = self.offers.read(next) {
                return lender;
            }
        }
    }
}

impl Turn {
    /// Runs `load`, which has this `turn` or needs none.
    pub(super) fn scope<F: Future>(
        turn: Option<Arc<Self>>,
        load: F,
    ) -> impl Future<Output = F::Output> {
        TURN.scope(turn.or_else(Self::current), load)
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        TURN.try_with(Clone::clone).ok().flatten()
    }

    async fn lend(self: Arc<Self>) -> Arc<Self> {
        let permit = Arc::clone(&self.loan).acquire_owned().await.ok();
        let (rank, offers, loan) = (self.rank, Arc::clone(&self.offers), Semaphore::new(1).into());
        Arc::new(Self { rank, offers, loan, _permit: permit, _lender: Some(self) })
    }
}

/// While it lives, a turn can be borrowed by loads that its holder is waiting for.
pub(super) struct Offer(Borrower, Arc<Turn>);

impl Offer {
    pub(super) fn new(to: Borrower, turn: Arc<Turn>) -> Self {
        turn.offers.modify(|offers| offers.push((to, Arc::clone(&turn))));
        Self(to, turn)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let is_this = |(to, turn): &(Borrower, _)| *to == self.0 && Arc::ptr_eq(turn, &self.1);
        self.1.offers.modify(|offers| {
            drop(offers.iter().position(is_this).map(|at| offers.remove(at)));
        });
    }
}
