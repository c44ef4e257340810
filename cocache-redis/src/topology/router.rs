//! Sends requests to the current master of their key.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use cocache_api::{Error, ErrorKind};
use tokio::sync::{Notify, watch};

use super::{Known, Layout, cluster, discovery::Discovery, watcher::Watcher};
use crate::{
    RedisConfig,
    connection::{Background, Context, Delivery, Node, points_around},
    wire::{Address, Commands, Refusal, Reply, unexpected},
};

/// Enough for a stale layout, a slot in migration and an unknown script, one after the other.
const ATTEMPTS: usize = 6;

/// How to name a script.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Script {
    ByHash,
    /// For a server that does not know it, which then remembers it.
    InFull,
}

/// `N` commands about one key. If the server turns any of them away unexecuted, all are sent
/// again, so only commands that can be repeated may come in groups.
pub(crate) trait Request<const N: usize>: Sync {
    fn key(&self) -> &[u8];

    fn write(&self, command: usize, script: Script, commands: &mut Commands);
}

/// Where and how to send a request.
#[derive(Clone)]
struct Route {
    node: Arc<Node>,
    asking: bool,
    script: Script,
}

/// Requests that have to be sent again, by their route.
type Detours = BTreeMap<(Address, bool, Script), (Route, Vec<usize>)>;

type Results<const N: usize> = Vec<Result<[Reply; N], Error>>;

/// One call of [`Router::send`].
struct Call<'a, R, const N: usize> {
    layout: Arc<Layout>,
    delivery: Delivery<'a>,
    requests: &'a [R],
    results: Results<N>,
    detours: Detours,
}

pub(crate) struct Router {
    pub(crate) background: Background,
    pub(crate) context: Arc<Context>,
    /// Text that is equal only for routers of the same deployment.
    pub(crate) name: String,
    pub(crate) database: u32,
    keeps_slots_apart: AtomicBool,
    discovery: Arc<Discovery>,
    layout: watch::Receiver<Known>,
    rediscover: Arc<Notify>,
}

