//! Which commits are unfinished. They finish in any order, and the slot may pass only the oldest.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use crate::server::Lsn;

pub(super) struct Ledger {
    /// How far the stream has been read, between two transactions.
    read: Lsn,
    /// By the position from which each would be sent again, with the time of its commit.
    unfinished: BTreeMap<Lsn, SystemTime>,
    longest_lag: Duration,
}

/// An unfinished commit.
pub(super) struct Ticket(Lsn);

impl Ledger {
    pub(super) fn new(start: Lsn) -> Self {
        Self { read: start, unfinished: BTreeMap::new(), longest_lag: Duration::ZERO }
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

    /// A stream that starts there sends every unfinished commit again.
    pub(super) fn done(&self) -> Lsn {
        self.unfinished.keys().next().copied().unwrap_or(self.read)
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
        let mut ledger = Ledger::new(5);
        let [first, second] =
            [10, 20].map(|start| ledger.open((start, start + 1), SystemTime::now()));
        ledger.pass(99);
        ledger.close(second);
        assert_eq!(ledger.done(), 10);
        ledger.close(first);
        assert_eq!(ledger.done(), 99);
    }
}
