//! One Pub/Sub connection, from its first subscription until it can no longer be trusted.

use std::{collections::BTreeSet, convert::Infallible, future::poll_fn, pin::pin, sync::Arc};

use cocache_api::{CacheEvictedEvent, Error, ErrorKind, Tick};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{
    channels::Channels,
    heartbeat::MasterCheck,
    link::{Asked, Link},
    pings::{self, Pinger},
    subscribers::SessionId,
};
use crate::{
    config::Heartbeat,
    connection::{Examined, Server},
    format::event::{self, CLEAR_CHANNEL},
    wire::{Address, Heard, Purpose, Subscription, unexpected},
};

/// Connects, and subscribes to the clear channel.
pub(super) async fn open(server: &Server) -> Result<(Subscription, Examined), Error> {
    let open = async {
        let (connection, examined) = server.connect(Purpose::Subscription).await?;
        let mut subscription = Subscription::new(connection).await?;
        subscription.subscribe(CLEAR_CHANNEL);
        // An event that is lost here comes before the reset of each cache's own subscription.
        subscription.reply().await?.map_err(|error| cannot_subscribe(CLEAR_CHANNEL, &error))?;
        Ok((subscription, examined))
    };
    let opened = timeout(server.context.connect_timeout, open).await;
    opened.unwrap_or_else(|_| Err(server.connect_timed_out()))
}

fn cannot_subscribe(channel: &str, refusal: &Error) -> Error {
    let cause = format!("cannot subscribe to the channel {channel:?}: {}", refusal.cause());
    Error::new(refusal.kind(), cause)
}

pub(super) struct Session<'a> {
    id: SessionId,
    channels: Channels<'a>,
    heartbeat: Heartbeat,
    link: Arc<Mutex<Link>>,
    subscribed: BTreeSet<Arc<str>>,
    trusted_until: Instant,
    last_event: Option<Instant>,
}

impl<'a> Session<'a> {
    /// Returns why it ended.
    pub(super) async fn run(
        id: SessionId,
        channels: Channels<'a>,
        heartbeat: Heartbeat,
        is_cluster: bool,
    ) -> Result<Infallible, Error> {
        let Channels { master, subscribers, .. } = channels;
        let (subscription, examined) = open(&master.server).await?;
        let (is_known, mut epoch) = (examined.has_run_id(), examined.epoch);
        if !is_known && subscribers.has_lost_a_session(|name| channels.has(name)) {
            epoch = master.server.assume_failover();
        }
        let link =
            Arc::new(Mutex::new(Link::new(subscription, Arc::clone(&master.server), is_cluster)));
        let (pinger, pings) = pings::channel(&link);
        subscribers.offer_pings(id, pings);
        let mut session = Self {
            id,
            channels,
            heartbeat,
            link,
            subscribed: BTreeSet::new(),
            trusted_until: Instant::now() + heartbeat.deadline,
            last_event: None,
        };
        let (passed, checks) = mpsc::unbounded_channel();
        let check_forever = async {
            let mut check = MasterCheck::new(master, is_cluster);
            loop {
                let (began, round) = (Instant::now(), master.server.context.watermark.end_round());
                check.run().await?;
                let _ = passed.send(began);
                // Trust does not wait for this, since the connection for reads may have a backlog.
                let next = began + heartbeat.interval;
                let _ = timeout_at(next, master.recheck_reads(round, heartbeat.interval / 2)).await;
                sleep_until(next).await;
            }
        };
        let check_on_demand = async {
            let mut check = MasterCheck::new(master, is_cluster);
            loop {
                pinger.needs_check().await;
                let began = Tick::now();
                if is_cluster {
                    let heard = channels.subscribers.heard_by(id);
                    pinger.set_moved(check.find_moved(heard, &epoch).await?);
                } else {
                    check.run_quickly(&epoch).await?;
                }
                pinger.note_proven(began);
            }
        };
        tokio::select! {
            biased;
            ended = check_forever => ended,
            ended = check_on_demand => ended,
            () = epoch.clone().ended() => Err(lost(master.address(), ErrorKind::Unavailable, "was replaced")),
            ended = session.listen(checks, &pinger) => ended,
        }
    }

