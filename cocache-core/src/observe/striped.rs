use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use super::Sampler;

/// The first threads each own a stripe, and so count without a locked instruction, which would be a
/// tenth of a hit. All later threads share the other stripes.
const OWNED: usize = 64;
const SHARED: usize = 16;

/// Counts local hits without making the cores share a cache line.
pub(super) struct HitCounter([Stripe; OWNED + SHARED]);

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
    #[expect(clippy::inline_always, reason = "it is a part of the hit")]
    #[inline(always)]
    pub(super) fn count(&self, missing: bool) -> bool {
        let thread = thread_number();
        let stripe = &self.0[if thread < OWNED { thread } else { OWNED + thread % SHARED }];
        let hits = &stripe.hits[usize::from(missing)];
        let before = if thread < OWNED {
            let before = hits.load(Relaxed);
            hits.store(before + 1, Relaxed);
            before
        } else {
            hits.fetch_add(1, Relaxed)
        };
        stripe.sampler.picks(before)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_hit_is_lost_with_more_threads_than_stripes() {
        let (counter, threads) = (HitCounter::new(Sampler::default()), 2 * (OWNED + SHARED));
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| (0..10_000).filter(|_| counter.count(false)).count());
            }
        });
        assert_eq!(counter.sum(false), threads as u64 * 10_000);
    }
}
