//! Sends requests to the current master of their key.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{Error, ErrorKind};
use redis::{Pipeline, Value, cmd};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
};

use super::{
    Handover, Known, Layout, Node, Task,
    dialer::invalid,
    discovery::{Discovery, host_or_own},
    errors::{from_server, unexpected},
    watcher::watch_masters,
};
use crate::RedisConfig;

/// Enough for a stale layout, a slot in migration and an unknown script, one after the other.
const ATTEMPTS: usize = 5;

/// How to name a script.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Script {
    ByHash,
    /// For a server that does not know it, which then remembers it.
    InFull,
}

/// `N` commands about one key. If the server turns any of them away unexecuted, all are sent
/// again, so only reads may come in groups.
pub(crate) trait Request<const N: usize>: Sync {
    fn key(&self) -> &[u8];

    fn write(&self, command: usize, script: Script, pipeline: &mut Pipeline);
}

/// Where and how to send a request.
#[derive(Clone)]
struct Route {
    node: Arc<Node>,
    asking: bool,
    script: Script,
}

/// Requests that have to be sent again, by their route.
type Detours = BTreeMap<(String, bool, Script), (Route, Vec<usize>)>;

pub(crate) struct Router {
    discovery: Arc<Discovery>,
    layout: watch::Receiver<Known>,
    doubt: Arc<Notify>,
    handover: Handover,
    _watcher: Task,
}

