//! Asks Sentinel or the cluster who the masters are.

use std::sync::Arc;

use cocache_api::Error;
use futures_util::future::join_all;
use redis::{Value, cmd};

use super::{
    Layout, Node,
    dialer::{Dialer, invalid},
    errors::unexpected,
};
use crate::{RedisConfig, config::Deployment};

pub(super) struct Discovery {
    /// For the masters.
    dialer: Dialer,
    /// The servers that the configuration names.
    seeds: Vec<Arc<Node>>,
    method: Method,
}

enum Method {
    Fixed,
    Sentinel { master_name: String },
    Cluster,
}

impl Discovery {
    pub(super) fn new(config: &RedisConfig) -> Result<Self, Error> {
        let (login, urls) = match &config.deployment {
            Deployment::Single(url) => (Some(url), std::slice::from_ref(url)),
            Deployment::Sentinel { sentinels, master } => {
                (sentinels.first().map(|_| master), &sentinels[..])
            }
            Deployment::Cluster(nodes) => (nodes.first(), &nodes[..]),
        };
        let dialer =
            Dialer::new(login.ok_or_else(|| invalid("the list of servers is empty"))?, config)?;
        let seeds =
            urls.iter().map(|url| Dialer::new(url, config)?.node()).collect::<Result<_, _>>()?;
        let method = match (&config.deployment, dialer.host()) {
            (Deployment::Single(_), _) => Method::Fixed,
            (_, None) => {
                return Err(invalid("Sentinel and Cluster cannot be used through a Unix socket"));
            }
            (Deployment::Sentinel { .. }, Some(name)) => {
                Method::Sentinel { master_name: name.to_owned() }
            }
            (Deployment::Cluster(_), _) if dialer.database() != 0 => {
                return Err(invalid("a cluster has only database 0"));
            }
            (Deployment::Cluster(_), _) => Method::Cluster,
        };
        Ok(Self { dialer, seeds, method })
    }

    /// The layout, if it never changes.
    pub(super) fn fixed(&self) -> Option<Layout> {
        self.seeds
            .first()
            .filter(|_| matches!(self.method, Method::Fixed))
            .cloned()
            .map(Layout::single)
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.method, Method::Cluster)
    }

    /// The node at an address, with the connection that it has if it is in `known`.
    pub(super) fn node(
        &self,
        known: Option<&Layout>,
        host: &str,
        port: u16,
    ) -> Result<Arc<Node>, Error> {
        let address = format!("{host}:{port}");
        let masters = known.map_or(&[][..], Layout::masters);
        let seeds = if self.is_cluster() { &self.seeds[..] } else { &[] };
        let known = masters.iter().chain(seeds).find(|node| node.address() == address);
        known.map_or_else(|| self.dialer.node_at(host, port), |node| Ok(Arc::clone(node)))
    }

    /// `round` counts the calls, so that one node's view is not the only one ever heard.
    pub(super) async fn find(&self, known: Option<&Layout>, round: usize) -> Result<Layout, Error> {
        match &self.method {
            Method::Sentinel { master_name } => self.ask_sentinels(known, master_name).await,
            _ => self.ask_cluster(known, round).await,
        }
    }

    /// Believes the newest configuration, since a sentinel that is cut off keeps naming the old
    /// master.
    async fn ask_sentinels(&self, known: Option<&Layout>, name: &str) -> Result<Layout, Error> {
        let views = join_all(self.seeds.iter().map(|sentinel| sentinel_view(sentinel, name))).await;
        let newest =
            views.into_iter().max_by_key(|view| view.as_ref().ok().map(|(epoch, ..)| *epoch));
        let (_, host, port) = newest.ok_or_else(|| unexpected("SENTINEL"))??;
        Ok(Layout::single(self.node(known, &host, port)?))
    }

    async fn ask_cluster(&self, known: Option<&Layout>, round: usize) -> Result<Layout, Error> {
        let mut nodes: Vec<_> =
            known.map_or(&[][..], Layout::masters).iter().chain(&self.seeds).collect();
        let first = round % nodes.len();
        nodes.rotate_left(first);
        let mut failure = unexpected("CLUSTER SLOTS");
        for node in nodes {
            match self.cluster_view(known, node).await {
                Ok(layout) => return Ok(layout),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn cluster_view(&self, known: Option<&Layout>, node: &Node) -> Result<Layout, Error> {
        let rows: Vec<Vec<Value>> = node.ask(cmd("CLUSTER").arg("SLOTS")).await?;
        let mut ranges = Vec::with_capacity(rows.len());
        for row in &rows {
            let (slots, host, port) = slot_range(row).ok_or_else(|| unexpected("CLUSTER SLOTS"))?;
            ranges.push((slots, self.node(known, host_or_own(host, node), port)?));
        }
        Layout::cluster(ranges).ok_or_else(|| {
            Error::unavailable(format!("the cluster at {} serves no slots", node.address()))
        })
    }
}

/// A cluster names no host where it means the one that was asked.
pub(super) fn host_or_own<'a>(host: &'a str, asked: &'a Node) -> &'a str {
    match asked.address().rsplit_once(':') {
        Some((own, _)) if host.is_empty() => own,
        _ => host,
    }
}

/// The configuration's epoch, and the master's host and port.
async fn sentinel_view(sentinel: &Node, name: &str) -> Result<(u64, String, u16), Error> {
    // The epoch first, so that it is never newer than the address.
    let fields: Vec<(String, String)> =
        sentinel.ask(cmd("SENTINEL").arg("MASTER").arg(name)).await?;
    let epoch = fields
        .iter()
        .find(|(field, _)| field == "config-epoch")
        .and_then(|(_, epoch)| epoch.parse().ok());
    let (host, port) =
        sentinel.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
    Ok((epoch.ok_or_else(|| unexpected("SENTINEL MASTER"))?, host, port))
}

fn slot_range(row: &[Value]) -> Option<(std::ops::RangeInclusive<u16>, &str, u16)> {
    let [Value::Int(first), Value::Int(last), Value::Array(master), ..] = row else { return None };
    let (host, port) = match &master[..] {
        [Value::BulkString(host), Value::Int(port), ..] => (str::from_utf8(host).ok()?, port),
        [Value::Nil, Value::Int(port), ..] => ("", port),
        _ => return None,
    };
    let number = |number: &i64| u16::try_from(*number).ok();
    Some((number(first)?..=number(last)?, host, number(port)?))
}
