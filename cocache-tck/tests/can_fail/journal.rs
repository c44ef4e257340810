use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    Append, AppendLimits, Appended, CounterState, CounterTicket, Epoch, Flushed, Increment,
    JournalEntry, JournalStream, ReadLimits, Replayed, StreamState, Token,
};
use cocache_core::{Error, Position, PutError};

use crate::Fault;

/// A stream with at most one fault.
pub struct BrokenStream(pub Arc<dyn JournalStream<String>>, pub Option<Fault>);

#[async_trait]
impl JournalStream<String> for BrokenStream {
    async fn claim(&self) -> Result<(), Error> {
        self.0.claim().await
    }

    async fn append(
        &self,
        entries: Vec<Append<String>>,
        mut limits: AppendLimits,
    ) -> Result<Vec<Appended>, PutError> {
        if self.1 == Some(Fault::StreamUnbounded) {
            limits.length = u64::MAX;
        }
        if self.1 == Some(Fault::StreamIgnoresBytes) {
            limits.bytes = u64::MAX;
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
        epoch: Epoch,
        limits: ReadLimits,
    ) -> Result<Vec<JournalEntry<String>>, Error> {
        let entries = self.0.read(epoch, limits).await?;
        if self.1 == Some(Fault::ReadTrims) {
            self.0
                .acknowledge(epoch, entries.iter().map(|it| Flushed::new(it, None)).collect())
                .await?;
        }
        Ok(entries)
    }

    async fn agree_on_skips(
        &self,
        to: Position,
        proposal: Vec<Position>,
    ) -> Result<Vec<Position>, Error> {
        if self.1 == Some(Fault::LastProposalWins) {
            return Ok(proposal);
        }
        self.0.agree_on_skips(to, proposal).await
    }

    async fn acknowledge(&self, mut epoch: Epoch, mut entries: Vec<Flushed>) -> Result<(), Error> {
        if self.1 == Some(Fault::TrimIgnoresEpoch) {
            epoch = self.0.state().await?.oldest_epoch.unwrap_or(epoch);
        }
        for entry in &mut entries {
            entry.reason.take_if(|_| self.1 == Some(Fault::SkipDrops));
        }
        self.0.acknowledge(epoch, entries).await
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<String>>, Error> {
        self.0.dead_letters(after, count).await
    }

    async fn replay(&self, position: Position, force: bool) -> Result<Replayed, Error> {
        self.0.replay(position, force).await
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        self.0.discard(position).await
    }

    async fn counter(&self, key: Arc<str>, ttl: Duration) -> Result<CounterState, Error> {
        self.0.counter(key, ttl).await
    }

    async fn increments(&self, key: Arc<str>) -> Result<Vec<Increment>, Error> {
        let mut increments = self.0.increments(key).await?;
        if self.1 == Some(Fault::IncrementsStopEarly) {
            increments.truncate(1000);
        }
        Ok(increments)
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        mut ticket: CounterTicket,
        total: i64,
        ttl: Duration,
    ) -> Result<Option<i64>, Error> {
        if self.1 == Some(Fault::StartIgnoresTicket)
            && let CounterState::Cold { ticket: current, .. } =
                self.0.counter(Arc::clone(&key), ttl).await?
        {
            ticket = current;
        }
        self.0.start_counter(key, ticket, total, ttl).await
    }

    async fn reset_counters(&self) -> Result<(), Error> {
        self.0.reset_counters().await
    }
}
