//! The journals' streams, behind an instance's link.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    Append, AppendLimits, Appended, CacheEvictedEventBus, CacheStore, CounterState, CounterTicket,
    DistributedCache, Epoch, Flushed, Increment, JournalEntry, JournalStream, Lookup, ReadLimits,
    Replayed, StreamId, StreamState, Token,
};
use cocache_core::{Backend, CacheValue, Error, MemoryStore, NoOpBus, Position, PutError};

use crate::{link::Link, rule::Rule, world::World};

/// A backend of which only the journals are used.
pub struct Streams<P> {
    world: Arc<World>,
    link: Link,
    store: MemoryStore<P>,
}

impl<P> Streams<P> {
    pub(super) fn new(world: &Arc<World>, link: &Link, store: &MemoryStore<P>) -> Self {
        Self { world: Arc::clone(world), link: link.clone(), store: store.clone() }
    }
}

impl<P: Send + Sync + 'static> Backend<P> for Streams<P> {
    fn store(&self) -> Arc<dyn DistributedCache<P>> {
        Arc::new(Self::new(&self.world, &self.link, &self.store))
    }

    fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
        Arc::new(NoOpBus)
    }
}

#[async_trait]
impl<P: Send + Sync + 'static> CacheStore<P> for Streams<P> {
    async fn get(&self, key: &str) -> Lookup<P> {
        self.store.get(key).await
    }

    async fn set(&self, key: &str, entry: CacheValue<P>) -> Result<(), Error> {
        self.store.set(key, entry).await
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.store.evict(key).await
    }
}

impl<P: Send + Sync + 'static> DistributedCache<P> for Streams<P> {
    fn journal(&self, id: StreamId) -> Option<Arc<dyn JournalStream<P>>> {
        let (world, link) = (Arc::clone(&self.world), self.link.clone());
        Some(Arc::new(Linked { world, link, stream: self.store.journal(id)? }))
    }
}

type Stream<P> = Arc<dyn JournalStream<P>>;

struct Linked<P> {
    world: Arc<World>,
    link: Link,
    stream: Stream<P>,
}

impl<P: Send + Sync + 'static> Linked<P> {
    async fn request<T: Send + 'static, F>(
        &self,
        request: impl Fn(Stream<P>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.link.request(|_| request(Arc::clone(&self.stream))).await
    }
}

#[async_trait]
impl<P: Send + Sync + 'static> JournalStream<P> for Linked<P> {
    async fn claim(&self) -> Result<(), Error> {
        self.request(async |stream| stream.claim().await).await
    }

    async fn append(
        &self,
        entries: Vec<Append<P>>,
        limits: AppendLimits,
    ) -> Result<Vec<Appended>, PutError> {
        let append = |_| {
            let (stream, entries) = (Arc::clone(&self.stream), entries.clone());
            async move { Ok(stream.append(entries, limits).await) }
        };
        self.link.request_once(append).await.map_err(PutError::in_doubt)?
    }

    async fn state(&self) -> Result<StreamState, Error> {
        self.request(async |stream| stream.state().await).await
    }

    async fn lease(&self, token: Token, ttl: Duration) -> Result<bool, Error> {
        self.request(|stream| async move { stream.lease(token, ttl).await }).await
    }

    async fn release(&self, token: Token) -> Result<(), Error> {
        self.request(|stream| async move { stream.release(token).await }).await
    }

    async fn read(&self, epoch: Epoch, limits: ReadLimits) -> Result<Vec<JournalEntry<P>>, Error> {
        let entries =
            self.request(|stream| async move { stream.read(epoch, limits).await }).await?;
        if !self.world.keeps(Rule::Acknowledgement) {
            self.acknowledge(epoch, entries.iter().map(|it| Flushed::new(it, None)).collect())
                .await?;
        }
        Ok(entries)
    }

    async fn agree_on_skips(
        &self,
        to: Position,
        proposal: Vec<Position>,
    ) -> Result<Vec<Position>, Error> {
        if !self.world.keeps(Rule::AgreedSkips) {
            return Ok(proposal.into_iter().filter(|position| *position != to).collect());
        }
        self.request(|stream| {
            let proposal = proposal.clone();
            async move { stream.agree_on_skips(to, proposal).await }
        })
        .await
    }

    async fn acknowledge(&self, epoch: Epoch, entries: Vec<Flushed>) -> Result<(), Error> {
        self.request(|stream| {
            let entries = entries.clone();
            async move { stream.acknowledge(epoch, entries).await }
        })
        .await
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<P>>, Error> {
        self.request(|stream| async move { stream.dead_letters(after, count).await }).await
    }

    async fn replay(&self, position: Position, force: bool) -> Result<Replayed, Error> {
        self.request(|stream| async move { stream.replay(position, force).await }).await
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        self.request(|stream| async move { stream.discard(position).await }).await
    }

    async fn counter(&self, key: Arc<str>, ttl: Duration) -> Result<CounterState, Error> {
        self.request(|stream| {
            let key = Arc::clone(&key);
            async move { stream.counter(key, ttl).await }
        })
        .await
    }

    async fn increments(&self, key: Arc<str>) -> Result<Vec<Increment>, Error> {
        self.request(|stream| {
            let key = Arc::clone(&key);
            async move { stream.increments(key).await }
        })
        .await
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        mut ticket: CounterTicket,
        total: i64,
        ttl: Duration,
    ) -> Result<Option<i64>, Error> {
        if !self.world.keeps(Rule::CounterStart)
            && let CounterState::Cold { ticket: current, .. } =
                self.counter(Arc::clone(&key), ttl).await?
        {
            ticket = current;
        }
        self.request(|stream| {
            let key = Arc::clone(&key);
            async move { stream.start_counter(key, ticket, total, ttl).await }
        })
        .await
    }

    async fn reset_counters(&self) -> Result<(), Error> {
        self.request(async |stream| stream.reset_counters().await).await
    }
}
