//! The servers and the instances, and what is done to them.

use std::{
    ops::Range,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use fastrand::Rng;
use tempfile::TempDir;
use testbed::{Cluster, RedisServer, block_until};

use crate::{
    database::Database,
    instance::{Instance, Release},
};

/// How long the fleet gets after a fault to connect again and to send what it has queued.
const RECOVERY: Duration = Duration::from_secs(3);
/// After that, for this long, no fault excuses anything.
const CALM: Duration = Duration::from_secs(2);
pub const SOURCE_OUTAGE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// An instance gets SIGKILL, and is started again.
    KillInstance,
    /// An instance stands still for up to 6 s. Its fences last, and its trust in its copies may not.
    PauseInstance,
    /// A master gets SIGKILL, its replica takes over, and it comes back empty.
    KillMaster,
    /// A master stands still for longer than `store_timeout`, and too briefly for a failover.
    PauseMaster,
    /// A master stands still until its replica has taken over, and wakes up without knowing that.
    ReplaceMaster,
    /// A replica takes over in order, as in maintenance.
    Switchover,
    /// Slots move to other masters, among them those of channels and of a journal's stream.
    Reshard,
    /// Rates cannot be loaded, for longer than their TTL.
    FailSource,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::KillInstance,
        Self::PauseInstance,
        Self::KillMaster,
        Self::PauseMaster,
        Self::ReplaceMaster,
        Self::Switchover,
        Self::Reshard,
        Self::FailSource,
    ];
}

/// A fault that has been injected.
#[derive(Clone, Debug)]
pub struct Injected {
    pub fault: Fault,
    /// From its start until the fleet has to have recovered.
    pub during: Range<SystemTime>,
}

pub struct Fleet {
    /// The first is never killed, so that its memory shows a leak.
    pub instances: Vec<Instance>,
    pub database: Database,
    /// Holds the instances' sockets and logs.
    folder: TempDir,
    pub cluster: Cluster,
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("The instances' logs are in {}", self.folder.path().display());
        }
    }
}

impl Fleet {
    pub fn start() -> Self {
        let (database, mut cluster) = (Database::start(), Cluster::start());
        for master in cluster.master_indexes() {
            cluster.add_replica(master);
        }
        let (folder, servers) =
            (tempfile::tempdir().unwrap(), [vec![database.url()], cluster.urls()].concat());
        let releases = [Release::Today, Release::Today, Release::Today, Release::Last];
        let start = |(number, release)| {
            Instance::start(release, folder.path().join(format!("{number}")), &servers)
        };
        let instances = releases.into_iter().enumerate().map(start).collect();
        Self { instances, database, folder, cluster }
    }

    /// Injects a fault, ends it, and waits for the fleet to recover.
    ///
    /// Faults come one at a time, since a writer that is killed while Redis is away is outside the promises.
    pub fn suffer(&mut self, fault: Fault, random: &mut Rng) -> Injected {
        let began = SystemTime::now();
        let master = random.choice(self.cluster.master_indexes()).unwrap();
        let instances = self.instances.len();
        match fault {
            Fault::KillInstance => {
                // Several times, since few kills fall between a commit and its eviction.
                for _ in 0..4 {
                    self.instances[random.usize(1..instances)].restart();
                    sleep(Duration::from_millis(random.u64(100..500)));
                }
            }
            Fault::PauseInstance => {
                let process = &self.instances[random.usize(..instances)].process;
                process.freeze();
                sleep(Duration::from_millis(random.u64(600..6000)));
                process.thaw();
            }
            Fault::KillMaster => {
                let replica = self.replica_of(master);
                self.cluster.nodes[master].stop();
                block_until("the replica takes over", || is_master(&self.cluster.nodes[replica]));
                self.cluster.nodes[master].restart();
            }
            Fault::PauseMaster => {
                self.cluster.nodes[master].freeze();
                sleep(Duration::from_millis(random.u64(600..1500)));
                self.cluster.nodes[master].thaw();
            }
            Fault::ReplaceMaster => {
                let replica = &self.cluster.nodes[self.replica_of(master)];
                self.cluster.nodes[master].freeze();
                block_until("the replica takes over", || is_master(replica));
                self.cluster.nodes[master].thaw();
            }
            Fault::Switchover => switch_over_to(&self.cluster.nodes[self.replica_of(master)]),
            Fault::Reshard => self.reshard(random),
            Fault::FailSource => self.database.fail_rates_during(|| sleep(SOURCE_OUTAGE)),
        }
        self.wait_until_redis_is_whole();
        sleep(RECOVERY);
        let during = began..SystemTime::now();
        sleep(CALM);
        Injected { fault, during }
    }

    fn reshard(&self, random: &mut Rng) {
        let masters = self.cluster.master_indexes();
        let some_key = |master: usize| self.cluster.nodes[master].query::<String>(&["RANDOMKEY"]);
        let mut keys: Vec<_> =
            masters.iter().cycle().take(3).map(|&master| some_key(master)).collect();
        // A cache's channel has its name. That of the tags has the empty name.
        keys.extend(
            random
                .choose_multiple(["stock", "price", "role", "page", ""], 2)
                .into_iter()
                .map(str::to_owned),
        );
        keys.push(format!("{{views:{}}}", random.u8(..8)));
        for key in keys {
            let owner = self.cluster.owner(&key);
            let others: Vec<_> =
                masters.iter().copied().filter(|&master| master != owner).collect();
            let to = random.choice(others).unwrap();
            self.cluster.begin_move(&key, to);
            sleep(Duration::from_millis(random.u64(..300)));
            self.cluster.finish_move(&key, to);
        }
    }

    fn replica_of(&self, master: usize) -> usize {
        let port = Some(self.cluster.nodes[master].port().to_string());
        self.cluster.nodes.iter().position(|node| node.info("master_port") == port).unwrap()
    }

    fn wait_until_redis_is_whole(&self) {
        block_until("each master has its replica, and no node is suspected", || {
            self.cluster.nodes.iter().all(|node| {
                let is_paired = match node.info("master_link_status") {
                    Some(link) => link == "up",
                    None => node.info("slave0").is_some_and(|replica| replica.contains("online")),
                };
                is_paired
                    && node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                    && !node.query::<String>(&["CLUSTER", "NODES"]).contains("fail")
            })
        });
    }
}

/// The masters refuse to vote soon after the last election. An attempt ends after 5 s, so it is repeated then.
fn switch_over_to(replica: &RedisServer) {
    let mut asked: Option<Instant> = None;
    block_until("the replica takes over", || {
        if asked.is_none_or(|at| at.elapsed() > Duration::from_secs(5)) {
            asked = Some(Instant::now());
            // It refuses if it has just become the master.
            let _ = replica.try_query::<()>(&["CLUSTER", "FAILOVER"]);
        }
        is_master(replica)
    });
}

fn is_master(node: &RedisServer) -> bool {
    node.info("role").as_deref() == Some("master")
}
