//! Questions to one master. None of them changes its data.

use std::{
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use cocache_api::{ClientId, Error, ErrorKind};
use tokio::time::timeout;

use super::{TIMEOUT, delivery};
use crate::{
    connection::{Info, Node},
    format::{
        event::{self, CLEAR_CHANNEL},
        namespace::Namespace,
    },
    wire::{
        Commands, Heard, Purpose, Refusal, Reply, Subscription, field, parsed, text, unexpected,
    },
};

/// Each command that a cache or a journal sends, in a form that leaves nothing behind. Redis checks a
/// user's rights before it looks at the arguments, so a complaint about those is a yes.
const TRIALS: &[&str] = &[
    "ping",
    "time",
    "info server",
    "client info",
    "scan 0 COUNT 1",
    "eval return 0",
    "evalsha 0 0",
    "get KEY",
    "getrange KEY 0 0",
    "mget KEY",
    "pttl KEY",
    "type KEY",
    "exists KEY",
    "set KEY 0 XX",
    "incr KEY",
    "del KEY",
    "pexpire KEY 1",
    "pexpireat KEY 1",
    "zadd KEY XX 0 0",
    "zrange KEY 0 0",
    "zrem KEY 0",
    "zremrangebyscore KEY 0 0",
    "zscore KEY 0",
    "hget KEY 0",
    "hmget KEY 0",
    "hstrlen KEY 0",
    "hset KEY 0 0 0",
    "hdel KEY 0",
    "hincrby KEY 0 x",
    "xadd KEY NOMKSTREAM * 0 0",
    "xlen KEY",
    "xrange KEY - +",
    "xrevrange KEY + -",
    "xtrim KEY MAXLEN 0",
    "xdel KEY 0",
];

/// No entry is ever stored there.
const TRIAL_KEY: &str = "cocache::probe:doctor";

pub struct Master {
    node: Arc<Node>,
    namespace: Namespace,
}

/// What `INFO` says.
pub struct ServerInfo(Info);

impl ServerInfo {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.0.number(name)
    }
}

impl Master {
    pub(super) fn new(node: &Arc<Node>, namespace: &Namespace) -> Self {
        Self { node: Arc::clone(node), namespace: namespace.clone() }
    }

    pub fn address(&self) -> String {
        self.node.address().to_string()
    }

    /// The time of one round trip.
    pub async fn ping(&self) -> Result<Duration, Error> {
        let began = Instant::now();
        self.ask(&["PING"]).await.map(|_| began.elapsed())
    }

    /// `None` if `INFO` is not allowed.
    pub async fn info(&self) -> Result<Option<ServerInfo>, Error> {
        let replies = self.node.send(delivery(), || Commands::of(&[&["INFO"]])).await?;
        Ok(Info::parse(self.node.address(), &replies)?.map(ServerInfo))
    }

    /// `None` if `CONFIG` is not allowed.
    pub async fn setting(&self, name: &str) -> Result<Option<String>, Error> {
        let replies =
            self.node.send(delivery(), || Commands::of(&[&["CONFIG", "GET", name]])).await?;
        Ok(replies.first().and_then(|reply| text(field(reply, name)?)).map(str::to_owned))
    }

    /// Whether the server has `CONFIG` and keeps it from this user. A managed service has none at all.
    pub async fn denies_config(&self) -> bool {
        let asked = self.ask(&["CONFIG", "GET", "appendfsync"]).await;
        asked.is_err_and(|error| error.kind() == ErrorKind::Denied)
    }

    pub(super) async fn channels(&self) -> Result<Vec<String>, Error> {
        let replies =
            self.node.send(delivery(), || Commands::of(&[&["PUBSUB", "CHANNELS"]])).await?;
        let Some(Reply::Array(channels)) = replies.first() else { return Ok(Vec::new()) };
        Ok(channels.iter().filter_map(text).map(str::to_owned).collect())
    }

    /// The commands that this user may not run or that the server lacks, and whether the user may
    /// touch the keys that start with `cocache:`.
    pub async fn rights(&self) -> Result<(Vec<&'static str>, bool), Error> {
        let key = self.namespace.apply(TRIAL_KEY);
        let trials = || {
            let mut commands = Commands::default();
            for trial in TRIALS {
                let words = trial.split(' ').map(|word| if word == "KEY" { &*key } else { word });
                commands.push(&words.collect::<Vec<_>>());
            }
            commands
        };
        let (mut denied, mut has_keys) = (Vec::new(), true);
        for (trial, reply) in TRIALS.iter().zip(self.node.send(delivery(), trials).await?) {
            let Some(refusal) = Refusal::of(&reply) else { continue };
            if refusal.says("permissions to run") || refusal.says("unknown command") {
                let name = trial.split(' ').next();
                denied.extend(name.map(|name| if name == "client" { "client|info" } else { name }));
            } else if refusal.code == "NOPERM" {
                has_keys = false;
            }
        }
        Ok((denied, has_keys))
    }

    /// Subscribes, publishes an event that concerns no cache, and times its arrival. It goes on the
    /// channel of `cache`, or else on the one for clears.
    pub async fn echo(&self, cache: Option<&str>) -> Result<Duration, Error> {
        let channel = cache.map_or(CLEAR_CHANNEL.into(), |cache| self.namespace.apply(cache));
        let body = event::encode(TRIAL_KEY, &ClientId::new("doctor")?);
        let echo = async {
            let (connection, _) = self.node.server.connect(Purpose::Subscription).await?;
            let mut subscription = Subscription::new(connection).await?;
            subscription.subscribe(&channel);
            subscription.reply().await??;
            let began = Instant::now();
            self.ask(&["PUBLISH", &channel, &body]).await?;
            let is_own = |heard| matches!(heard, Heard::Event(event) if event.get_payload_bytes() == body.as_bytes());
            while !is_own(subscription.next().await?) {}
            Ok(began.elapsed())
        };
        let lost = |_| {
            Err(Error::new(ErrorKind::Timeout, format!("it did not arrive within {TIMEOUT:?}")))
        };
        timeout(TIMEOUT, echo).await.unwrap_or_else(lost)
    }

    /// The server's clock, since the epoch.
    pub(super) async fn time(&self) -> Result<Duration, Error> {
        let time = match self.ask(&["TIME"]).await? {
            Reply::Array(parts) => {
                parts.first().and_then(parsed).zip(parts.get(1).and_then(parsed))
            }
            _ => None,
        };
        let (seconds, micros) = time.ok_or_else(|| unexpected("TIME"))?;
        Ok(Duration::from_secs(seconds) + Duration::from_micros(micros))
    }

    async fn ask(&self, words: &[&str]) -> Result<Reply, Error> {
        let replies = self.node.send(delivery(), || Commands::of(&[words])).await?;
        self.node.accepted(replies)?.pop().ok_or_else(|| unexpected(words[0]))
    }
}
