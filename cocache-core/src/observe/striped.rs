use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use super::Sampler;

const STRIPES: usize = 32;

/// Counts local hits without making the cores share a cache line.
pub(super) struct HitCounter([Stripe; STRIPES]);

#[repr(align(128))]
struct Stripe {
    /// Hits on values, and on missing entries.
    hits: [AtomicU64; 2],
    /// A copy on the cache line that a hit has to touch anyway.
    sampler: Sampler,
}

impl HitCounter {
    pub(super) fn new(sampler: Sampler) -> Self {
        Self(std::array::from_fn(|_| Stripe { hits: Default::default(), sampler }))
    }

    /// Returns whether the sampler picks this hit.
    #[inline]
    pub(super) fn count(&self, missing: bool) -> bool {
        let stripe = &self.0[thread_number() % STRIPES];
        stripe.sampler.picks(stripe.hits[usize::from(missing)].fetch_add(1, Relaxed))
    }

    pub(super) fn sum(&self, missing: bool) -> u64 {
        self.0.iter().map(|stripe| stripe.hits[usize::from(missing)].load(Relaxed)).sum()
    }
}

#[inline]
fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}
