//! A subscription, with the commands on it that have yet to be answered.

use std::{collections::VecDeque, sync::Arc};

use cocache_api::Tick;
use tokio::time::Instant;

use crate::{connection::Server, wire::Subscription};

/// Its session shares it with fresh reads, which send their own pings.
pub(super) struct Link {
    pub(super) subscription: Subscription,
    /// Oldest first, as the replies come.
    pub(super) asked: VecDeque<Asked>,
    server: Arc<Server>,
    is_cluster: bool,
}

#[derive(PartialEq, Eq)]
pub(super) enum Asked {
    Subscribe(Arc<str>),
    Unsubscribe,
    /// Of a heartbeat that began then.
    Ping(Instant),
    /// A whole ping for fresh reads that was sent then: a write that only a master takes.
    NoOpWrite(Tick),
    /// Only the second half of one.
    CatchUp(Tick),
}

impl Link {
    pub(super) fn new(subscription: Subscription, server: Arc<Server>, is_cluster: bool) -> Self {
        Self { subscription, asked: VecDeque::new(), server, is_cluster }
    }

    /// Does nothing if that has been asked already.
    pub(super) fn subscribe(&mut self, name: &Arc<str>) {
        let asked = Asked::Subscribe(Arc::clone(name));
        if !self.asked.contains(&asked) {
            self.subscription.subscribe(name);
            self.asked.push_back(asked);
        }
    }

    pub(super) fn unsubscribe(&mut self, name: &Arc<str>) {
        // A confirmation that is still on its way no longer means that it is subscribed.
        let outdated = Asked::Subscribe(Arc::clone(name));
        for asked in self.asked.iter_mut().filter(|asked| **asked == outdated) {
            *asked = Asked::Unsubscribe;
        }
        self.subscription.unsubscribe(name);
        self.asked.push_back(Asked::Unsubscribe);
    }

    pub(super) fn heartbeat(&mut self, began: Instant) {
        self.subscription.ping();
        self.asked.push_back(Asked::Ping(began));
    }

    /// Sends a ping for fresh reads, from any thread. Returns `false` if only its second half could be sent.
    pub(super) fn catch_up(&mut self, sent: Tick) -> bool {
        let write = self.server.no_op_write().filter(|_| !self.is_cluster);
        let is_whole = write.is_some_and(|write| self.subscription.send_now(write));
        if !is_whole {
            self.subscription.ping();
        }
        self.asked.push_back(if is_whole { Asked::NoOpWrite(sent) } else { Asked::CatchUp(sent) });
        is_whole
    }
}
