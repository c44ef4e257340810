//! What a run counts in, and the row that it caches.

pub type Key = usize;

pub type Millis = u64;

/// Counts the commits of one key.
pub type Version = usize;

/// The version of a row that only its own transaction may see.
pub const UNCOMMITTED: Version = Version::MAX;

/// An instance that crashes comes back under a new number.
pub type InstanceId = usize;

/// A point in a run. Many steps happen in the same millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub millis: Millis,
    pub step: u64,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Key,
    pub version: Version,
    pub loaded: Moment,
}
