//! What happened in one run.

pub mod journal;

use crate::{
    linearizability::FreshRead,
    units::{InstanceId, Key, Millis, Moment, Version},
};

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub replica_lag: Millis,
    pub reads: Vec<Read>,
    /// They are among the `reads` too.
    pub fresh_reads: Vec<FreshRead>,
    pub writes: Vec<Write>,
    pub fills: Vec<Fill>,
    pub stampedes: Vec<Stampede>,
    pub deafness: Vec<Deafness>,
    /// In the order of their beginnings.
    pub impairments: Vec<Impairment>,
    pub crashes: Vec<(InstanceId, Millis)>,
    /// In order. A restart from a snapshot is not among them, since it excuses no old value.
    pub failovers: Vec<Rollback>,
    /// When the store restarted from a snapshot.
    pub restores: Vec<Millis>,
    /// When the store dropped whatever a key held.
    pub losses: Vec<(Key, Millis)>,
    /// Values of a plain `set` that a newer commit had overtaken when they reached the store.
    pub overtaken_sets: Vec<(Key, Version)>,
    /// From when until when a request could fail, or a lease be taken away.
    pub trouble: Vec<(Millis, Millis)>,
    pub journal: journal::Log,
    pub notes: Vec<Look>,
    pub profiles: Vec<ProfileRead>,
    /// How many hits were audited, and what the audit took for stale although no write was at fault.
    pub audited: u64,
    pub alarms: Vec<String>,
    /// Failures that no fault explains.
    pub failures: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Read {
    pub instance: InstanceId,
    pub key: Key,
    pub began: Moment,
    pub ended: Millis,
    /// Whether it was of a page or a book, which shows that row.
    pub is_derived: bool,
    /// For "missing", the newest version that was a deletion.
    pub version: Version,
}

#[derive(Debug, Default, PartialEq)]
pub struct Write {
    pub instance: InstanceId,
    pub key: Key,
    pub fence: Option<Fence>,
    pub commit: Option<(Version, Millis)>,
    /// Whether the store had an entry for the key at the commit, where a fence should have stood.
    pub exposed: bool,
    /// When the call returned, with the commit behind it.
    pub returned: Option<Moment>,
    pub ending: Option<(Ending, Millis)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fence {
    pub asked: Millis,
    /// When the write to the source began.
    pub passed: Millis,
    /// Whether the cache said that the fence was in place and announced.
    pub claimed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Applied,
    Queued,
    /// The cache has begun the change, and nobody saw how it ended.
    Unobserved,
    /// A fenced write failed or was dropped.
    UnknownFate,
    /// No cache was told of it, so that only the TTL ends the old value.
    Untold,
}

/// A loaded value that the store accepted.
#[derive(Debug, PartialEq)]
pub struct Fill {
    pub key: Key,
    pub loaded: Moment,
    pub last_eviction: Moment,
}

/// All instances missing at once on a key that is never written.
#[derive(Debug, PartialEq)]
pub struct Stampede {
    pub began: Millis,
    pub ended: Millis,
    pub loads: usize,
}

/// A time in which an instance heard no events.
#[derive(Debug, PartialEq)]
pub struct Deafness {
    pub instance: InstanceId,
    pub began: Millis,
    pub noticed: Millis,
    pub ended: Millis,
}

/// A time in which an instance may have been unable to reach the store or the bus.
#[derive(Debug, PartialEq)]
pub struct Impairment {
    pub instance: InstanceId,
    pub began: Millis,
    pub ended: Millis,
}

/// `at` that time, the store went back `to` an earlier one.
#[derive(Debug, PartialEq)]
pub struct Rollback {
    pub to: Millis,
    pub at: Millis,
}

/// A look at a note, and the last write of it that had returned by then.
#[derive(Debug, PartialEq)]
pub struct Look {
    pub instance: InstanceId,
    pub write: NoteWrite,
    pub at: Millis,
    /// What the cache gave, and what the store held before that read.
    pub read: Option<Version>,
    pub stored: Option<Version>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NoteWrite {
    /// Counts the writes, evictions too.
    pub version: Version,
    /// Whether it was a `set` that said `Applied`.
    pub must_stay: bool,
    pub began: Millis,
    pub ended: Millis,
}

/// What a reader got, and what the source had at that version.
#[derive(Debug, PartialEq)]
pub struct ProfileRead {
    pub got: String,
    pub source: String,
}
