//! What one commit makes stale, in bounded memory.

use std::collections::{BTreeMap, HashSet};

/// For the keys of all unfinished commits. Past it, the stream waits.
pub(super) const MOST_BYTES_HELD: usize = 32 << 20;
/// For those of one commit, which is about 100,000 short keys. Past it, their cache is cleared instead.
pub(super) const MOST_BYTES_OF_ONE: usize = 6 << 20;
const BYTES_BESIDE_A_KEY: usize = 56;
const BYTES_BESIDE_A_COMMIT: usize = 2048;

pub(super) enum Stale {
    Keys(HashSet<String>),
    /// With the reason, which completes "clearing the cache, because ...".
    Everything(&'static str),
}

#[derive(Default)]
pub(super) struct Changes {
    /// By the target's number.
    pub(super) stale: BTreeMap<usize, Stale>,
    key_bytes: usize,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.stale.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.key_bytes + BYTES_BESIDE_A_COMMIT
    }

    pub(super) fn clears(&self, target: usize) -> bool {
        matches!(self.stale.get(&target), Some(Stale::Everything(_)))
    }

    pub(super) fn evict(&mut self, target: usize, key: String) {
        let bytes = weight(&key);
        if let Stale::Keys(keys) =
            self.stale.entry(target).or_insert_with(|| Stale::Keys(HashSet::new()))
            && keys.insert(key)
        {
            self.key_bytes += bytes;
        }
        if self.key_bytes > MOST_BYTES_OF_ONE {
            self.clear_largest("a transaction has changed too many rows to hold their keys");
        }
    }

    pub(super) fn clear(&mut self, target: usize, reason: &'static str) {
        let replaced = self.stale.insert(target, Stale::Everything(reason));
        self.key_bytes -= replaced.as_ref().map_or(0, Stale::bytes);
    }

    /// Frees the memory of the target that has the most.
    pub(super) fn clear_largest(&mut self, reason: &'static str) {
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
