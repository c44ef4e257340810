use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_core::{
    Append, AppendLimits, Appended, CounterStart, CounterState, Error, JournalEntry, JournalStream,
    Position, PutError, StreamState, Token,
};

use crate::Fault;

/// A stream with at most one fault.
pub struct BrokenStream(pub Arc<dyn JournalStream<String>>, pub Option<Fault>);

#[async_trait]
impl JournalStream<String> for BrokenStream {
    async fn append(
        &self,
        entries: Vec<Append<String>>,
        mut limits: AppendLimits,
    ) -> Result<Vec<Appended>, PutError> {
        if self.1 == Some(Fault::StreamUnbounded) {
            limits.length = u64::MAX;
        }
        self.0.append(entries, limits).await
    }

    async fn state(&self) -> Result<StreamState, Error> {
        self.0.state().await
    }

    async fn lease(&self, token: Token, ttl: Duration) -> Result<bool, Error> {
        Ok(self.0.lease(token, ttl).await? || self.1 == Some(Fault::StreamLeaseShared))
    }

    async fn release(&self, token: Token) -> Result<(), Error> {
        self.0.release(token).await
    }

    async fn read(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<String>>, Error> {
        let entries = self.0.read(after, count).await?;
        if let Some(last) = entries.last().filter(|_| self.1 == Some(Fault::ReadTrims)) {
            self.0.acknowledge(last.position, String::new()).await?;
        }
        Ok(entries)
    }

    async fn acknowledge(&self, position: Position, reason: String) -> Result<(), Error> {
        let dropped = position.skipped().filter(|_| self.1 == Some(Fault::SkipDrops));
        self.0.acknowledge(dropped.unwrap_or(position), reason).await
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<String>>, Error> {
        self.0.dead_letters(after, count).await
    }

    async fn replay(&self, position: Position) -> Result<bool, Error> {
        self.0.replay(position).await
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        self.0.discard(position).await
    }

    async fn counter(&self, key: Arc<str>) -> Result<CounterState, Error> {
        self.0.counter(key).await
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        mut start: CounterStart,
    ) -> Result<CounterState, Error> {
        if self.1 == Some(Fault::StartIgnoresPosition) {
            start.position = Position::START;
        }
        match self.0.start_counter(Arc::clone(&key), start).await? {
            CounterState::Trimmed(trimmed) if self.1 == Some(Fault::StartIgnoresTrim) => {
                start.position = trimmed;
                self.0.start_counter(key, start).await
            }
            state => Ok(state),
        }
    }
}
