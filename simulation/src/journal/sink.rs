//! The table, with commits that are slow, that fail, and that land after their flusher has gone.

use std::sync::Arc;

use cocache_core::{Batch, BoxError, CounterSource, Position, Sink, SinkError};

use crate::{
    history::journal::{Log, UpdateId, is_poison},
    link::Link,
    rule::Rule,
    units::Key,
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
        let is_stormy = world.millis() < crate::world::TRAFFIC;
        let commit = tokio::spawn(async move {
            pause(if is_stormy { delay } else { 1 }).await;
            let log = &mut world.state().history.journal;
            if position(log, &batch.stream) != batch.from && world.keeps(Rule::Positions) {
                return Err(SinkError::moved());
            }
            log.positions.insert(without_epoch(&batch.stream).to_owned(), batch.to);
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

/// A stream in memory has one epoch, whose id is random and would make two runs of a seed differ.
fn without_epoch(stream: &str) -> &str {
    stream.split('@').next().unwrap_or(stream)
}

fn position(log: &Log, stream: &str) -> Position {
    log.positions.get(without_epoch(stream)).copied().unwrap_or_default()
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

    /// It can tell only now and then, so that both ways of finding a refused update are used.
    async fn dry_run(
        &self,
        updates: Vec<(Key, Vec<UpdateId>)>,
    ) -> Result<Vec<(usize, BoxError)>, BoxError> {
        let can_tell = !self.world.one_in(3);
        let has_poison = |at: &usize| can_tell && updates[*at].1.iter().any(|id| is_poison(*id));
        Ok((0..updates.len()).filter(has_poison).map(|at| (at, "poison".into())).collect())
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
