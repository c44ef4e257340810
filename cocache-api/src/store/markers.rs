use std::time::SystemTime;

use crate::{BoxFuture, Error, Partition, TtlAt};

/// A note that a cache leaves on a server. A restart from a snapshot brings back an old one, which
/// tells the cache that evicted entries may be back too.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// The [`run_id`](ServerState::run_id) of the server that it was written on.
    pub run_id: String,
    /// When it was written, by that server's clock.
    pub written_at: SystemTime,
    /// When it expires, by that server's clock.
    pub expires_at: TtlAt,
}

impl Marker {
    /// One with these three fields.
    pub fn new(run_id: impl Into<String>, written_at: SystemTime, expires_at: TtlAt) -> Self {
        Self { run_id: run_id.into(), written_at, expires_at }
    }
}

/// What one server says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerState {
    /// Names this run of the server's process. It has no spaces, and a restart changes it.
    pub run_id: String,
    /// When the process started, by its own clock, to within a second.
    pub started_at: SystemTime,
    /// The present, by its own clock.
    pub now: SystemTime,
    /// Whether it logs every write to disk, so that a restart loses only the last moments.
    pub logs_writes: bool,
    /// The marker that it holds.
    pub marker: Option<Marker>,
}

impl ServerState {
    /// A server that holds no marker, and keeps no log of its writes.
    pub fn new(run_id: impl Into<String>, started_at: SystemTime, now: SystemTime) -> Self {
        Self { run_id: run_id.into(), started_at, now, logs_writes: false, marker: None }
    }
}

/// The state of each partition's server, or why it is not known.
pub type ServerStates = Vec<(Partition, Result<ServerState, Error>)>;

/// For a store that can go back in time, through a restart from disk or a failover.
///
/// It keeps one [`Marker`] for each name and partition, saves and replicates it with the entries,
/// and never lets a `clear` remove it. The store's bus has to call
/// [`on_failover`](crate::CacheEvictedSubscriber::on_failover) when a server has changed.
pub trait MarkerStore: Send + Sync {
    /// Asks every partition's server. [`Unsupported`](crate::ErrorKind::Unsupported) for a
    /// partition makes the cache go on without this safeguard there.
    fn read_markers<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
    ) -> BoxFuture<'f, Result<ServerStates, Error>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f;

    /// Replaces the marker on the server whose `run_id` it has. It must never reach another.
    fn write_marker<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
        partition: Partition,
        marker: Marker,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f;
}
