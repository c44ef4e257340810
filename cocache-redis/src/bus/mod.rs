//! The bus, on Pub/Sub.
//!
//! A cache publishes and subscribes on the master that owns its name's slot. Events that cross the
//! cluster bus can be lost while the subscriber stays connected, and this way none has to.

mod heartbeat;
mod home;
mod listener;
mod roster;
mod session;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, ClientId, Error, ErrorKind, NamedCache, WeakSubscriber,
};
use tokio::time::timeout;

use self::{listener::Listener, roster::Roster};
use crate::{
    RedisConfig,
    connection::{Delivery, Lane, Timeout},
    format::event::{self, CLEAR_CHANNEL},
    topology::{Request, Router, Script},
    wire::Commands,
};

/// How long the build of a cache waits for a lazy connection before it starts degraded.
const LAZY_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct RedisBus {
    pub(crate) router: Arc<Router>,
    roster: Arc<Roster>,
    lazy: bool,
    patience: Duration,
    timeout: Timeout,
}

impl RedisBus {
    pub(crate) fn start(config: &RedisConfig, lazy: bool) -> Result<Self, Error> {
        let roster = Arc::new(Roster::default());
        let subscribers = Arc::clone(&roster);
        let router = Arc::new(Router::start(config, move || subscribers.fail_over())?);
        let listener = Listener {
            known: router.watch(),
            roster: Arc::clone(&roster),
            heartbeat: config.heartbeat,
            is_cluster: router.is_cluster(),
        };
        router.background.spawn(listener.follow_masters());
        let patience = if lazy { LAZY_PATIENCE } else { config.connect_timeout };
        Ok(Self { router, roster, lazy, patience, timeout: Timeout::NONE })
    }

    /// Fails unless a master takes commands and this user may subscribe.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        match session::open(&self.router.check().await?.server).await {
            // A full server takes subscriptions again once it has room.
            Err(error) if error.cause().to_string().contains(": OOM ") => Ok(()),
            opened => opened.map(drop),
        }
    }

    async fn send(&self, messages: &[Message<'_>]) -> Result<(), Error> {
        let delivery = Delivery::new(Lane::Changes, self.timeout);
        for messages in messages.chunk_by(|a, b| a.cache_name == b.cache_name) {
            let sent = self.router.send(delivery, messages).await;
            sent.into_iter().try_for_each(|sent| sent.map(drop))?;
        }
        Ok(())
    }
}

#[async_trait]
#[warn(clippy::missing_trait_methods)]
impl CacheEvictedEventBus for RedisBus {
    async fn publish(&self, events: &[CacheEvictedEvent]) -> Result<(), Error> {
        let messages: Vec<_> = events.iter().map(Message::eviction).collect();
        self.send(&messages).await
    }

    async fn register(&self, subscriber: WeakSubscriber) -> Result<(), Error> {
        if subscriber.cache_name() == CLEAR_CHANNEL {
            return Err(Error::new(
                ErrorKind::Config,
                format!("the `name` {CLEAR_CHANNEL} is reserved"),
            ));
        }
        match timeout(self.patience, self.roster.add(subscriber.clone())).await {
            Ok(Ok(Err(error))) if error.kind() == ErrorKind::Denied && !self.lazy => {
                self.roster.remove(&subscriber);
                return Err(error);
            }
            Ok(Ok(_)) => {}
            _ => self.roster.give_up_waiting(
                &subscriber,
                &Error::new(ErrorKind::Timeout, "Redis has not confirmed the subscription yet"),
            ),
        }
        Ok(())
    }

    fn unregister(&self, subscriber: &WeakSubscriber) {
        self.roster.remove(subscriber);
    }

    async fn publish_clear(&self, cache_name: &str, publisher_id: &ClientId) -> Result<(), Error> {
        let body = event::encode(cache_name, publisher_id);
        self.send(&[Message { cache_name, channel: CLEAR_CHANNEL, body }]).await
    }

    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn CacheEvictedEventBus>> {
        Some(Arc::new(Self { timeout: Timeout::store(limit), ..self.clone() }))
    }

    fn address(&self) -> Option<&str> {
        self.router.master_name.as_deref()
    }
}

struct Message<'a> {
    cache_name: &'a str,
    channel: &'a str,
    body: String,
}

impl<'a> Message<'a> {
    fn eviction(event: &'a CacheEvictedEvent) -> Self {
        Self {
            cache_name: event.cache_name(),
            channel: event.cache_name(),
            body: event::encode(event.key(), event.publisher_id()),
        }
    }
}

impl Request<1> for Message<'_> {
    fn key(&self) -> &[u8] {
        self.cache_name.as_bytes()
    }

    fn write(&self, _: usize, _: Script, commands: &mut Commands) {
        commands.push(&["PUBLISH", self.channel, &self.body]);
    }
}
