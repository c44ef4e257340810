//! The servers of a deployment, and the way to find its masters.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::Error;
use parking_lot::Mutex;

use super::{Layout, cluster, sentinel::Sentinels};
use crate::{
    RedisConfig,
    config::Deployment,
    connection::{Context, Node, Server},
    wire::{Address, Dialer, invalid},
};

/// What a search for the masters has come to.
pub(super) enum Found {
    Masters(Layout),
    /// Nobody could be asked. The masters that were found last stay in use.
    Nothing(Error),
    /// This instance may be cut off together with a master that has been replaced.
    CutOff(Error),
}

pub(super) struct Discovery {
    pub(super) nodes: Nodes,
    method: Method,
}

enum Method {
    Fixed(Arc<Node>),
    Sentinel(Sentinels),
    Cluster { seeds: Vec<Arc<Node>> },
}

/// The servers that hold data, so that each has its connections only once.
pub(super) struct Nodes {
    dialer: Arc<Dialer>,
    context: Arc<Context>,
    by_address: Mutex<BTreeMap<Address, Arc<Node>>>,
}

impl Nodes {
    pub(super) fn at(&self, address: Address) -> Arc<Node> {
        self.at_with(address, &self.dialer)
    }

    /// Closes the connections to servers that are neither in a layout nor in use.
    pub(super) fn forget_unused(&self) {
        self.by_address.lock().retain(|_, node| Arc::strong_count(node) > 1);
    }

    fn at_with(&self, address: Address, dialer: &Arc<Dialer>) -> Arc<Node> {
        let new = |address: &Address| {
            Node::new(Server::new(address.clone(), Arc::clone(dialer), Arc::clone(&self.context)))
        };
        Arc::clone(self.by_address.lock().entry(address).or_insert_with_key(new))
    }
}

impl Discovery {
    pub(super) fn new(config: &RedisConfig, context: &Arc<Context>) -> Result<Self, Error> {
        let (login, urls) = match &config.deployment {
            Deployment::Single(url) => (Some(url), &[][..]),
            Deployment::Sentinel { sentinels, master } => {
                (sentinels.first().map(|_| master), &sentinels[..])
            }
            Deployment::Cluster(nodes) => (nodes.first(), &nodes[..]),
        };
        let login = login.ok_or_else(|| invalid("the list of servers is empty"))?;
        let dialer = Arc::new(Dialer::new(login, config)?);
        let seeds = urls.iter().map(|url| Dialer::new(url, config));
        let seeds = seeds.collect::<Result<Vec<_>, _>>()?.into_iter();
        let nodes = Nodes {
            dialer: Arc::clone(&dialer),
            context: Arc::clone(context),
            by_address: Mutex::default(),
        };
        let method = match (&config.deployment, dialer.address().host()) {
            (Deployment::Single(_), _) => Method::Fixed(nodes.at(dialer.address().clone())),
            (_, None) => {
                return Err(invalid("Sentinel and Cluster cannot be used through a Unix socket"));
            }
            (Deployment::Sentinel { .. }, Some(name)) => {
                let sentinel = |seed| Node::new(Server::sentinel(seed, Arc::clone(context)));
                Method::Sentinel(Sentinels::new(seeds.map(sentinel).collect(), name))
            }
            (Deployment::Cluster(_), _) if dialer.database() != 0 => {
                return Err(invalid("a cluster has only database 0"));
            }
            (Deployment::Cluster(_), _) => {
                let node = |seed: Dialer| nodes.at_with(seed.address().clone(), &Arc::new(seed));
                Method::Cluster { seeds: seeds.map(node).collect() }
            }
        };
        Ok(Self { nodes, method })
    }

    /// The layout, if it never changes.
    pub(super) fn fixed(&self) -> Option<Layout> {
        match &self.method {
            Method::Fixed(node) => Some(Layout::single(Arc::clone(node))),
            _ => None,
        }
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.method, Method::Cluster { .. })
    }

    /// Text that is equal only for the same deployment.
    pub(super) fn name(&self) -> String {
        match &self.method {
            Method::Fixed(node) => format!("redis {}", node.address()),
            Method::Sentinel(sentinels) => sentinels.to_string(),
            Method::Cluster { seeds } => {
                let mut seeds: Vec<_> =
                    seeds.iter().map(|seed| seed.address().to_string()).collect();
                seeds.sort_unstable();
                format!("cluster {}", seeds.join(" "))
            }
        }
    }

    /// `round` counts the calls, and `patience` is how long sentinels may be out of reach.
    pub(super) async fn find(
        &self,
        known: Option<&Layout>,
        round: usize,
        patience: Duration,
    ) -> Found {
        match &self.method {
            Method::Fixed(node) => Found::Masters(Layout::single(Arc::clone(node))),
            Method::Sentinel(sentinels) => sentinels.find(&self.nodes, known, patience).await,
            Method::Cluster { seeds } => cluster::find(&self.nodes, seeds, known, round)
                .await
                .map_or_else(Found::Nothing, Found::Masters),
        }
    }
}
