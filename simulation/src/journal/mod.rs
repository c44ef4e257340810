//! A journal and a shared counter on each instance, in front of one table.

mod checker;
mod sink;
mod stream;

use std::{sync::Arc, time::Duration};

use cocache_core::{CoherentCache, Error, Journal, JournalBuilder, PutError, SharedCounter};

pub use self::checker::check;
use self::{sink::TableSink, stream::Streams};
use crate::{
    history::journal::{Call, Fate, Log, UpdateId},
    link::Link,
    units::Key,
    world::{KEYS, World},
};

#[derive(Clone)]
pub struct Journals {
    world: Arc<World>,
    updates: Journal<Key, (), Vec<UpdateId>>,
    counter: SharedCounter<Key, ()>,
}

impl Journals {
    pub async fn start(world: &Arc<World>, link: &Link) -> Result<Self, Error> {
        fn tune<U: Clone + Send + Sync + 'static, T>(
            builder: JournalBuilder<Key, (), U, T>,
            name: &str,
        ) -> JournalBuilder<Key, (), U, T> {
            let builder = builder.name(name).streams(2).batch_size(4).max_backlog(12);
            builder.lease_ttl(Duration::from_millis(1500)).sink_timeout(Duration::from_secs(2))
        }
        // Counters expire soon, so that they are started while updates are under way.
        let cache = CoherentCache::builder("journal").ttl(Duration::from_millis(200));
        let cache = cache.clock(world.clock).seed(world.roll(0..=u64::MAX)).build().await?;
        let (sink, stores) =
            (TableSink { world: Arc::clone(world), link: link.clone() }, &world.journal_stores);
        let updates =
            tune(Journal::merging(&cache, |all: &mut Vec<_>, more| all.extend(more)), "updates");
        let updates =
            updates.start(&Streams::new(world, link, &stores.updates), sink.clone()).await?;
        let counter = tune(SharedCounter::builder(&cache), "counter");
        let counter = counter.start(&Streams::new(world, link, &stores.increments), sink).await?;
        Ok(Self { world: Arc::clone(world), updates, counter })
    }

    pub async fn operate(&self, key: Key) {
        let (world, is_put) = (&self.world, self.world.one_in(2));
        let calls: fn(&mut Log) -> &mut Vec<Call> =
            if is_put { |log| &mut log.puts } else { |log| &mut log.adds };
        let call = Call { key, began: world.now(), fate: Fate::Unknown };
        let id = {
            let log = &mut world.state().history.journal;
            calls(log).push(call);
            calls(log).len() - 1
        };
        let outcome = if is_put {
            self.updates.put(&key, vec![id]).await.map(|()| 0)
        } else {
            self.counter.add(&key, 1).await
        };
        let fate = match outcome.as_ref().map_err(PutError::may_have_been_applied) {
            Ok(total) => Fate::Accepted(world.now(), *total),
            Err(false) => Fate::NotApplied,
            Err(true) => Fate::Unknown,
        };
        calls(&mut world.state().history.journal)[id].fate = fate;
    }

    /// Once every fault has ended.
    pub async fn read_everything(&self) -> Result<(), Error> {
        self.updates.flush().await?;
        self.counter.flush().await?;
        for key in 0..KEYS {
            let total = self.counter.get(&key).await?;
            self.world.state().history.journal.last_reads.push((key, total));
        }
        let letters = self.updates.dead_letters(None, usize::MAX).await?;
        let ids = letters.iter().filter_map(|letter| letter.update()).flat_map(|(_, ids)| ids);
        self.world.state().history.journal.dead_letters = ids.copied().collect();
        Ok(())
    }
}
