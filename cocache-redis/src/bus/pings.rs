//! Heartbeats on demand, by which fresh reads catch up with one subscription.
//!
//! A ping serves all who asked before it was sent. Those who ask while two are in flight share the next.
//!
//! It has two halves: a proof that the server is still a master, since one that has been demoted
//! hears no more events, and a reply on the subscription, which comes after every earlier event. Under RESP3 one
//! command on the subscription is both. In a cluster the proof is for each channel, whose slot may have moved.

use std::{
    collections::VecDeque,
    mem::replace,
    sync::{Arc, Weak},
};

use cocache_api::{CaughtUp, Error, Tick};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, watch};

use super::link::Link;

/// With one, a reader who just misses a ping waits for two round trips. With three, too few share each.
const IN_FLIGHT: usize = 2;
/// Those in flight and the next each have a turn, so that an answer wakes only its own readers.
const TURNS: usize = IN_FLIGHT + 1;

/// The readers' end.
#[derive(Clone)]
pub(super) struct Pings(Arc<Shared>);

/// The session's end. Dropping it fails the readers who wait.
pub(super) struct Pinger {
    shared: Arc<Shared>,
    answers: [watch::Sender<Tick>; TURNS],
}

struct Shared {
    state: Mutex<State>,
    link: Weak<Mutex<Link>>,
    needs_check: Notify,
    /// For each turn, when its last ping that has come back was sent.
    answers: [watch::Receiver<Tick>; TURNS],
}

#[derive(Clone, Copy)]
struct Ping {
    sent: Tick,
    turn: usize,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    in_flight: VecDeque<Ping>,
    next_turn: usize,
    wants_another: bool,
    /// Every event from before this has been delivered.
    heard: Tick,
    /// The server was still a master after this.
    proven: Tick,
    /// The channels whose slots have left this master, or were leaving it, at the last proof.
    moved: Vec<Arc<str>>,
}

impl State {
    fn answered(&self) -> Tick {
        self.heard.min(self.proven)
    }

    /// Starts a ping if one is wanted, and there is room for it. Returns when it counts as sent.
    fn start_if_due(&mut self) -> Option<Tick> {
        if !self.wants_another || self.in_flight.len() == IN_FLIGHT {
            return None;
        }
        let (sent, turn) = (Tick::now(), self.next_turn);
        self.in_flight.push_back(Ping { sent, turn });
        (self.next_turn, self.wants_another) = ((turn + 1) % TURNS, false);
        Some(sent)
    }
}

pub(super) fn channel(link: &Arc<Mutex<Link>>) -> (Pinger, Pings) {
    let (state, needs_check) = Default::default();
    let senders = [(); TURNS].map(|()| watch::Sender::new(Tick::default()));
    let answers = senders.each_ref().map(watch::Sender::subscribe);
    let shared = Arc::new(Shared { state, link: Arc::downgrade(link), needs_check, answers });
    (Pinger { shared: Arc::clone(&shared), answers: senders }, Pings(shared))
}

impl Shared {
    fn send_if_due(&self) {
        let Some(sent) = self.state.lock().start_if_due() else { return };
        // This also wakes the session, which has to poll a request that was only queued.
        if self.link.upgrade().is_some_and(|link| !link.lock().catch_up(sent)) {
            self.needs_check.notify_one();
        }
    }
}

impl Pings {
    pub(super) fn is_closed(&self) -> bool {
        self.0.answers[0].has_changed().is_err()
    }

    /// Returns once a ping that was sent after `since` has come back, and has vouched for `channel`.
    pub(super) async fn catch_up(&self, channel: &str, since: Tick) -> Result<CaughtUp, Error> {
        let caught_up = self.ping(since).await?;
        if self.0.state.lock().moved.iter().any(|moved| **moved == *channel) {
            return Err(Error::unavailable("the channel is moving to another master"));
        }
        Ok(caught_up)
    }

    async fn ping(&self, since: Tick) -> Result<CaughtUp, Error> {
        let (turn, is_first_to_ask) = {
            let mut state = self.0.state.lock();
            if state.answered() > since {
                return Ok(CaughtUp::Already);
            }
            match state.in_flight.iter().find(|ping| ping.sent > since) {
                Some(ping) => (ping.turn, false),
                None => (state.next_turn, !replace(&mut state.wants_another, true)),
            }
        };
        // To wake the session's thread for this would take a third as long as the round trip.
        if is_first_to_ask {
            self.0.send_if_due();
        }
        match self.0.answers[turn].clone().wait_for(|sent| *sent > since).await {
            Ok(_) => Ok(if is_first_to_ask { CaughtUp::Pinged } else { CaughtUp::Waited }),
            Err(_) => Err(Error::unavailable("the subscription to Redis was lost")),
        }
    }
}

impl Pinger {
    /// Leaves a ping's proof to a connection for commands, since the subscription could not give it.
    pub(super) fn ask_for_check(&self) {
        self.shared.needs_check.notify_one();
    }

    pub(super) async fn needs_check(&self) {
        self.shared.needs_check.notified().await;
    }

    pub(super) fn set_moved(&self, channels: Vec<Arc<str>>) {
        self.shared.state.lock().moved = channels;
    }

    /// Takes the subscription's reply to the ping that was `sent` then.
    pub(super) fn note_heard(&self, sent: Tick) {
        self.answer(|state| state.heard = state.heard.max(sent));
    }

    /// Takes a proof that `began` then. It serves every earlier ping.
    pub(super) fn note_proven(&self, began: Tick) {
        self.answer(|state| state.proven = state.proven.max(began));
    }

    /// Wakes the readers of each ping that has both its halves after `change`.
    fn answer(&self, change: impl FnOnce(&mut State)) {
        let answered: SmallVec<[_; IN_FLIGHT]> = {
            let state = &mut *self.shared.state.lock();
            change(state);
            let count = state.in_flight.partition_point(|ping| ping.sent <= state.answered());
            state.in_flight.drain(..count).collect()
        };
        for Ping { sent, turn } in answered {
            self.answers[turn].send_replace(sent);
        }
        self.shared.send_if_due();
    }
}
