//! One bound in bytes for the local tiers of several caches.
//!
//! No cache has a fixed share. When they near the bound together, the largest has to shrink, and drops what
//! its own policy values least. The others may grow meanwhile, so busy caches end up with even shares.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicI64, Ordering::SeqCst},
};

use parking_lot::Mutex;

/// A local tier without its value type.
pub(crate) trait Spender: Send + Sync {
    fn bytes(&self) -> u64;

    /// Lowers its capacity to a little less than it holds.
    fn tighten(&self);

    /// Raises its capacity by a step, up to its own bound.
    fn loosen(&self);
}

pub(crate) struct Budget {
    max_bytes: u64,
    /// How many more bytes may be added before the tiers have to be summed up again.
    credit: AtomicI64,
    spenders: Mutex<Vec<Weak<dyn Spender>>>,
}

impl Budget {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, credit: AtomicI64::new(0), spenders: Mutex::default() }
    }

    pub(crate) fn add(&self, spender: Weak<dyn Spender>) {
        self.spenders.lock().push(spender);
    }

    /// Call it after a copy of this size has been added.
    pub(super) fn spend(&self, bytes: u64) {
        if self.credit.fetch_sub(signed(bytes), SeqCst) < signed(bytes) {
            self.balance();
        }
    }

    fn balance(&self) {
        let mut list = self.spenders.lock();
        list.retain(|spender| spender.strong_count() > 0);
        let spenders: Vec<Arc<_>> = list.iter().filter_map(Weak::upgrade).collect();
        let used = || spenders.iter().map(|spender| spender.bytes()).sum::<u64>();
        let (credit, step) = (self.credit.load(SeqCst), self.max_bytes / 16);
        let mut is_tightened = vec![false; spenders.len()];
        while used() > self.max_bytes - step
            && let Some(largest) = (0..spenders.len()).max_by_key(|at| spenders[*at].bytes())
        {
            spenders[largest].tighten();
            is_tightened[largest] = true;
        }
        for (spender, _) in spenders.iter().zip(is_tightened).filter(|(_, tightened)| !tightened) {
            spender.loosen();
        }
        // No more than a step, so that a tier which was tightened is soon loosened if there is room.
        let room = self.max_bytes.saturating_sub(used()).min(step);
        self.credit.fetch_add(signed(room).saturating_sub(credit), SeqCst);
    }
}

fn signed(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}
