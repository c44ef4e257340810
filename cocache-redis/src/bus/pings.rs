//! Heartbeats on demand, by which fresh reads catch up with one subscription.
//!
//! One is in flight at a time, and it serves all who asked before it was sent. Those who ask meanwhile
//! share the next. It has two halves: a proof that the server is still a master, since one that has been demoted
//! hears no more events, and a reply on the subscription, which comes after every earlier event. Under RESP3 one
//! command on the subscription is both. In a cluster the proof is for each channel, whose slot may have moved.

use std::{
    mem::replace,
    sync::{Arc, Weak},
};

use cocache_api::{CaughtUp, Error, Tick};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::link::Link;

/// The readers' end.
#[derive(Clone)]
pub(super) struct Pings(Arc<Shared>);

/// The session's end. Dropping it fails the readers who wait.
pub(super) struct Pinger {
    shared: Arc<Shared>,
    answers: [watch::Sender<Tick>; 2],
}

struct Shared {
    state: Mutex<State>,
    link: Weak<Mutex<Link>>,
    needs_check: Notify,
    /// When the last ping that has come back was sent, by its turn. An answer thus wakes none of the readers who
    /// wait for the next ping.
    answers: [watch::Receiver<Tick>; 2],
}

#[derive(Default)]
struct State {
    last_sent: Tick,
    /// 0 and 1 alternate.
    turn: usize,
    /// Of the last ping.
    open_halves: u8,
    last_answered: Tick,
    wants_another: bool,
    /// The channels whose slots have left this master, or were leaving it, at the last proof.
    moved: Vec<Arc<str>>,
}

pub(super) fn channel(link: &Arc<Mutex<Link>>) -> (Pinger, Pings) {
    let (state, needs_check) = Default::default();
    let senders = [(); 2].map(|()| watch::Sender::new(Tick::default()));
    let answers = senders.each_ref().map(watch::Sender::subscribe);
    let shared = Arc::new(Shared { state, link: Arc::downgrade(link), needs_check, answers });
    (Pinger { shared: Arc::clone(&shared), answers: senders }, Pings(shared))
}

impl Shared {
    /// Sends a ping if one is wanted, and none is in flight.
    fn send_if_due(&self) {
        {
            let mut state = self.state.lock();
            if !state.wants_another || state.open_halves > 0 {
                return;
            }
            (state.last_sent, state.turn) = (Tick::now(), 1 - state.turn);
            (state.open_halves, state.wants_another) = (2, false);
        }
        // This also wakes the session, which has to poll a request that was only queued.
        if self.link.upgrade().is_some_and(|link| !link.lock().catch_up()) {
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
        let (turn, is_first_to_ask) = match &mut *self.0.state.lock() {
            state if state.last_answered > since => return Ok(CaughtUp::Already),
            state if state.last_sent > since => (state.turn, false),
            state => (1 - state.turn, !replace(&mut state.wants_another, true)),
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
    /// Leaves a ping's first half to a connection for commands, since the subscription could not prove it.
    pub(super) fn ask_for_check(&self) {
        self.shared.needs_check.notify_one();
    }

    pub(super) async fn needs_check(&self) {
        self.shared.needs_check.notified().await;
    }

    pub(super) fn set_moved(&self, channels: Vec<Arc<str>>) {
        self.shared.state.lock().moved = channels;
    }

    /// The second call for a ping answers its readers.
    pub(super) fn finish_half(&self) {
        let (turn, sent) = {
            let mut state = self.shared.state.lock();
            state.open_halves -= 1;
            if state.open_halves > 0 {
                return;
            }
            state.last_answered = state.last_sent;
            (state.turn, state.last_sent)
        };
        self.answers[turn].send_replace(sent);
        self.shared.send_if_due();
    }
}
