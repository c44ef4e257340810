//! Whether the values that an entry was made from still allow it to be served.

use cocache_api::{
    __validity::{Lineage, Watched},
    Tick,
};

use super::{Flags, timeline::Moment};

/// Until when the evictions of its inputs would be heard, unless one of them has been evicted.
#[inline]
pub(super) fn stands_until(lineage: &Lineage) -> Option<Moment> {
    let mut until = Moment::MAX;
    for Watched { upstream, offset, checked, flags } in &lineage.inputs {
        let (trusted_until, latest) = upstream.status();
        Flags::stood(flags, checked, latest).then_some(())?;
        until = until.min(trusted_until.saturating_add_signed(*offset));
    }
    Some(until)
}

/// Whether the evictions of all its inputs are being heard.
pub(super) fn is_trusted(lineage: &Lineage) -> bool {
    lineage.inputs.iter().all(|input| input.upstream.is_trusted())
}

/// Whether all their evictions from before `since` have been applied.
pub(super) fn has_caught_up(lineage: &Lineage, since: Option<Tick>) -> bool {
    since.is_none_or(|since| lineage.inputs.iter().all(|it| it.upstream.has_caught_up(since)))
}

/// Whether no input is known to have been evicted.
pub(crate) fn is_unmarked(lineage: &Lineage) -> bool {
    stands_until(lineage).is_some()
}

/// Whether none can have been, as far as a read has to know that is plain, or `fresh_since` some time.
pub(crate) fn stands(lineage: &Lineage, fresh_since: Option<Tick>) -> bool {
    has_caught_up(lineage, fresh_since) && is_trusted(lineage) && is_unmarked(lineage)
}
