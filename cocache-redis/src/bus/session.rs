//! One Pub/Sub connection, from its first subscription until it can no longer be trusted.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use cocache_api::{CacheEvictedEvent, Error, ErrorKind};
use futures_util::StreamExt;
use redis::{
    Msg, Value,
    aio::{PubSub, PubSubSink, PubSubStream},
};
use tokio::{
    sync::watch,
    task::coop::{consume_budget, unconstrained},
    time::{Instant, sleep_until, timeout_at},
};

use super::roster::{Roster, SessionId};
use crate::{
    connection::{Known, Node, from_client},
    format::event::{self, CLEAR_CHANNEL},
};

#[derive(Clone, Copy)]
pub(super) struct Heartbeat {
    pub(super) interval: Duration,
    pub(super) deadline: Duration,
}

/// A master, as the home of the channels whose slots it owns.
#[derive(Clone, Copy)]
pub(super) struct Home<'a> {
    pub(super) master: &'a Node,
    pub(super) known: &'a watch::Receiver<Known>,
    pub(super) roster: &'a Roster,
}

impl Home<'_> {
    pub(super) fn has(self, name: &str) -> bool {
        matches!(&*self.known.borrow(), Some(Ok(layout)) if layout.master(name.as_bytes()).address() == self.master.address())
    }

    pub(super) fn names(self) -> BTreeSet<Arc<str>> {
        self.roster.names().into_iter().filter(|name| self.has(name)).collect()
    }

    pub(super) fn changes(self) -> Changes {
        let mut known = self.known.clone();
        known.mark_unchanged();
        Changes { known, members: self.roster.changes() }
    }
}

/// Whatever may change a home's names.
pub(super) struct Changes {
    known: watch::Receiver<Known>,
    members: watch::Receiver<()>,
}

impl Changes {
    pub(super) async fn next(&mut self) {
        tokio::select! {
            Ok(()) = self.known.changed() => {}
            _ = self.members.changed() => {}
        }
    }
}

/// Connects, and subscribes to the clear channel.
pub(super) async fn open(master: &Node) -> Result<PubSub, Error> {
    let mut pubsub = master.pubsub().await?;
    master
        .bounded(pubsub.subscribe(CLEAR_CHANNEL))
        .await
        .map_err(|error| naming(CLEAR_CHANNEL, &error))?;
    Ok(pubsub)
}

fn naming(channel: &str, error: &Error) -> Error {
    Error::new(
        error.kind(),
        format!("cannot subscribe to the channel {channel:?}: {}", error.cause()),
    )
}

pub(super) struct Session<'a> {
    pub(super) id: SessionId,
    pub(super) home: Home<'a>,
    pub(super) heartbeat: Heartbeat,
}

impl Session<'_> {
    /// Returns why it ended.
    pub(super) async fn run(&self) -> Error {
        let (sink, stream) = match open(self.home.master).await {
            Ok(pubsub) => pubsub.split(),
            Err(cause) => return cause,
        };
        let (pongs, answered) = watch::channel(Instant::now());
        let Err(cause) = tokio::select! {
            ended = self.deliver(stream, answered) => ended,
            ended = self.ping(sink.clone(), pongs) => ended,
            ended = self.subscribe(sink) => ended,
        };
        cause
    }

    /// Hands on the messages, for as long as it can prove that it is keeping up with them.
    ///
    /// A pong overtakes the messages that are queued in the client. It proves that everything sent
    /// before its ping was delivered only once that queue has been seen empty.
    async fn deliver(
        &self,
        mut stream: PubSubStream,
        mut answered: watch::Receiver<Instant>,
    ) -> Result<Infallible, Error> {
        let mut trusted_until = *answered.borrow() + self.heartbeat.deadline;
        let mut expiry = std::pin::pin!(sleep_until(trusted_until));
        let mut unproven = None;
        while Instant::now() < trusted_until {
            tokio::select! {
                biased;
                Ok(()) = answered.changed() => unproven = Some(*answered.borrow()),
                // Unconstrained, or a task that is out of budget would look like an empty queue.
                message = unconstrained(stream.next()) => {
                    self.dispatch(&message.ok_or_else(|| self.lost(ErrorKind::Unavailable, "was closed"))?);
                    consume_budget().await;
                }
                () = async {}, if unproven.is_some() => {
                    trusted_until = unproven.take().map_or(trusted_until, |pinged| pinged + self.heartbeat.deadline);
                    expiry.as_mut().reset(trusted_until);
                }
                () = &mut expiry => return Err(self.lost(ErrorKind::Timeout, "missed its heartbeat deadline")),
            }
        }
        Err(self.lost(ErrorKind::Timeout, "has fallen behind its events"))
    }

    /// Reports when each ping that was answered had been sent.
    async fn ping(
        &self,
        mut sink: PubSubSink,
        pongs: watch::Sender<Instant>,
    ) -> Result<Infallible, Error> {
        let mut sent = Instant::now();
        loop {
            sleep_until(sent + self.heartbeat.interval).await;
            sent = Instant::now();
            let pong = sink.ping::<Value>().await.and_then(Value::extract_error);
            pong.map_err(|error| from_client(self.home.master.address(), &error))?;
            pongs.send_replace(sent);
        }
    }

    /// Keeps the subscriptions in step with the roster and the layout.
    async fn subscribe(&self, mut sink: PubSubSink) -> Result<Infallible, Error> {
        let Home { master, roster, .. } = self.home;
        let mut changes = self.home.changes();
        let mut subscribed = BTreeSet::<Arc<str>>::new();
        loop {
            let names = self.home.names();
            let moved = Error::unavailable("the channel has moved to another master");
            roster.lose(&moved, |name, session| session == Some(self.id) && !self.home.has(name));
            for name in subscribed.difference(&names) {
                master.bounded(sink.unsubscribe(&**name)).await?;
            }
            for name in names.iter().filter(|name| roster.awaits(name, self.id)) {
                match master.bounded(sink.subscribe(&**name)).await {
                    Ok(()) => roster.confirm(name, self.id),
                    // One channel without rights does not take the others down, and is tried again.
                    Err(error) if error.kind() == ErrorKind::Denied => {
                        roster.lose(&naming(name, &error), |other, _| other == &**name);
                    }
                    Err(error) => return Err(error),
                }
            }
            subscribed = names;
            let _ = timeout_at(Instant::now() + self.heartbeat.interval, changes.next()).await;
        }
    }

    fn dispatch(&self, message: &Msg) {
        let (channel, roster) = (message.get_channel_name(), self.home.roster);
        match (channel, event::decode(message.get_payload_bytes())) {
            // In a cluster every master repeats a clear, and only the one from home counts.
            (CLEAR_CHANNEL, Some((name, _))) if !self.home.has(name) => {}
            (CLEAR_CHANNEL, Some((name, publisher))) => roster
                .subscribers(name)
                .iter()
                .for_each(|subscriber| subscriber.on_cleared(&publisher)),
            (_, Some((key, publisher))) => {
                let event = CacheEvictedEvent::new(channel, key, publisher);
                roster
                    .subscribers(channel)
                    .iter()
                    .for_each(|subscriber| subscriber.on_evicted(&event));
            }
            (_, None) => roster.unreadable(self.id, channel),
        }
    }

    fn lost(&self, kind: ErrorKind, fault: &str) -> Error {
        Error::new(
            kind,
            format!("the subscription to Redis at {} {fault}", self.home.master.address()),
        )
    }
}
