//! The bus, on Pub/Sub.
//!
//! A cache publishes and subscribes on the master that owns its name's slot. Events that cross the
//! cluster bus can be lost while the subscriber stays connected, and this way none has to.

mod channels;
mod heartbeat;
mod link;
mod listener;
mod pings;
mod session;
mod subscribers;

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use cocache_api::{
    CacheEvictedEvent, CacheEvictedEventBus, CaughtUp, ClientId, Error, ErrorKind, NamedCache,
    Reach, Tick, WeakSubscriber,
};
use tokio::time::timeout;

use self::{listener::Listener, subscribers::Subscribers};
use crate::{
    RedisConfig,
    connection::{Delivery, Lane, Timeout},
    format::{
        event::{self, CLEAR_CHANNEL},
        marker,
        namespace::Namespace,
    },
    topology::{Request, Router, Script},
    wire::Commands,
};

/// How long the build of a cache waits for a lazy connection before it starts degraded.
const LAZY_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct RedisBus {
    pub(crate) router: Arc<Router>,
    pub(crate) namespace: Namespace,
    /// Equal only for buses of the same deployment and the same namespace.
    deployment: Arc<str>,
    subscribers: Arc<Subscribers>,
    /// Until it turns out that this user has no right to the key of a [`Routed`] message.
    routes_events: Arc<AtomicBool>,
    lazy: bool,
    patience: Duration,
    timeout: Timeout,
}

impl RedisBus {
    pub(crate) fn start(config: &RedisConfig, lazy: bool) -> Result<Self, Error> {
        let subscribers = Arc::new(Subscribers::default());
        let told = Arc::clone(&subscribers);
        let router = Arc::new(Router::start(config, move || told.fail_over())?);
        let listener = Listener {
            known: router.watch(),
            subscribers: Arc::clone(&subscribers),
            heartbeat: config.heartbeat,
        };
        router.background.spawn(listener.follow_masters());
        let patience = if lazy { LAZY_PATIENCE } else { config.connect_timeout };
        let (namespace, deployment) = (Namespace::default(), router.name.as_str().into());
        Ok(Self {
            router,
            namespace,
            deployment,
            subscribers,
            routes_events: Arc::new(true.into()),
            lazy,
            patience,
            timeout: Timeout::NONE,
        })
    }

    pub(crate) fn in_namespace(&self, namespace: Namespace) -> Self {
        let deployment = namespace.apply(&self.router.name).into();
        Self { namespace, deployment, ..self.clone() }
    }

    /// Tells a store that it can publish on this bus.
    pub(crate) fn deployment(&self) -> &Arc<str> {
        &self.deployment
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
        let is_cluster = self.router.layout_within(delivery).await?.is_cluster();
        for messages in messages.chunk_by(|a, b| a.name == b.name) {
            let is_routed = is_cluster && self.routes_events.load(Relaxed);
            if is_routed {
                let key = marker::unused_key_beside(&messages[0].name);
                let key = &*self.namespace.apply(&key);
                let routed: Vec<_> = messages.iter().map(|it| Routed(it, key)).collect();
                match self.router.send(delivery, &routed).await.into_iter().find_map(Result::err) {
                    None => continue,
                    // It may be only the key that this user has no right to.
                    Some(error) if error.kind() == ErrorKind::Denied => {}
                    Some(error) => return Err(error),
                }
            }
            let sent = self.router.send(delivery, messages).await;
            sent.into_iter().try_for_each(|sent| sent.map(drop))?;
            self.routes_events.fetch_and(!is_routed, Relaxed);
        }
        Ok(())
    }
}

#[async_trait]
#[warn(clippy::missing_trait_methods)]
impl CacheEvictedEventBus for RedisBus {
    async fn publish(&self, events: &[CacheEvictedEvent]) -> Result<(), Error> {
        let messages: Vec<_> =
            events.iter().map(|event| Message::eviction(event, &self.namespace)).collect();
        self.send(&messages).await
    }

    async fn register(&self, subscriber: WeakSubscriber) -> Result<(), Error> {
        let channel: Arc<str> = self.namespace.apply(subscriber.cache_name()).into();
        if &*channel == CLEAR_CHANNEL {
            return Err(Error::new(
                ErrorKind::Config,
                format!("the `name` {CLEAR_CHANNEL} is reserved"),
            ));
        }
        match timeout(self.patience, self.subscribers.add(Arc::clone(&channel), subscriber.clone()))
            .await
        {
            Ok(Ok(Err(error))) if error.kind() == ErrorKind::Denied && !self.lazy => {
                self.subscribers.remove(&subscriber);
                return Err(error);
            }
            Ok(Ok(_)) => {}
            _ => self.subscribers.give_up_waiting(
                &channel,
                &subscriber,
                &Error::new(ErrorKind::Timeout, "Redis has not confirmed the subscription yet"),
            ),
        }
        Ok(())
    }

    fn unregister(&self, subscriber: &WeakSubscriber) {
        self.subscribers.remove(subscriber);
    }

    async fn publish_clear(&self, cache_name: &str, publisher_id: &ClientId) -> Result<(), Error> {
        let name = self.namespace.apply(cache_name);
        let body = event::encode(&name, publisher_id);
        self.send(&[Message { name, is_clear: true, body }]).await
    }

    async fn catch_up(&self, cache_name: &str, since: Tick) -> Result<CaughtUp, Error> {
        let channel = self.namespace.apply(cache_name);
        match self.subscribers.pings(&channel) {
            Some(pings) => pings.catch_up(&channel, since).await,
            None => Err(Error::unavailable("there is no subscription to Redis")),
        }
    }

    fn self_timed(&self, limit: Duration) -> Option<Arc<dyn CacheEvictedEventBus>> {
        Some(Arc::new(Self { timeout: Timeout::store(limit), ..self.clone() }))
    }

    fn address(&self) -> Option<&str> {
        Some(&self.deployment)
    }

    fn reach(&self) -> Reach<'_> {
        Reach::Deployment(&self.deployment)
    }
}

struct Message<'a> {
    /// The cache's name, with its namespace.
    name: Cow<'a, str>,
    is_clear: bool,
    body: String,
}

impl<'a> Message<'a> {
    fn eviction(event: &'a CacheEvictedEvent, namespace: &Namespace) -> Self {
        let body = event::encode(&namespace.apply(event.key()), event.publisher_id());
        Self { name: namespace.apply(event.cache_name()), is_clear: false, body }
    }
}

impl Request<1> for Message<'_> {
    fn key(&self) -> &[u8] {
        self.name.as_bytes()
    }

    fn write(&self, _: usize, _: Script, commands: &mut Commands) {
        commands.push(&[
            "PUBLISH",
            if self.is_clear { CLEAR_CHANNEL } else { &self.name },
            &self.body,
        ]);
    }
}

/// A message, and a question about a key in its channel's slot. Any node takes a `PUBLISH`, but only the slot's
/// master answers that question. So the message follows a slot that has moved, and is published there too.
struct Routed<'a>(&'a Message<'a>, &'a str);

impl Request<2> for Routed<'_> {
    fn key(&self) -> &[u8] {
        self.0.key()
    }

    fn write(&self, command: usize, script: Script, commands: &mut Commands) {
        match command {
            0 => self.0.write(0, script, commands),
            _ => commands.push(&["PTTL", self.1]),
        }
    }
}
