//! Instances that read and write a versioned source for as long as a test runs.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{CoherentCache, Stats};
use cocache_redis::{Redis, RedisConfig};
use testbed::{RedisServer, eventually};
use tokio::{runtime::Handle, task::JoinSet, time::sleep};

pub const NAME: &str = "row";
pub const KEYS: usize = 60;

/// Keeps the traffic from taking a whole core.
const PACE: Duration = Duration::from_millis(2);

type Versions = Arc<[AtomicU64; KEYS]>;

fn versions() -> Versions {
    Arc::new([const { AtomicU64::new(0) }; KEYS])
}

#[derive(Clone)]
pub struct Instance {
    pub cache: CoherentCache<usize, u64>,
    rows: Versions,
    /// The latest version of each key that a write through this instance has returned.
    written: Versions,
    reads: Arc<AtomicU64>,
}

impl Instance {
    async fn start(config: RedisConfig, rows: Versions) -> Self {
        let source = Arc::clone(&rows);
        let load = move |key: usize| {
            let version = source[key].load(SeqCst);
            async move {
                sleep(PACE).await;
                io::Result::Ok(Some(version))
            }
        };
        let redis = Redis::connect(config).await.unwrap();
        let cache =
            CoherentCache::builder(NAME).backend(&redis).source(load).build().await.unwrap();
        Self { cache, rows, written: versions(), reads: Arc::default() }
    }

    pub async fn read(&self, key: usize) -> u64 {
        let written = self.written[key].load(SeqCst);
        let read = *self.cache.get(&key).await.expect("no read fails").unwrap();
        assert!(read >= written, "version {read} of {key} is older than an own write, {written}");
        self.reads.fetch_add(1, SeqCst);
        read
    }

    pub fn reads(&self) -> u64 {
        self.reads.load(SeqCst)
    }

    /// The key picks the strategy.
    pub async fn write(&self, key: usize) {
        let commit = async { io::Result::Ok(self.rows[key].fetch_add(1, SeqCst) + 1) };
        let version = match key % 3 {
            0 => self.cache.update(&key, commit).await,
            1 => self.cache.write_through(&key, commit).await,
            _ => {
                let version = commit.await;
                self.cache.evict(&key).await.unwrap();
                version
            }
        };
        self.written[key].fetch_max(version.unwrap(), SeqCst);
    }

    async fn is_true(&self) -> bool {
        let mut is_true = true;
        for key in 0..KEYS {
            is_true &= self.read(key).await == self.rows[key].load(SeqCst);
        }
        is_true
    }
}

/// Tasks that repeat a step until they are stopped, and whose panics fail the test.
#[derive(Default)]
struct Load {
    tasks: JoinSet<()>,
    stopped: Arc<AtomicBool>,
}

impl Load {
    fn add<F: Future + Send>(&mut self, step: impl Fn(usize) -> F + Send + 'static) {
        let stopped = Arc::clone(&self.stopped);
        let mut random = fastrand::Rng::with_seed(self.tasks.len() as u64);
        self.tasks.spawn(async move {
            while !stopped.load(SeqCst) {
                step(random.usize(..KEYS)).await;
                sleep(PACE).await;
            }
        });
    }

    fn check(&mut self) {
        if let Some(ended) = self.tasks.try_join_next() {
            ended.expect("the traffic failed");
        }
    }

    async fn stop(&mut self) {
        self.stopped.store(true, SeqCst);
        std::mem::take(&mut self.tasks).join_all().await;
    }
}

pub struct Fleet {
    pub instances: Vec<Instance>,
    readers: Load,
    writers: Load,
    tasks_before: usize,
}

impl Fleet {
    pub async fn of_three(config: impl Into<RedisConfig>) -> Self {
        Self::start(vec![config.into(); 3]).await
    }

    /// Returns once every instance has every key, and the traffic is running.
    pub async fn start(configs: impl IntoIterator<Item = RedisConfig>) -> Self {
        let (tasks_before, rows) = (alive_tasks(), versions());
        let (mut instances, mut readers, mut writers) =
            (Vec::new(), Load::default(), Load::default());
        for config in configs {
            let instance = Instance::start(config, Arc::clone(&rows)).await;
            assert!(instance.is_true().await);
            instances.push(instance);
        }
        for instance in &instances {
            let (reader, writer) = (instance.clone(), instance.clone());
            readers.add(move |key| {
                let reader = reader.clone();
                async move { reader.read(key).await }
            });
            // Half of the keys keep their copies until the fault.
            writers.add(move |key| {
                let writer = writer.clone();
                async move { writer.write(key / 2).await }
            });
        }
        let mut fleet = Self { instances, readers, writers, tasks_before };
        fleet.keeps_reading().await;
        fleet
    }

    pub fn stats(&self, instance: usize) -> Stats {
        self.instances[instance].cache.stats()
    }

    pub async fn until_each(&self, what: &str, condition: impl Fn(Stats) -> bool) {
        let all = async || self.instances.iter().all(|instance| condition(instance.cache.stats()));
        eventually(what, all).await;
    }

    pub async fn keeps_reading(&mut self) {
        let before: Vec<_> = self.instances.iter().map(Instance::reads).collect();
        eventually("every instance keeps reading", async || {
            self.readers.check();
            self.instances
                .iter()
                .zip(&before)
                .all(|(instance, before)| instance.reads() > before + 100)
        })
        .await;
    }

    /// Writes every key once more and then no more, so that no later write can hide a stale copy.
    pub async fn last_writes(&mut self) {
        self.keeps_reading().await;
        self.writers.stop().await;
        for key in 0..KEYS {
            self.instances[key / 3 % self.instances.len()].write(key).await;
        }
        self.keeps_reading().await;
    }

    /// For a fault during which an instance may read an older value than it has written.
    pub async fn stop_reading(&mut self) {
        self.readers.stop().await;
    }

    /// Entries live for an hour and copies for five minutes, so a stale one would outlast this wait.
    pub async fn assert_heals(mut self, servers: impl IntoIterator<Item = &RedisServer>) {
        self.until_each("no instance is degraded", |stats| !stats.degraded).await;
        for instance in &self.instances {
            eventually("the instance agrees with the source", async || instance.is_true().await)
                .await;
        }
        self.readers.stop().await;
        for instance in &self.instances {
            eventually("the shared tier has every key, and all are true", async || {
                instance.cache.clear_local();
                let hits = instance.cache.stats().shared_hits;
                assert!(instance.is_true().await, "the shared tier has a stale entry");
                instance.cache.stats().shared_hits == hits + KEYS as u64
            })
            .await;
        }
        self.instances[0].write(0).await;
        for instance in &self.instances {
            eventually("events get through", async || instance.is_true().await).await;
        }

        for instance in self.instances.drain(..) {
            instance.cache.close().await.expect("nothing is left in the queue");
        }
        eventually("no task is left", async || alive_tasks() <= self.tasks_before).await;
        for server in servers {
            eventually("no connection is left", async || server.clients() == 0).await;
        }
    }
}

fn alive_tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}