    /// `checks` gives the start of each heartbeat whose first half has succeeded.
    async fn listen(
        &mut self,
        mut checks: mpsc::UnboundedReceiver<Instant>,
        pinger: &Pinger,
    ) -> Result<Infallible, Error> {
        let mut changes = self.channels.changes();
        let (mut expiry, mut is_master) = (pin!(sleep_until(self.trusted_until)), false);
        loop {
            if expiry.deadline() != self.trusted_until {
                expiry.as_mut().reset(self.trusted_until);
            }
            tokio::select! {
                biased;
                () = &mut expiry => return Err(self.expired()),
                Some(began) = checks.recv() => {
                    self.link.lock().heartbeat(began);
                    // This also asks again for the channels that were denied.
                    self.update_subscriptions();
                    is_master = true;
                }
                () = changes.next(), if is_master => self.update_subscriptions(),
                heard = poll_fn(|cx| self.link.lock().subscription.poll_next(cx)) => match heard? {
                    Heard::Event(event) => self.deliver(event.get_channel_name(), event.get_payload_bytes()),
                    Heard::Reply(reply) => self.handle(reply, pinger)?,
                },
            }
        }
    }

    /// Brings the subscriptions in step with the subscribers and the layout.
    fn update_subscriptions(&mut self) {
        let (channels, id, names) = (self.channels, self.id, self.channels.names());
        let moved = Error::unavailable("the channel has moved to another master");
        channels
            .subscribers
            .lose(&moved, |name, session| session == Some(id) && !channels.has(name));
        for name in std::mem::take(&mut self.subscribed).difference(&names) {
            self.link.lock().unsubscribe(name);
        }
        for name in names.iter().filter(|name| channels.subscribers.awaits(name, id)) {
            self.link.lock().subscribe(name);
        }
        self.subscribed = names;
    }

    fn handle(&mut self, reply: Result<(), Error>, pinger: &Pinger) -> Result<(), Error> {
        let (subscribers, asked) = (self.channels.subscribers, self.link.lock().asked.pop_front());
        match (asked.ok_or_else(|| unexpected("no command"))?, reply) {
            (Asked::Subscribe(name), Err(refusal)) => {
                // One channel that is refused does not take the others down.
                let cause = cannot_subscribe(&name, &refusal);
                subscribers
                    .lose(&cause, |other, session| other == &*name && session != Some(self.id));
            }
            (Asked::Subscribe(name), Ok(())) => {
                self.channels.master.server.context.watermark.mark_everything();
                subscribers.confirm(&name, self.id, self.trusted_until);
            }
            (Asked::Unsubscribe, _) => {}
            // Even an error comes after every earlier event.
            (Asked::CatchUp(sent), _) => pinger.note_heard(sent),
            (Asked::NoOpWrite(sent), reply) => {
                pinger.note_heard(sent);
                if reply.is_ok() { pinger.note_proven(sent) } else { pinger.ask_for_check() }
            }
            (Asked::Ping(began), _) => {
                self.trusted_until = began + self.heartbeat.deadline;
                subscribers.extend_trust(self.id, self.trusted_until);
            }
        }
        Ok(())
    }

    fn deliver(&mut self, channel: &str, body: &[u8]) {
        let Channels { master, subscribers, .. } = self.channels;
        let (watermark, event) = (&master.server.context.watermark, event::decode(body));
        match &event {
            Some((key, _)) if channel != CLEAR_CHANNEL => watermark.mark(key.as_bytes()),
            _ => watermark.mark_everything(),
        }
        match (channel, event) {
            // In a cluster every master repeats a clear, and only the one from its channel's master counts.
            (CLEAR_CHANNEL, Some((name, _))) if !self.channels.has(name) => {}
            (CLEAR_CHANNEL, Some((name, publisher))) => {
                subscribers.notify(name, |subscriber| subscriber.on_cleared(&publisher));
            }
            (_, Some((key, publisher))) => {
                subscribers.notify(channel, |subscriber| {
                    let name = subscriber.cache_name();
                    let namespace = channel.strip_suffix(name).unwrap_or_default();
                    if let Some(key) = key.strip_prefix(namespace) {
                        subscriber.on_evicted(&CacheEvictedEvent::new(
                            name,
                            key,
                            publisher.clone(),
                        ));
                    }
                });
            }
            (_, None) => subscribers.unreadable(self.id, channel),
        }
        self.last_event = Some(Instant::now());
    }

    fn expired(&self) -> Error {
        let is_busy = self.last_event.is_some_and(|at| at.elapsed() < self.heartbeat.interval);
        let fault =
            if is_busy { "has fallen behind its events" } else { "missed its heartbeat deadline" };
        lost(self.channels.master.address(), ErrorKind::Timeout, fault)
    }
}

fn lost(address: &Address, kind: ErrorKind, fault: &str) -> Error {
    Error::new(kind, format!("the subscription to Redis at {address} {fault}"))
}
