//! What one commit makes stale, in bounded memory.

use std::collections::{BTreeMap, HashSet};

/// For the keys of all unfinished commits. Past it, the stream waits.
pub(crate) const MOST_BYTES_HELD: usize = 32 << 20;
/// For those of one commit, which is about 100,000 short keys. Past it, their cache is cleared instead.
pub(crate) const MOST_BYTES_OF_ONE: usize = 6 << 20;
const BYTES_BESIDE_A_KEY: usize = 56;
/// For the futures of a commit, or of several that were merged. Each of those keeps a place in the ledger.
const BYTES_BESIDE_A_COMMIT: usize = 2048;
const BYTES_OF_A_MERGED_COMMIT: usize = 64;

pub(super) enum Stale {
    Keys(HashSet<String>),
    /// With the reason, which completes "clearing the cache, because ...".
    Everything(&'static str),
}

#[derive(Default)]
pub(crate) struct Changes {
    /// By the target's number.
    pub(super) stale: BTreeMap<usize, Stale>,
    key_bytes: usize,
    /// How many further commits it stands for.
    merged: usize,
    /// The most targets that one of those commits has.
    widest: usize,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.stale.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.key_bytes + BYTES_BESIDE_A_COMMIT + self.merged * BYTES_OF_A_MERGED_COMMIT
    }

    /// The most targets that a single commit among these has changed.
    pub(super) fn most_targets(&self) -> usize {
        if self.merged == 0 { self.stale.len() } else { self.widest }
    }

    pub(crate) fn clears(&self, target: usize) -> bool {
        matches!(self.stale.get(&target), Some(Stale::Everything(_)))
    }

    pub(crate) fn has_clear(&self) -> bool {
        self.stale.keys().any(|target| self.clears(*target))
    }

    pub(crate) fn evict(&mut self, target: usize, key: String) {
        self.add(target, key);
        if self.key_bytes > MOST_BYTES_OF_ONE {
            self.clear_largest("a transaction has changed too many rows to hold their keys");
        }
    }

    /// The result needs no more memory than both did.
    pub(crate) fn merge(&mut self, other: Self) {
        self.widest = self.most_targets().max(other.most_targets());
        self.merged += other.merged + 1;
        for (target, stale) in other.stale {
            match stale {
                Stale::Keys(keys) => keys.into_iter().for_each(|key| self.add(target, key)),
                Stale::Everything(reason) => self.clear(target, reason),
            }
        }
    }

    fn add(&mut self, target: usize, key: String) {
        let bytes = weight(&key);
        if let Stale::Keys(keys) =
            self.stale.entry(target).or_insert_with(|| Stale::Keys(HashSet::new()))
            && keys.insert(key)
        {
            self.key_bytes += bytes;
        }
    }

    pub(crate) fn clear(&mut self, target: usize, reason: &'static str) {
        let replaced = self.stale.insert(target, Stale::Everything(reason));
        self.key_bytes -= replaced.as_ref().map_or(0, Stale::bytes);
    }

    /// Frees the memory of the target that has the most.
    pub(crate) fn clear_largest(&mut self, reason: &'static str) {
        if let Some((&target, _)) = self.stale.iter().max_by_key(|(_, stale)| stale.bytes()) {
            self.clear(target, reason);
        }
    }
}

impl Stale {
    fn bytes(&self) -> usize {
        match self {
            Self::Keys(keys) => keys.iter().map(|key| weight(key)).sum(),
            Self::Everything(_) => 0,
        }
    }
}

fn weight(key: &str) -> usize {
    key.len() + BYTES_BESIDE_A_KEY
}
