//! Which commits are unfinished. They finish in any order, and the slot may pass only the oldest.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use pgwire_replication::Lsn;

pub(super) struct Ledger {
    /// How far the stream has been read, between two transactions.
    read: Lsn,
    /// By the position from which each would be sent again, with the time of its commit.
    unfinished: BTreeMap<Lsn, SystemTime>,
    /// Until the clears for what was missed are done, nothing may be confirmed.
    is_caught_up: bool,
    longest_lag: Duration,
}

/// An unfinished commit.
pub(super) struct Ticket(Lsn);

impl Ledger {
    pub(super) fn new(confirmed: Lsn) -> Self {
        Self {
            read: confirmed,
            unfinished: BTreeMap::new(),
            is_caught_up: false,
            longest_lag: Duration::ZERO,
        }
    }

    /// Nothing up to `position` is left to read.
    pub(super) fn pass(&mut self, position: Lsn) {
        self.read = self.read.max(position);
    }

    /// For a commit whose record lies from `start` to `end`.
    pub(super) fn open(&mut self, (start, end): (Lsn, Lsn), committed_at: SystemTime) -> Ticket {
        self.unfinished.insert(start, committed_at);
        self.pass(end);
        Ticket(start)
    }

    pub(super) fn close(&mut self, Ticket(start): Ticket) {
        let lag = self.unfinished.remove(&start).and_then(|at| at.elapsed().ok());
        self.longest_lag = self.longest_lag.max(lag.unwrap_or_default());
    }

    pub(super) fn catch_up(&mut self) {
        self.is_caught_up = true;
    }

    /// A stream that starts there sends every unfinished commit again.
    pub(super) fn confirmable(&self) -> Option<Lsn> {
        self.is_caught_up.then(|| self.unfinished.keys().next().copied().unwrap_or(self.read))
    }

    /// The longest since this was last asked.
    pub(super) fn take_lag(&mut self) -> Duration {
        let oldest = self.unfinished.values().next().and_then(|at| at.elapsed().ok());
        std::mem::take(&mut self.longest_lag).max(oldest.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_before_the_oldest_unfinished_commit_is_confirmed() {
        let mut ledger = Ledger::new(Lsn(5));
        let [first, second] =
            [10, 20].map(|start| ledger.open((Lsn(start), Lsn(start + 1)), SystemTime::now()));
        ledger.pass(Lsn(99));
        assert_eq!(ledger.confirmable(), None);
        ledger.catch_up();
        ledger.close(second);
        assert_eq!(ledger.confirmable(), Some(Lsn(10)));
        ledger.close(first);
        assert_eq!(ledger.confirmable(), Some(Lsn(99)));
    }
}
