//! How far the sink is in one epoch, and how that fits into the one position that it stores.
//!
//! An odd position says that its batch left entries out, which become dead letters. The next batch
//! moves the position on. If a failover then lost those letters and brought the entries back, they
//! would look written. So the sink also keeps the last odd position before its current one.
//!
//! That takes the place of the epoch's number, which the name of the sink's row makes needless. Rows
//! that are shared with format 2 have no such name, and keep the number.

use cocache_api::{Epoch, Position};

#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub(super) epoch: Epoch,
    pub(super) position: Position,
    /// The last position before `position` at which a batch with skips has ended.
    pub(super) earlier_skip: Option<Position>,
}

impl Progress {
    /// From the position that the sink has stored for `epoch`.
    pub(super) fn from_stored(epoch: Epoch, stored: Position) -> Self {
        if epoch.id.is_none() || stored == Position::START || stored.epoch() == epoch.number {
            return Self { epoch, position: stored, earlier_skip: None };
        }
        let at = |id| Position::new(epoch.number, id);
        Self { epoch, position: at(stored.id()), earlier_skip: Some(at(stored.epoch())) }
    }

    /// The position for the sink to store.
    pub(super) fn to_stored(self) -> Position {
        self.earlier_skip.map_or(self.position, |skip| Position::new(skip.id(), self.position.id()))
    }

    /// After a batch that ends at `position`.
    pub(super) fn advance(self, position: Position) -> Self {
        let has_skipped = self.epoch.id.is_some() && self.position.skipped().is_some();
        let earlier_skip = if has_skipped { Some(self.position) } else { self.earlier_skip };
        Self { position, earlier_skip, ..self }
    }
}
