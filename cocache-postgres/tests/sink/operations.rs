//! Seeded runs of what operators do to a journal's Redis, with kills. Each update has a key of its own,
//! so the database itself shows whether it was written, and how often.

use std::{collections::BTreeSet, time::Duration};

use cocache_core::{Batch, BoxError, CoherentCache, Journal, Loss, Position, Sink, SinkError};
use cocache_postgres::PostgresCounters;
use cocache_redis::Redis;
use testbed::{Postgres, Proxy, RedisServer, eventually};

use crate::{VIEWS, counters};

const META: &str = "cocache::journal:{views:0}:meta";

/// Without the rule, all epochs of a stream share one position.
struct Positions {
    sink: PostgresCounters,
    has_rule: bool,
}

impl Positions {
    fn name<'s>(&self, stream: &'s str) -> &'s str {
        if self.has_rule { stream } else { "views:0" }
    }
}

impl Sink<i64, i64> for Positions {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        Sink::<i64, i64>::position(&self.sink, self.name(stream)).await
    }

    async fn write(&self, batch: Batch<i64, i64>) -> Result<(), SinkError> {
        self.sink
            .write(Batch::new(self.name(&batch.stream), batch.from, batch.to, batch.updates))
            .await
    }
}

/// One Redis with a spare that can take over, and the instance that uses it.
struct Site {
    journal: Option<Journal<i64, i64>>,
    network: Proxy,
    master: RedisServer,
    spare: RedisServer,
}

struct Run {
    sites: Vec<Site>,
    sink: PostgresCounters,
    has_rule: bool,
    dice: fastrand::Rng,
    last_key: i64,
    accepted: BTreeSet<i64>,
    /// Those in doubt, and those that a fault may have taken from Redis.
    uncertain: BTreeSet<i64>,
}

impl Run {
    async fn journal(&mut self, site: usize) -> Journal<i64, i64> {
        if let Some(journal) = &self.sites[site].journal {
            return journal.clone();
        }
        let redis = Redis::connect(self.sites[site].network.url()).await.unwrap();
        let cache =
            CoherentCache::builder("views").backend(&redis).store_timeout(Duration::from_secs(10));
        let builder = Journal::merging(&cache.build().await.unwrap(), |sum, more| *sum += more)
            .streams(1)
            .batch_size(7)
            .flush_interval(Duration::from_millis(self.dice.u64(5..200)))
            .lease_ttl(Duration::from_millis(300))
            .accept_loss(Loss::OnRestart);
        let sink = Positions { sink: self.sink.clone(), has_rule: self.has_rule };
        self.sites[site].journal.insert(builder.start(&redis, sink).await.unwrap()).clone()
    }

    /// Returns the keys that were accepted.
    async fn put(&mut self, site: usize) -> Vec<i64> {
        let (journal, mut accepted) = (self.journal(site).await, Vec::new());
        for _ in 0..self.dice.u32(1..20) {
            self.last_key += 1;
            match journal.put(&self.last_key, 1).await {
                Ok(()) => accepted.push(self.last_key),
                Err(error) => {
                    self.uncertain.extend(error.may_have_been_applied().then_some(self.last_key));
                }
            }
        }
        self.accepted.extend(&accepted);
        accepted
    }

    async fn flush(&mut self, site: usize) {
        let journal = self.journal(site).await;
        eventually("it is flushed", async || journal.flush().await.is_ok()).await;
    }

    /// The spare takes over, without what came after it was cut off.
    async fn fail_over(&mut self, site: usize) {
        let Site { master, spare, .. } = &self.sites[site];
        spare.run(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
        let mark = self.dice.u64(..).to_string();
        master.run(&["SET", "mark", &mark]);
        let has_mark = || {
            spare.try_query::<Option<String>>(&["GET", "mark"]).ok().flatten() == Some(mark.clone())
        };
        eventually("the spare has caught up", async || has_mark()).await;
        spare.run(&["REPLICAOF", "NO", "ONE"]);
        let lost = self.put(site).await;
        self.uncertain.extend(lost);
        let Site { master, spare, network, .. } = &mut self.sites[site];
        network.retarget(spare);
        master.restart();
        std::mem::swap(master, spare);
    }

    async fn restore(&mut self, site: usize) {
        self.sites[site].master.run(&["SAVE"]);
        let lost = self.put(site).await;
        self.uncertain.extend(lost);
        if self.dice.bool() {
            self.flush(site).await;
        }
        self.sites[site].master.restart();
    }

    /// The server begins an epoch while its clock is a year ahead, and then goes on.
    async fn skew(&mut self, site: usize) {
        let master = &self.sites[site].master;
        let (seconds, _): (u64, u64) = master.query(&["TIME"]);
        let epoch: Option<u64> = master.query(&["HGET", META, "epoch"]);
        let ahead = epoch.unwrap_or(0).max(seconds * 1_000_000) + 365 * 86_400_000_000;
        master.run(&["HSET", META, "server", "-", "run", "another", "epoch", &ahead.to_string()]);
        self.put(site).await;
    }
}

/// Says what is wrong with the database at the end.
async fn run(postgres: &Postgres, seed: u64, has_rule: bool) -> Result<(), String> {
    postgres.psql(&format!("DROP TABLE IF EXISTS views, journal_positions; {VIEWS}"));
    let mut sites = Vec::new();
    for _ in 0..2 {
        let (master, spare) = (RedisServer::start(), RedisServer::start());
        sites.push(Site { journal: None, network: Proxy::start(&master).await, master, spare });
    }
    let (sink, dice) = (counters(&postgres.url()).await, fastrand::Rng::with_seed(seed));
    let [accepted, uncertain] = Default::default();
    let mut run = Run { sites, sink, has_rule, dice, last_key: 0, accepted, uncertain };
    for _ in 0..30 {
        // To change the site is a move or its rollback, and the fleet on the other goes on flushing.
        let site = run.dice.usize(..2);
        run.put(site).await;
        match run.dice.u8(..8) {
            0 | 1 => run.sites[site].journal = None,
            2 => run.fail_over(site).await,
            3 => run.restore(site).await,
            4 => run.skew(site).await,
            5 => run.flush(site).await,
            _ => {}
        }
    }
    run.flush(0).await;
    run.flush(1).await;

    let twice = postgres.psql("SELECT id FROM views WHERE total <> 1");
    let written: BTreeSet<i64> =
        postgres.psql("SELECT id FROM views").lines().map(|id| id.parse().unwrap()).collect();
    let wrong: Vec<_> = written
        .symmetric_difference(&run.accepted)
        .filter(|key| !run.uncertain.contains(key))
        .collect();
    assert!(run.accepted.difference(&run.uncertain).count() > 100, "too little was checked");
    if twice.is_empty() && wrong.is_empty() {
        return Ok(());
    }
    Err(format!("seed {seed}: counted twice {twice:?}; lost, or written though refused {wrong:?}"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn through_moves_failovers_restores_and_skewed_clocks_each_update_is_written_once() {
    let postgres = Postgres::start();
    for seed in 0..4 {
        run(&postgres, seed, true).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn with_one_position_for_all_epochs_updates_are_lost() {
    let error = run(&Postgres::start(), 0, false).await.unwrap_err();
    assert!(!error.ends_with("[]"), "{error}");
}
