//! The table, with commits that are slow, that fail, and that land after their flusher has gone.

use std::sync::Arc;

use cocache_core::{Batch, BoxError, CounterSource, Position, Sink, SinkError};

use super::{Log, UpdateId, is_poison};
use crate::{
    history::Key,
    link::Link,
    rule::Rule,
    world::{World, pause},
};

#[derive(Clone)]
pub struct TableSink {
    pub(super) world: Arc<World>,
    pub(super) link: Link,
}

impl TableSink {
    /// Reads the table, and takes its time to answer.
    async fn select<T>(&self, select: impl FnOnce(&Log) -> T) -> Result<T, BoxError> {
        let answer = select(&self.world.state().history.journal);
        pause(self.world.latency(1500)).await;
        self.link.awake().await;
        Ok(answer)
    }

    async fn commit<U: Send + 'static>(
        &self,
        batch: Batch<Key, U>,
        apply: fn(&mut Log, Key, U),
    ) -> Result<(), SinkError> {
        self.link.awake().await;
        if self.link.state().crashed {
            return Err(SinkError::unavailable("crashed"));
        }
        let (world, delay) = (Arc::clone(&self.world), self.world.latency(4000));
        let is_stormy = world.millis() < crate::run::TRAFFIC;
        let commit = tokio::spawn(async move {
            pause(if is_stormy { delay } else { 1 }).await;
            let log = &mut world.state().history.journal;
            if position(log, &batch.stream) != batch.from && world.keeps(Rule::Positions) {
                return Err(SinkError::moved());
            }
            log.positions.insert(batch.stream, batch.to);
            batch.updates.into_iter().for_each(|(key, update)| apply(log, key, update));
            Ok(())
        });
        if is_stormy && self.world.one_in(10) {
            return Err(SinkError::unavailable("injected"));
        }
        let committed = commit.await?;
        self.link.awake().await;
        committed
    }
}

fn position(log: &Log, stream: &str) -> Position {
    log.positions.get(stream).copied().unwrap_or_default()
}

impl Sink<Key, Vec<UpdateId>> for TableSink {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        self.select(|log| Some(position(log, stream))).await
    }

    async fn write(&self, batch: Batch<Key, Vec<UpdateId>>) -> Result<(), SinkError> {
        if batch.updates.iter().flat_map(|(_, ids)| ids).any(|id| is_poison(*id)) {
            return Err(SinkError::refused("poison"));
        }
        self.commit(batch, |log, key, ids| log.applied.entry(key).or_default().extend(ids)).await
    }
}

impl Sink<Key, i64> for TableSink {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        self.select(|log| Some(position(log, stream))).await
    }

    async fn write(&self, batch: Batch<Key, i64>) -> Result<(), SinkError> {
        self.commit(batch, |log, key, amount| *log.totals.entry(key).or_default() += amount).await
    }
}

impl CounterSource<Key> for TableSink {
    async fn total(&self, key: &Key, stream: &str) -> Result<(i64, Position), BoxError> {
        self.select(|log| (log.totals.get(key).copied().unwrap_or(0), position(log, stream))).await
    }
}