impl Router {
    /// `on_failover` is called before a master that may lack the latest writes gets a request.
    pub(crate) fn start(
        config: &RedisConfig,
        on_failover: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        config.validate()?;
        let background = Background::start()?;
        let handle = background.handle().clone();
        let context = Arc::new(Context::new(config.connect_timeout, handle, Box::new(on_failover)));
        let discovery = Arc::new(Discovery::new(config, &context)?);
        let (published, layout) = watch::channel(None);
        let rediscover = Arc::new(Notify::new());
        let watcher = Watcher {
            discovery: Arc::clone(&discovery),
            context: Arc::clone(&context),
            published,
            rediscover: Arc::clone(&rediscover),
            heartbeat: config.heartbeat,
        };
        background.spawn(watcher.run());
        let (name, keeps_slots_apart) = (discovery.name(), false.into());
        let database = discovery.nodes.dialer.database();
        Ok(Self {
            background,
            context,
            name,
            database,
            keeps_slots_apart,
            discovery,
            layout,
            rediscover,
        })
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Known> {
        self.layout.clone()
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.discovery.is_cluster()
    }

    /// Whether the keys of one script have to be in one hash slot: in a cluster, or behind a proxy over
    /// shards that has said so.
    pub(crate) fn keeps_slots_apart(&self) -> bool {
        self.is_cluster() || self.keeps_slots_apart.load(Relaxed)
    }

    pub(crate) async fn layout(&self) -> Result<Arc<Layout>, Error> {
        let known = self.layout.borrow().clone();
        match known {
            Some(known) => known,
            None => Box::pin(self.next_layout()).await,
        }
    }

    async fn next_layout(&self) -> Result<Arc<Layout>, Error> {
        let known =
            self.watch().wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.unwrap_or_else(|| Err(Error::new(ErrorKind::Closed, "the connection is closing")))
    }

    pub(crate) fn shard(&self, key: &str) -> usize {
        match self.is_cluster().then(|| self.layout.borrow()).as_deref() {
            Some(Some(Ok(layout))) => layout.shard(key.as_bytes()),
            _ => 0,
        }
    }

    /// A master that takes commands, if there is one.
    pub(crate) async fn check(&self) -> Result<Arc<Node>, Error> {
        let mut failure = unexpected("PING");
        for master in self.layout().await?.masters() {
            let pong = master.ask(|| Commands::of(&[&["PING"]])).await;
            match pong.and_then(|replies| master.accepted(replies)) {
                Ok(_) => return Ok(Arc::clone(master)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The replies to each request, in one round trip if all their keys are on one master.
    pub(crate) async fn send<const N: usize>(
        &self,
        delivery: Delivery<'_>,
        requests: &[impl Request<N>],
    ) -> Results<N> {
        if requests.is_empty() {
            return Vec::new();
        }
        match self.layout_within(delivery).await {
            Ok(layout) => self.send_by(layout, delivery, requests).await,
            Err(error) => vec![Err(error); requests.len()],
        }
    }

    /// [`send`](Self::send) by a `layout` that the caller has looked at. It follows no redirect to a
    /// master that has been elected since.
    pub(crate) async fn send_by<const N: usize>(
        &self,
        layout: Arc<Layout>,
        delivery: Delivery<'_>,
        requests: &[impl Request<N>],
    ) -> Results<N> {
        let Some(first) = requests.first() else { return Vec::new() };
        let node = Arc::clone(layout.master(first.key()));
        let results = vec![Ok([const { Reply::Nil }; N]); requests.len()];
        let mut call = Call { layout, delivery, requests, results, detours: Detours::new() };
        let route = Route { node, asking: false, script: Script::ByHash };
        self.attempt(&mut call, &route, 0..requests.len()).await;
        if !call.detours.is_empty() {
            Box::pin(self.follow_detours(&mut call)).await;
        }
        call.results
    }

    /// [`layout`](Self::layout), for no longer than a request bears silence.
    pub(crate) async fn layout_within(&self, delivery: Delivery<'_>) -> Result<Arc<Layout>, Error> {
        let known = self.layout.borrow().clone();
        if let Some(known) = known {
            return known.inspect_err(|_| self.rediscover.notify_one());
        }
        let next = Box::pin(tokio::time::timeout(delivery.limit(), self.next_layout())).await;
        next.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "no Redis master is known yet")))
    }

    async fn follow_detours<const N: usize>(&self, call: &mut Call<'_, impl Request<N>, N>) {
        for _ in 1..ATTEMPTS {
            for (route, positions) in std::mem::take(&mut call.detours).into_values() {
                self.attempt(call, &route, positions.into_iter()).await;
            }
        }
    }

    async fn attempt<const N: usize>(
        &self,
        call: &mut Call<'_, impl Request<N>, N>,
        route: &Route,
        positions: impl ExactSizeIterator<Item = usize> + Clone + Sync,
    ) {
        let commands = || {
            let mut commands = Commands::with_capacity(positions.len() * N);
            for position in positions.clone() {
                for command in 0..N {
                    if route.asking {
                        commands.push(&["ASKING"]);
                    }
                    call.requests[position].write(command, route.script, &mut commands);
                }
                if route.node.server.shard_notes.are_needed() && !call.layout.is_cluster() {
                    commands.points.extend(points_around(call.requests[position].key()));
                }
            }
            commands
        };
        let replies = match route.node.send(call.delivery, commands).await {
            Ok(replies) => replies,
            Err(error) => {
                self.rediscover.notify_one();
                return positions.for_each(|position| call.results[position] = Err(error.clone()));
            }
        };
        let asking = usize::from(route.asking);
        let mut replies = replies.into_iter().skip(asking).step_by(1 + asking);
        for position in positions {
            let replies: [Reply; N] = std::array::from_fn(|_| replies.next().unwrap_or(Reply::Nil));
            let Some(refusal) = replies.iter().find_map(Refusal::of) else {
                call.results[position] = Ok(replies);
                continue;
            };
            self.keeps_slots_apart.fetch_or(refusal.says_cross_slot(), Relaxed);
            call.results[position] = Err(refusal.error(route.node.address()));
            if let Some(next) = self.detour(&call.layout, route, refusal) {
                let key = (next.node.address().clone(), next.asking, next.script);
                call.detours.entry(key).or_insert((next, Vec::new())).1.push(position);
            }
        }
    }

    /// The way to go with a request that the server turned away.
    fn detour(&self, layout: &Layout, route: &Route, refusal: Refusal<'_>) -> Option<Route> {
        if refusal.code == "MOVED" {
            self.discovery.note_redirect();
        }
        if matches!(refusal.code, "MOVED" | "READONLY" | "CLUSTERDOWN") {
            self.rediscover.notify_one();
        }
        match refusal.code {
            _ if refusal.is("NOSCRIPT") => Some(Route { script: Script::InFull, ..route.clone() }),
            code @ ("MOVED" | "ASK") if self.is_cluster() => {
                let (host, port) = refusal.details.rsplit_once(' ')?.1.rsplit_once(':')?;
                let address = cluster::address(host, port.parse().ok()?, &route.node);
                let (node, asking) = (self.discovery.nodes.at(address), code == "ASK");
                // A master that is not in the layout has to wait until the caches know of it.
                (asking || layout.has_master(&node)).then_some(Route {
                    node,
                    asking,
                    ..route.clone()
                })
            }
            // While its slot migrates, a key that a script has removed belongs to the other node,
            // and the script stops there. The next attempt is redirected.
            _ if refusal.says("non local key") => Some(route.clone()),
            _ => None,
        }
    }
}
