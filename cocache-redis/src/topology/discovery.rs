//! The servers of a deployment, and the way to find its masters.

use std::{sync::Arc, time::Duration};

use cocache_api::Error;
use parking_lot::Mutex;

use super::{Layout, cluster, layout::Found, nodes::Nodes, sentinel::Sentinels};
use crate::{
    RedisConfig,
    config::Deployment,
    connection::{Context, Node, Server},
    wire::{Dialer, invalid},
};

pub(super) struct Discovery {
    pub(super) nodes: Nodes,
    method: Method,
}

enum Method {
    Fixed(Arc<Node>),
    Sentinel(Sentinels),
    Cluster { seeds: Vec<Arc<Node>> },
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
