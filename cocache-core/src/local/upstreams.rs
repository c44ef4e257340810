//! Spares a hit on a derived copy the look at its lineage, which is three allocations away.
//!
//! A cache's values are made from a few other caches. The sum of those caches' evictions only grows, and a copy's
//! slot notes it whenever its flags are found standing. While the sum is the same, they still stand.

use std::sync::{Arc, OnceLock};

use cocache_api::__validity::{Lineage, Upstream, Watched};

use super::{lineage, stripes::SlotStripes, timeline::Moment};

/// In the order in which they were met, each with its [`offset`](Watched::offset). None is ever removed. A copy that
/// is made from one for which there is no room is checked in full each time.
#[derive(Default)]
pub(super) struct Upstreams([OnceLock<(Arc<dyn Upstream>, i64)>; 8]);

impl Upstreams {
    /// Until when the evictions of all of them would be heard, unless the copy in `slot` has to be checked.
    #[inline]
    pub(super) fn unchanged_until(&self, slot: &SlotStripes) -> Option<Moment> {
        // The note comes first. No part of a later sum is smaller, so an equal sum has equal parts.
        let checked = slot.checked();
        let (until, evictions) = self.status();
        (checked == evictions).then_some(until)
    }

    /// [`lineage::stands_until`], which leaves a note in `slot`. The sum is taken first, so that the check covers it.
    #[cold]
    pub(super) fn check(&self, lineage: &Lineage, slot: Option<&SlotStripes>) -> Option<Moment> {
        let slot = slot.filter(|_| lineage.inputs.iter().all(|input| self.add(input)));
        let note = slot.map(|slot| (slot, self.status().1));
        let until = lineage::stands_until(lineage)?;
        if let Some((slot, evictions)) = note {
            slot.note_checked(evictions);
        }
        Some(until)
    }

    /// The sum starts at 1, since a new slot has 0.
    #[inline]
    fn status(&self) -> (Moment, u64) {
        let (mut until, mut evictions) = (Moment::MAX, 1);
        for (upstream, offset) in self.0.iter().map_while(OnceLock::get) {
            let (trusted_until, latest) = upstream.status();
            until = until.min(trusted_until.saturating_add_signed(*offset));
            evictions += latest;
        }
        (until, evictions)
    }

    /// Returns whether it is among them now.
    fn add(&self, Watched { upstream, offset, .. }: &Watched) -> bool {
        let new = || (Arc::clone(upstream), *offset);
        self.0.iter().any(|place| Arc::ptr_eq(&place.get_or_init(new).0, upstream))
    }
}
