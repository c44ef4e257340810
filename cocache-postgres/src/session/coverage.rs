//! Each rule's table as it was last seen, and the clears that are owed for what the stream lacks.

use std::time::Duration;

use tokio::time::Instant;

use crate::setup::Membership;

/// What is known of the changes before a session, under one rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Past {
    Applied,
    /// They were applied, but so lately that a failover could lose it, and the slot cannot make up for it.
    AtRisk,
    Missed,
}

pub(super) struct Coverage {
    /// By the rule's number, as are `owed` and `last_clears`.
    memberships: Vec<Membership>,
    /// How many clears have begun and not ended.
    owed: Vec<u32>,
    /// Counts the changes of `memberships`.
    generation: u64,
    last_clears: Vec<Option<Instant>>,
}

impl Coverage {
    pub(super) fn new(memberships: Vec<Membership>, pasts: &[Past]) -> Self {
        let owed = pasts.iter().map(|past| (*past == Past::Missed).into()).collect();
        let last_clears =
            pasts.iter().map(|past| (*past == Past::AtRisk).then(Instant::now)).collect();
        Self { memberships, owed, generation: 0, last_clears }
    }

    pub(super) fn memberships(&self) -> &[Membership] {
        &self.memberships
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// Returns the rules whose table has changed, each of which now owes a clear.
    pub(super) fn update(&mut self, found: Vec<Membership>) -> Vec<usize> {
        let changed: Vec<_> =
            (0..found.len()).filter(|&rule| found[rule] != self.memberships[rule]).collect();
        for &rule in &changed {
            self.owed[rule] += 1;
        }
        self.generation += u64::from(!changed.is_empty());
        self.memberships = found;
        changed
    }

    pub(super) fn cleared(&mut self, rules: &[usize]) {
        for &rule in rules {
            self.owed[rule] -= 1;
            self.last_clears[rule] = Some(Instant::now());
        }
    }

    /// The table of each rule that owes no clear.
    pub(super) fn settled(&self) -> Vec<Option<Membership>> {
        self.memberships
            .iter()
            .zip(&self.owed)
            .map(|(it, owed)| (*owed == 0).then(|| it.clone()))
            .collect()
    }

    /// The rules that were cleared within `time`.
    pub(super) fn cleared_within(&self, time: Duration) -> Vec<usize> {
        let is_recent =
            |rule: &usize| self.last_clears[*rule].is_some_and(|at| at.elapsed() < time);
        (0..self.last_clears.len()).filter(is_recent).collect()
    }
}
