//! The journal and shared counters, on virtual time. Their store is in the TCK, and their faults are
//! in the simulation and in the Redis backend's tests.

mod counters;
mod dead_letters;
mod flushing;
mod inputs;
mod isolation;
mod operations;
mod takeover;

use std::time::{Duration, SystemTime};

use cocache_core::{
    Batch, BoxError, Clock, CoherentCache, CounterSource, Journal, JournalBuilder, MemoryBackend,
    MemoryStore, Position, Sink, SinkError,
};
use testbed::Table;
use tokio::time::sleep;

type Sums = Journal<u32, i64>;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

struct Fleet {
    clock: Clock,
    values: MemoryBackend<i64>,
    updates: MemoryBackend<(u32, i64)>,
    table: Table,
}

impl Fleet {
    fn new() -> Self {
        let clock = Clock::starting_at(SystemTime::now());
        let (values, updates) =
            (MemoryStore::new().with_clock(clock), MemoryStore::new().with_clock(clock));
        Self { clock, values: values.into(), updates: updates.into(), table: Table::default() }
    }

    async fn cache(&self) -> CoherentCache<u32, i64> {
        let table = self.table.clone();
        let source = move |key| std::future::ready(Ok::<_, BoxError>(Some(table.of(key))));
        let builder =
            CoherentCache::builder("sum").backend(&self.values).clock(self.clock).ttl(secs(100));
        builder.source(source).build().await.unwrap()
    }

    /// With one stream.
    async fn builder(&self) -> JournalBuilder<u32, i64, i64> {
        Journal::merging(&self.cache().await, |sum, more| *sum += more).streams(1)
    }

    async fn start(&self, builder: JournalBuilder<u32, i64, i64>) -> Sums {
        builder.start(&self.updates, self.table.clone()).await.unwrap()
    }

    async fn journal(&self) -> Sums {
        self.start(self.builder().await).await
    }

    /// A sink that waits `before` each commit, and `after` each commit and each read of a total.
    fn slow(&self, before: Duration, after: Duration) -> Slow {
        Slow { table: self.table.clone(), before, after }
    }
}

struct Slow {
    table: Table,
    before: Duration,
    after: Duration,
}

impl Sink<u32, i64> for Slow {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        self.table.position(stream).await
    }

    async fn write(&self, batch: Batch<u32, i64>) -> Result<(), SinkError> {
        // A commit that is on its way lands whatever becomes of its flusher.
        let (table, before) = (self.table.clone(), self.before);
        let commit = tokio::spawn(async move {
            sleep(before).await;
            table.write(batch).await
        });
        let written = commit.await?;
        sleep(self.after).await;
        written
    }
}

impl CounterSource<u32> for Slow {
    async fn total(&self, key: &u32, stream: &str) -> Result<(i64, Position), BoxError> {
        let total = self.table.total(key, stream).await;
        sleep(self.after).await;
        total
    }
}
