use std::fs;

use crate::{RedisServer, wait::block_until};

/// A master, a replica and three sentinels.
#[derive(Debug)]
pub struct Sentinel {
    /// The sentinels.
    pub sentinels: Vec<RedisServer>,
    /// The first master and the first replica.
    pub servers: [RedisServer; 2],
}

impl Sentinel {
    /// The name that the sentinels know the master by.
    pub const MASTER_NAME: &str = "main";

    /// Starts them. They cannot fail over until [`settle`](Self::settle) has returned.
    pub fn start() -> Self {
        let master = RedisServer::start();
        let replica =
            RedisServer::with_args(&["--replicaof", "127.0.0.1", &master.port().to_string()]);
        block_until("the master knows its replica", || {
            master.info("connected_slaves").as_deref() == Some("1")
        });
        let (name, port) = (Self::MASTER_NAME, master.port());
        let config = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 2\nsentinel down-after-milliseconds {name} 2000\nsentinel failover-timeout {name} 4000\n"
        );
        let start_sentinel = |_| {
            let mut sentinel = RedisServer::stopped(&["--sentinel"]);
            fs::write(sentinel.dir().join("redis.conf"), &config).expect("writing a configuration");
            sentinel.restart();
            sentinel
        };
        Self { sentinels: (0..3).map(start_sentinel).collect(), servers: [master, replica] }
    }

    /// Waits until the replica is in sync and the sentinels know it and each other.
    pub fn settle(&self) {
        block_until("the replica is in sync", || {
            self.servers[1].info("master_link_status").as_deref() == Some("up")
        });
        for sentinel in &self.sentinels {
            block_until("the sentinels have met", || {
                sentinel
                    .info("master0")
                    .is_some_and(|master| master.contains("slaves=1,sentinels=3"))
            });
        }
    }

    /// Starts a failover although the master is up.
    pub fn fail_over(&self) {
        block_until("a sentinel accepts the replica", || {
            self.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", Self::MASTER_NAME]).is_ok()
        });
    }

    /// The sentinels' URLs.
    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(RedisServer::url).collect()
    }

    /// The index in `servers` of the one that the first sentinel names as master.
    pub fn master(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::MASTER_NAME]);
        usize::from(port != self.servers[0].port())
    }
}
