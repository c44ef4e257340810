use std::collections::BTreeMap;

use cocache_core::Position;

use crate::units::{Key, Moment};

/// An update's place in [`Log::puts`].
pub type UpdateId = usize;

/// The sink refuses an update whose id leaves such a remainder, so that a batch may have several.
pub fn is_poison(id: UpdateId) -> bool {
    (7..10).contains(&(id % 19))
}

/// What happened to the journals, and what the table holds.
#[derive(Debug, Default, PartialEq)]
pub struct Log {
    pub puts: Vec<Call>,
    pub adds: Vec<Call>,
    /// For each key, its updates in the order in which they were applied.
    pub applied: BTreeMap<Key, Vec<UpdateId>>,
    pub totals: BTreeMap<Key, i64>,
    pub positions: BTreeMap<String, Position>,
    pub dead_letters: Vec<UpdateId>,
    /// What each counter read in the end.
    pub last_reads: Vec<(Key, i64)>,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub key: Key,
    pub began: Moment,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// When the call returned, and the total that an `add` gave.
    Accepted(Moment, i64),
    NotApplied,
    /// It failed in doubt, or was dropped.
    Unknown,
}
