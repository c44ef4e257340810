//! The bus, on Pub/Sub.
//!
//! A cache publishes and subscribes on the master that owns its name's slot. Events that cross the
//! cluster bus can be lost while the subscriber stays connected, and this way none has to.

mod listener;
mod roster;
mod session;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, ClientId, Error, ErrorKind, NamedCache, WeakSubscriber,
};
use redis::Pipeline;
use tokio::time::timeout;

use self::{roster::Roster, session::Heartbeat};
use crate::{
    RedisConfig,
    connection::{Request, Router, Script, Task},
    format::event::{self, CLEAR_CHANNEL},
};

/// How long the build of a cache waits for a lazy connection before it starts degraded.
const LAZY_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct RedisBus {
    router: Arc<Router>,
    roster: Arc<Roster>,
    lazy: bool,
    patience: Duration,
    _listener: Task,
}

impl RedisBus {
    pub(crate) fn start(router: Arc<Router>, config: &RedisConfig, lazy: bool) -> Self {
        let roster = Arc::new(Roster::default());
        let heartbeat =
            Heartbeat { interval: config.heartbeat_interval, deadline: config.heartbeat_deadline };
        let listener = Task(tokio::spawn(listener::follow_masters(
            router.watch(),
            router.handover(),
            Arc::clone(&roster),
            heartbeat,
        )));
        let patience = if lazy { LAZY_PATIENCE } else { config.connect_timeout };
        Self { router, roster, lazy, patience, _listener: listener }
    }

    /// Fails unless a master takes commands and this user may subscribe.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        session::open(&*self.router.check().await?).await.map(drop)
    }

    async fn send(&self, messages: &[Message<'_>]) -> Result<(), Error> {
        for messages in messages.chunk_by(|a, b| a.cache_name == b.cache_name) {
            self.router.send(messages).await.into_iter().try_for_each(|sent| sent.map(drop))?;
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
        self.send(&[Message {
            cache_name,
            channel: CLEAR_CHANNEL,
            body: event::encode(cache_name, publisher_id),
        }])
        .await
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

    fn write(&self, _: usize, _: Script, pipeline: &mut Pipeline) {
        pipeline.cmd("PUBLISH").arg(self.channel).arg(&self.body);
    }
}
