//! What the connections of one service share.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, AtomicUsize},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;

/// What a [`Managed`](crate::Managed) service does that a plain Redis does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// Plain reads go to a replica that is [`lag`](crate::Managed::set_lag) behind, at first 30 ms.
    ReadsFromReplica,
    /// Connections stay open through a [failover](crate::Managed::fail_over), and `INFO` shows nothing of it.
    HidesFailovers,
    /// The same, and `INFO` has an uptime but no `run_id`.
    NoRunId,
    /// The keys in the upper half of the hash slots are on a second shard, which has no part in a hidden
    /// failover and whose events nobody hears. A script's keys have to be in one slot.
    HidesShards,
    /// `CONFIG` is an unknown command.
    NoConfig,
    /// A connection needs a [token](crate::Managed::token), and is closed when that ends.
    ExpiringTokens,
    /// `HELLO` is an unknown command.
    Resp2Only,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) behaviour: Behaviour,
    /// Its port.
    pub(super) master: watch::Sender<u16>,
    pub(super) replica: Option<u16>,
    pub(super) second_shard: Option<u16>,
    /// `None` while the replica gets nothing.
    pub(super) lag: watch::Sender<Option<Duration>>,
    pub(super) hides_replicas: AtomicBool,
    /// Each with its end.
    pub(super) tokens: Mutex<HashMap<String, Instant>>,
    /// The reply to this command is held back until its client has sent more. A failover follows.
    pub(super) fails_over_after: Mutex<Option<&'static str>>,
    pub(super) expired_connections: AtomicUsize,
    pub(super) refused_across_slots: AtomicUsize,
}
