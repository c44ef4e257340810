//! How one instance's link is doing.

use cocache_api::WeakSubscriber;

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
    pub(super) subscribers: Vec<WeakSubscriber>,
}
