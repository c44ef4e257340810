//! How one instance's link is doing.

use std::{collections::BTreeSet, sync::Arc};

use cocache_api::{Token, WeakSubscriber};

use crate::units::Millis;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weather {
    #[default]
    Calm,
    /// Requests fail at once.
    Down,
    /// Requests and answers are lost, and requests arrive long after they timed out.
    Stormy,
}

#[derive(Default)]
pub struct State {
    pub(super) store: Weather,
    pub(super) bus: Weather,
    pub(super) deaf: bool,
    /// Counts the gaps in the subscription, so that no heartbeat spans one.
    pub(super) gaps: u64,
    /// The server that the commands last went to, and the one that the subscription is on.
    pub(super) known_server: usize,
    pub(super) subscribed_to: usize,
    pub(super) frozen_until: Millis,
    /// Whether the connection for commands has been closed behind the instance's back.
    pub connection_closed: bool,
    pub crashed: bool,
    /// The keys whose last write has failed.
    pub(super) unsent: BTreeSet<Arc<str>>,
    /// The ids of the records that it has stored, until it has made its copy of each.
    pub filled: BTreeSet<Token>,
    pub(super) subscribers: Vec<WeakSubscriber>,
}
