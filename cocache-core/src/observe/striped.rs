use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

const STRIPES: usize = 32;

/// Counts local hits without making the cores share a cache line.
#[derive(Default)]
pub(super) struct HitCounter([Stripe; STRIPES]);

/// Hits on values, and on missing entries.
#[derive(Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; 2]);

impl HitCounter {
    #[inline]
    pub(super) fn count(&self, missing: bool) {
        self.0[thread_number() % STRIPES].0[usize::from(missing)].fetch_add(1, Relaxed);
    }

    pub(super) fn sum(&self, missing: bool) -> u64 {
        self.0.iter().map(|stripe| stripe.0[usize::from(missing)].load(Relaxed)).sum()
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
