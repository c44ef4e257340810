use redis::Value;

use crate::{RedisServer, wait::block_until};

const SLOTS: usize = 16_384;
const MASTERS: usize = 3;

/// A Redis Cluster of three masters, which keeps serving when one of them is gone.
#[derive(Debug)]
pub struct Cluster {
    /// The three first masters, and then any replicas.
    pub nodes: Vec<RedisServer>,
}

impl Cluster {
    /// Starts the masters, each with a third of the slots.
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for shard in 0..MASTERS {
            let node = Self::node();
            let slots: Vec<_> = (0..SLOTS)
                .filter(|slot| slot * MASTERS / SLOTS == shard)
                .map(|slot| slot.to_string())
                .collect();
            node.run(
                &["CLUSTER", "ADDSLOTS"]
                    .into_iter()
                    .chain(slots.iter().map(String::as_str))
                    .collect::<Vec<_>>(),
            );
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(shard + 1).to_string()]);
            cluster.join(node);
        }
        cluster.settle();
        cluster
    }

    /// Adds a replica of `nodes[master]`, waits until it is in sync, and returns its index.
    pub fn add_replica(&mut self, master: usize) -> usize {
        self.join(Self::node());
        self.settle();
        let index = self.nodes.len() - 1;
        self.nodes[index].run(&["CLUSTER", "REPLICATE", &self.id(master)]);
        block_until("the replica is in sync", || {
            self.nodes[index].info("master_link_status").as_deref() == Some("up")
        });
        for node in &self.nodes {
            block_until("all know the replica", || {
                node.query::<String>(&["CLUSTER", "NODES"])
                    .contains(&format!("slave {}", self.id(master)))
            });
        }
        index
    }

    /// Adds a master without slots, and returns its index.
    pub fn add_master(&mut self) -> usize {
        self.join(Self::node());
        self.settle();
        self.nodes.len() - 1
    }

    /// Makes a server with `--cluster-enabled yes` a whole cluster by itself.
    pub fn of_one(node: &RedisServer) {
        let slots: Vec<_> = (0..SLOTS).map(|slot| slot.to_string()).collect();
        let slots = slots.iter().map(String::as_str);
        node.run(&["CLUSTER", "ADDSLOTS"].into_iter().chain(slots).collect::<Vec<_>>());
        block_until("the cluster has formed", || {
            node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
        });
    }

    /// The nodes' URLs.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(RedisServer::url).collect()
    }

    /// The index of the master that a key or a channel belongs to, as the first node sees it.
    pub fn owner(&self, key: &str) -> usize {
        let slot = self.slot(key);
        let ranges: Vec<Vec<Value>> = self.nodes[0].query(&["CLUSTER", "SLOTS"]);
        let port = ranges.iter().find_map(|range| match &range[..] {
            [Value::Int(first), Value::Int(last), Value::Array(master), ..] => {
                (*first..=*last).contains(&slot).then(|| master[1].clone())
            }
            _ => None,
        });
        let is_owner = |node: &RedisServer| port == Some(Value::Int(node.port().into()));
        self.nodes.iter().position(is_owner).expect("an owner of the slot")
    }

    /// The index of the master that a key or a channel belonged to at the start.
    pub fn first_owner(&self, key: &str) -> usize {
        usize::try_from(self.slot(key)).expect("a slot") * MASTERS / SLOTS
    }

    /// The indexes of the nodes that are masters now.
    pub fn master_indexes(&self) -> Vec<usize> {
        let is_master = |node: &RedisServer| node.info("role").as_deref() == Some("master");
        (0..self.nodes.len()).filter(|&index| is_master(&self.nodes[index])).collect()
    }

    /// Marks `key`'s slot as on its way to `nodes[to]`, and moves no key yet.
    pub fn announce_move(&self, key: &str, to: usize) {
        let (slot, from) = (self.slot(key).to_string(), self.owner(key));
        self.nodes[to].run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.id(from)]);
        self.nodes[from].run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &self.id(to)]);
    }

    /// Moves the keys in `key`'s slot to `nodes[to]`. Until [`finish_move`](Self::finish_move),
    /// clients are redirected with ASK.
    pub fn begin_move(&self, key: &str, to: usize) {
        self.announce_move(key, to);
        let (slot, from) = (self.slot(key).to_string(), self.owner(key));
        for key in
            self.nodes[from].query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "100000"])
        {
            self.nodes[from].run(&[
                "MIGRATE",
                "127.0.0.1",
                &self.nodes[to].port().to_string(),
                &key,
                "0",
                "5000",
                "REPLACE",
            ]);
        }
    }

    /// Gives `key`'s slot to `nodes[to]`.
    pub fn finish_move(&self, key: &str, to: usize) {
        let (slot, id) = (self.slot(key).to_string(), self.id(to));
        // Gossip that is still under way can give the slot back, so this repeats until all agree.
        block_until("the cluster agrees on the move", || {
            for master in std::iter::once(to).chain(self.master_indexes()) {
                self.nodes[master].run(&["CLUSTER", "SETSLOT", &slot, "NODE", &id]);
            }
            let epoch = |node: &RedisServer| {
                let info: String = node.query(&["CLUSTER", "INFO"]);
                info.lines()
                    .find(|line| line.starts_with("cluster_current_epoch"))
                    .map(str::to_owned)
            };
            self.nodes.iter().all(|node| epoch(node) == epoch(&self.nodes[to]))
                && self.owner(key) == to
        });
    }

    fn node() -> RedisServer {
        RedisServer::with_args(&[
            "--cluster-enabled",
            "yes",
            "--cluster-node-timeout",
            "3000",
            "--cluster-require-full-coverage",
            "no",
        ])
    }

    fn join(&mut self, node: RedisServer) {
        for other in &self.nodes {
            node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
        }
        self.nodes.push(node);
    }

    fn settle(&self) {
        let expected = ["cluster_state:ok".to_owned(), format!("cluster_slots_ok:{SLOTS}")];
        let ids: Vec<_> = (0..self.nodes.len()).map(|index| self.id(index)).collect();
        for node in &self.nodes {
            block_until("the cluster has formed", || {
                let view = node.query::<String>(&["CLUSTER", "INFO"])
                    + &node.query::<String>(&["CLUSTER", "NODES"]);
                expected.iter().chain(&ids).all(|text| view.contains(text))
            });
        }
    }

    fn id(&self, index: usize) -> String {
        self.nodes[index].query(&["CLUSTER", "MYID"])
    }

    fn slot(&self, key: &str) -> i64 {
        self.nodes[0].query(&["CLUSTER", "KEYSLOT", key])
    }
}
