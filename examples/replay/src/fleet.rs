use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use cocache_api::DistributedCache;
use cocache_core::{Backend, CoherentCache, MemoryBackend, MemoryStore, NoOpBus, Stats};
use cocache_moka::MokaCache;
use cocache_redis::Redis;

use crate::{
    args::{Args, LocalStore},
    report::Report,
    source::{Version, Versions},
};

/// An event that was lost with a subscription is never counted, so the wait for them has an end.
const EVENT_PATIENCE: Duration = Duration::from_secs(10);

struct Instance {
    cache: CoherentCache<String, Version>,
    store: Arc<dyn DistributedCache<Version>>,
    /// What this instance's own writes have returned.
    written: Versions,
}

pub struct Fleet {
    instances: Vec<Instance>,
    source: Arc<Versions>,
    prefix: String,
    has_bus: bool,
    began: Instant,
    reads: AtomicU64,
    writes: AtomicU64,
    stale_reads: AtomicU64,
}

impl Fleet {
    pub async fn start(args: &Args) -> Result<Self> {
        let (name, source) =
            (format!("replay-{:016x}", fastrand::u64(..)), Arc::<Versions>::default());
        let memory = MemoryBackend::from(MemoryStore::new().with_max_size(usize::MAX));
        let (capacity, latency) =
            (args.capacity as usize, Duration::from_millis(args.source_latency_ms));
        let mut instances = Vec::new();
        for _ in 0..args.instances {
            let backend: Box<dyn Backend<Version>> = match &args.redis {
                Some(url) => Box::new(Redis::connect(url).await?.without_markers()),
                None => Box::new(memory.clone()),
            };
            let source = Arc::clone(&source);
            let builder = CoherentCache::builder(&name)
                .store(backend.store())
                .bus(if args.no_bus { Arc::new(NoOpBus) } else { backend.bus() })
                .source(move |key| Arc::clone(&source).load(key, latency));
            let builder = match args.local_store {
                LocalStore::Default => builder.local_max_size(capacity),
                LocalStore::Moka => {
                    builder.local_store(MokaCache::builder().max_size(capacity).build()?)
                }
            };
            instances.push(Instance {
                cache: builder.build().await?,
                store: backend.store(),
                written: Versions::default(),
            });
        }
        let [reads, writes, stale_reads] = Default::default();
        let (prefix, has_bus) = (format!("cocache:{name}:"), !args.no_bus);
        Ok(Self {
            instances,
            source,
            prefix,
            has_bus,
            began: Instant::now(),
            reads,
            writes,
            stale_reads,
        })
    }

    pub async fn read(&self, instance: usize, key: &str) -> Result<()> {
        let Instance { cache, written, .. } = &self.instances[instance];
        let written = written.get(key);
        let is_stale = cache.get(key).await?.is_none_or(|read| *read < written);
        self.reads.fetch_add(1, Relaxed);
        self.stale_reads.fetch_add(is_stale.into(), Relaxed);
        Ok(())
    }

    pub async fn write(&self, instance: usize, key: &str) -> Result<()> {
        let Instance { cache, written, .. } = &self.instances[instance];
        let version = self.source.change(key, |version| version + 1);
        cache.evict(key).await?;
        written.change(key, |other| other.max(version));
        self.writes.fetch_add(1, Relaxed);
        Ok(())
    }

    /// For when the traffic has stopped.
    pub async fn report(&self) -> Result<Report> {
        let (reads, writes) = (self.reads.load(Relaxed), self.writes.load(Relaxed));
        Ok(Report {
            requests: reads + writes,
            reads,
            writes,
            seconds: self.began.elapsed().as_secs_f64(),
            local_hits: self.total(|stats| stats.local_hits),
            shared_hits: self.total(|stats| stats.shared_hits),
            coalesced_reads: self.total(|stats| stats.coalesced_reads),
            source_loads: self.total(|stats| stats.source_loads),
            events_published: self.total(|stats| stats.events_published),
            store_errors: self.total(|stats| stats.store_errors),
            stale_reads: self.stale_reads.load(Relaxed),
            stale_entries: self.stale_entries().await?,
        })
    }

    /// Straight from the store, since no other instance is there to be told.
    pub async fn remove(&self) -> Result<()> {
        let store = &self.instances[0].store;
        let mut cursor = store.clear(&self.prefix, None).await?;
        while cursor.is_some() {
            cursor = store.clear(&self.prefix, cursor).await?;
        }
        Ok(())
    }

    async fn stale_entries(&self) -> Result<usize> {
        let (peers, began) = (self.instances.len() as u64 - 1, Instant::now());
        let is_settled = || {
            self.total(|stats| stats.degraded.into()) == 0
                && self.total(|stats| stats.events_received)
                    >= self.total(|stats| stats.events_published) * peers
        };
        while self.has_bus && !is_settled() && began.elapsed() < EVENT_PATIENCE {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }

        // One batch looks at every local copy before any of its loads can push one out.
        let (keys, mut stale) = (self.source.keys(), BTreeSet::new());
        for Instance { cache, .. } in &self.instances {
            let served = keys.iter().zip(cache.get_many(&keys).await?);
            stale.extend(
                served
                    .filter(|(key, read)| read.as_deref() != Some(&self.source.get(key)))
                    .map(|(key, _)| key),
            );
        }
        Ok(stale.len())
    }

    fn total(&self, count: impl Fn(Stats) -> u64) -> u64 {
        self.instances.iter().map(|instance| count(instance.cache.stats())).sum()
    }
}
