//! What a write changes, and what is known of its commit when it ends.

use std::collections::BTreeSet;

use crate::key::StorageKey;

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Commit {
    /// It has committed or rolled back.
    #[default]
    Settled,
    /// It has probably committed, but may be part of a transaction that is still open. The fences
    /// end, and evictions follow at doubling intervals.
    Unconfirmed,
    /// The call failed or was dropped, or its transaction is still open, so the commit may come at
    /// any time. The fences stand for `fence_ttl`, and evictions follow at doubling intervals.
    InDoubt,
}

impl Commit {
    /// An error may be a lost reply, or a timeout on a statement that the database still runs.
    pub(crate) fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Settled } else { Self::InDoubt }
    }
}

/// What a write changes in one cache. Prefixes are those of storage keys.
#[derive(Clone, Default)]
pub(crate) struct Changes {
    pub(crate) keys: BTreeSet<StorageKey>,
    /// The prefixes that are cleared after the commit.
    pub(crate) clears: BTreeSet<StorageKey>,
    /// A prefix for each key that only the write's result can name. If none comes, it is cleared.
    pub(crate) unnamed: Vec<StorageKey>,
}

impl Changes {
    pub(crate) fn of_keys(keys: impl IntoIterator<Item = StorageKey>) -> Self {
        Self { keys: keys.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.prefixes().next().is_none()
    }

    /// The prefixes that may have to be cleared.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &StorageKey> {
        self.clears.iter().chain(&self.unnamed)
    }
}
