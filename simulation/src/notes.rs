//! A cache without a source. Each instance sets and evicts one note of its own, so no two writes race.

use std::sync::Arc;

use cocache_api::CacheStore;
use cocache_core::{CoherentCache, Error, WriteOutcome};
use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::{
    history::{History, Look, NoteWrite},
    link::Link,
    units::{Key, Row},
    world::{AFTERMATH, World},
};

pub const PREFIX: &str = "cocache:note:";

#[derive(Clone)]
pub struct Notes {
    cache: CoherentCache<Key, Row>,
    world: Arc<World>,
    link: Link,
    last: Arc<Mutex<NoteWrite>>,
}

impl Notes {
    pub async fn start(world: &Arc<World>, link: &Link) -> Result<Self, Error> {
        let cache = CoherentCache::builder("note")
            .store(Arc::new(link.clone()))
            .bus(Arc::new(link.clone()))
            .clock(world.clock)
            .seed(world.roll(0..=u64::MAX));
        let (world, link) = (Arc::clone(world), link.clone());
        Ok(Self { cache: cache.build().await?, world, link, last: Arc::default() })
    }

    /// One caller for each instance, who never leaves in the middle of a write.
    pub async fn work(self) {
        let (world, key) = (&self.world, self.link.id);
        while world.millis() < crate::world::TRAFFIC {
            let (version, began) = (self.last.lock().version + 1, world.millis());
            let must_stay = if world.one_in(5) {
                self.cache.evict(&key).await.is_ok_and(|_| false)
            } else {
                let set = self.cache.set(&key, Row { key, version, loaded: world.now() }).await;
                set.is_ok_and(|outcome| outcome == WriteOutcome::Applied)
            };
            *self.last.lock() = NoteWrite { version, must_stay, began, ended: world.millis() };
            for _ in 0..3 {
                world.pause(0..=1500).await;
                self.look().await;
            }
        }
        std::future::pending::<()>().await;
    }

    async fn look(&self) {
        let (instance, write) = (self.link.id, *self.last.lock());
        self.link.awake().await;
        let stored = self.world.store().get(&format!("{PREFIX}{instance}")).now_or_never();
        let stored = stored.and_then(|stored| Some(stored.ok()??.value()?.version));
        let read = self.cache.get(&instance).await.ok().flatten().map(|note| note.version);
        let look = Look { instance, write, at: self.world.millis(), read, stored };
        self.world.state().history.notes.push(look);
    }
}

impl Look {
    /// Whether an earlier request, which timed out, may have landed after the write.
    fn may_be_overtaken(&self, history: &History) -> bool {
        let mut faults = history.impairments.iter().filter(|fault| fault.instance == self.instance);
        faults
            .any(|it| it.began <= self.write.ended && it.ended + 2 * AFTERMATH >= self.write.began)
    }

    /// Whether the cache gave nothing older than the write. `None` if that is not promised: a restart
    /// from a snapshot is only warned of.
    pub fn reads_own_write(&self, history: &History) -> Option<bool> {
        let is_restored = history.restores.iter().any(|at| *at <= self.at);
        (!is_restored && !self.may_be_overtaken(history))
            .then(|| self.read.is_none_or(|read| read >= self.write.version))
    }

    /// Whether the store still has what was set. `None` if a server has lost it.
    pub fn finds_what_was_set(&self, history: &History) -> Option<bool> {
        let NoteWrite { version, must_stay, began, ended } = self.write;
        let mut failovers =
            history.failovers.iter().filter(|it| (began..=self.at).contains(&it.at));
        let is_lost = failovers.any(|failover| failover.to <= ended)
            || history.restores.iter().any(|at| (began..=self.at).contains(at));
        (must_stay && !is_lost && !self.may_be_overtaken(history))
            .then(|| self.stored == Some(version))
    }
}
