//! Spares a hit the look at its tags' flags, each of which is in an allocation of its own.
//!
//! Each tag belongs to one stripe, which notes the latest eviction among its tags. A copy's slot names the
//! stripes of its tags. The hit looks at the flags only if one of those has moved since the last look.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
};

use cocache_api::__validity::Flag;
use foldhash::fast::FixedState;

use crate::sync::AtomicU64;

const STRIPES: u16 = 1024;
/// It moves with every eviction, for a copy that has more tags than room for stripes.
const ANY_STRIPE: u16 = 0;
/// It never moves, and fills the room that a copy does not need.
const NO_STRIPE: u16 = 1;

pub(super) struct Stripes([AtomicU64; STRIPES as usize]);

impl Stripes {
    /// Evictions are numbered from 1, so a slot that has never been checked is behind every stripe.
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(1)))
    }

    pub(super) fn note_eviction(&self, flag: &Flag, number: u64) {
        for stripe in [stripe_of(flag), ANY_STRIPE] {
            self.0[usize::from(stripe)].store(number, SeqCst);
        }
    }

    #[expect(clippy::inline_always, reason = "it is a part of the hit")]
    #[inline(always)]
    pub(super) fn have_moved(&self, slot: &SlotStripes) -> bool {
        let latest = |at: usize| self.0[usize::from(slot.stripes[at] % STRIPES)].load(SeqCst);
        latest(0).max(latest(1)).max(latest(2).max(latest(3))) > slot.checked.load(Relaxed)
    }
}

/// The stripes of one copy.
pub(super) struct SlotStripes {
    stripes: [u16; 4],
    /// The number of the latest eviction at which its tags were found standing. Zero at first. A cache without tags
    /// uses it for [its inputs](super::upstreams).
    checked: std::sync::atomic::AtomicU64,
}

impl SlotStripes {
    pub(super) fn of(flags: &[Arc<Flag>]) -> Self {
        let mut stripes = [NO_STRIPE; 4];
        if flags.len() > stripes.len() {
            stripes[0] = ANY_STRIPE;
        } else {
            stripes.iter_mut().zip(flags).for_each(|(stripe, flag)| *stripe = stripe_of(flag));
        }
        Self { stripes, checked: 0.into() }
    }

    #[inline]
    pub(super) fn checked(&self) -> u64 {
        self.checked.load(Acquire)
    }

    pub(super) fn note_checked(&self, latest_eviction: u64) {
        self.checked.store(latest_eviction, Release);
    }
}

#[expect(clippy::cast_possible_truncation, reason = "only the low bits pick the stripe")]
fn stripe_of(flag: &Flag) -> u16 {
    let hash = FixedState::default().hash_one(&flag.name) as u16;
    (hash % STRIPES).max(NO_STRIPE + 1)
}