impl Router {
    pub(crate) fn start(config: &RedisConfig) -> Result<Self, Error> {
        let (interval, deadline) = (config.heartbeat_interval, config.heartbeat_deadline);
        if interval.is_zero() || deadline <= interval || deadline > Duration::from_secs(3600) {
            return Err(invalid(
                "the `heartbeat` needs an interval above zero, and a longer deadline of at most an hour",
            ));
        }
        if config.connect_timeout.is_zero() {
            return Err(invalid("`connect_timeout` must not be zero"));
        }
        let discovery = Arc::new(Discovery::new(config)?);
        let (sender, layout) = watch::channel(discovery.fixed().map(|layout| Ok(Arc::new(layout))));
        let (doubt, handover) = (Arc::new(Notify::new()), Handover::default());
        let watch = watch_masters(
            Arc::clone(&discovery),
            sender,
            Arc::clone(&doubt),
            handover.clone(),
            interval,
        );
        Ok(Self {
            discovery,
            layout,
            doubt,
            handover,
            _watcher: Task(Handle::try_current().map_err(invalid)?.spawn(watch)),
        })
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Known> {
        self.layout.clone()
    }

    pub(crate) fn handover(&self) -> Handover {
        self.handover.clone()
    }

    pub(crate) async fn layout(&self) -> Result<Arc<Layout>, Error> {
        let known = self.layout.borrow().clone();
        let known = match known {
            Some(known) => Some(known),
            None => {
                self.watch().wait_for(Option::is_some).await.ok().and_then(|known| known.clone())
            }
        };
        known.unwrap_or_else(|| Err(Error::new(ErrorKind::Closed, "the runtime is shutting down")))
    }

    pub(crate) fn shard(&self, key: &str) -> usize {
        match self.discovery.is_cluster().then(|| self.layout.borrow()).as_deref() {
            Some(Some(Ok(layout))) => layout.shard(key.as_bytes()),
            _ => 0,
        }
    }

    /// Fails unless some master takes commands.
    pub(crate) async fn check(&self) -> Result<Arc<Node>, Error> {
        let mut failure = unexpected("PING");
        for master in self.layout().await?.masters() {
            match master.ask::<String>(&cmd("PING")).await {
                Ok(_) => return Ok(Arc::clone(master)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The replies to each request, in one round trip if all their keys are on one master.
    pub(crate) async fn send<const N: usize>(
        &self,
        requests: &[impl Request<N>],
    ) -> Vec<Result<[Value; N], Error>> {
        let Some(first) = requests.first() else { return Vec::new() };
        let layout = match self.layout().await {
            Ok(layout) => layout,
            Err(error) => return vec![Err(error); requests.len()],
        };
        let mut results = vec![Ok([const { Value::Nil }; N]); requests.len()];
        let route = Route {
            node: Arc::clone(layout.master(first.key())),
            asking: false,
            script: Script::ByHash,
        };
        let mut detours =
            self.attempt(&layout, &route, requests, 0..requests.len(), &mut results).await;
        for _ in 1..ATTEMPTS {
            if detours.is_empty() {
                break;
            }
            for (route, positions) in std::mem::take(&mut detours).into_values() {
                let again =
                    self.attempt(&layout, &route, requests, positions.into_iter(), &mut results);
                for (key, (route, positions)) in again.await {
                    detours.entry(key).or_insert((route, Vec::new())).1.extend(positions);
                }
            }
        }
        results
    }

    async fn attempt<const N: usize>(
        &self,
        layout: &Layout,
        route: &Route,
        requests: &[impl Request<N>],
        positions: impl ExactSizeIterator<Item = usize> + Clone,
        results: &mut [Result<[Value; N], Error>],
    ) -> Detours {
        let mut pipeline = Pipeline::with_capacity(positions.len() * N);
        for position in positions.clone() {
            for command in 0..N {
                if route.asking {
                    pipeline.cmd("ASKING");
                }
                requests[position].write(command, route.script, &mut pipeline);
            }
        }
        let mut detours = Detours::new();
        let replies = match route.node.send(&pipeline).await {
            Ok(replies) => replies,
            Err(error) => {
                self.doubt.notify_one();
                for position in positions {
                    results[position] = Err(error.clone());
                }
                return detours;
            }
        };
        let asking = usize::from(route.asking);
        let mut replies = replies.into_iter().skip(asking).step_by(1 + asking);
        for position in positions {
            let replies: [Value; N] = std::array::from_fn(|_| replies.next().unwrap_or(Value::Nil));
            let refusal = replies.iter().find_map(|reply| {
                if let Value::ServerError(error) = reply { Some(error) } else { None }
            });
            let Some(refusal) = refusal else {
                results[position] = Ok(replies);
                continue;
            };
            results[position] = Err(self.explain(route, refusal));
            if let Some(next) = self.detour(layout, route, refusal) {
                let key = (next.node.address().to_owned(), next.asking, next.script);
                detours.entry(key).or_insert((next, Vec::new())).1.push(position);
            }
        }
        detours
    }

    fn explain(&self, route: &Route, refusal: &redis::ServerError) -> Error {
        if refusal.code() == "MOVED" && !self.discovery.is_cluster() {
            return Error::unavailable(format!(
                "Redis at {} is part of a cluster: use `RedisConfig::cluster`",
                route.node.address()
            ));
        }
        from_server(route.node.address(), refusal)
    }

    /// The way to go with a request that the server turned away without executing it.
    fn detour(
        &self,
        layout: &Layout,
        route: &Route,
        refusal: &redis::ServerError,
    ) -> Option<Route> {
        if matches!(refusal.code(), "MOVED" | "READONLY" | "CLUSTERDOWN") {
            self.doubt.notify_one();
        }
        match refusal.code() {
            "NOSCRIPT" => Some(Route { script: Script::InFull, ..route.clone() }),
            code @ ("MOVED" | "ASK") if self.discovery.is_cluster() => {
                let (host, port) = refusal.details()?.split_once(' ')?.1.rsplit_once(':')?;
                let node = self
                    .discovery
                    .node(Some(layout), host_or_own(host, &route.node), port.parse().ok()?)
                    .ok()?;
                // A master that is not in the layout has to wait for its handover.
                let asking = code == "ASK";
                (asking || layout.has_master(&node)).then_some(Route {
                    node,
                    asking,
                    script: route.script,
                })
            }
            _ => None,
        }
    }
}
