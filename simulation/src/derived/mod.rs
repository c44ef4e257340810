//! Pages that are made from rows, and books that are made from pages, which no write names. Each is a copy of its
//! row, so the checker holds a read of any of them to the same promises.

mod copies;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use cocache_core::{CacheBuilder, CoherentCache, Error, untracked};
use parking_lot::Mutex;

use self::copies::RENDERING;
pub use self::copies::Tiers;
use crate::{
    audit,
    link::Link,
    rule::Rule,
    units::{Key, Row},
    world::{KEYS, World, pause},
};

pub const PAGE_PREFIX: &str = "cocache:page:";
pub const BOOK_PREFIX: &str = "cocache:book:";

type Cache = CoherentCache<Key, Row>;

#[derive(Clone)]
pub struct Derived {
    pub pages: Cache,
    pub books: Cache,
    /// For each key, the latest render of its page. It is held for as long as that runs.
    renders: Arc<Mutex<BTreeMap<Key, Weak<Render>>>>,
}

#[derive(Default)]
pub struct Render {
    /// Whether it has read its row, and has yet to do so again.
    is_between_reads: AtomicBool,
}

impl Derived {
    pub async fn start(
        world: &Arc<World>,
        link: &Link,
        rows: &Cache,
        tiers: &Tiers,
    ) -> Result<Self, Error> {
        let builder = |name| -> CacheBuilder<Key, Row> {
            let mut builder = CoherentCache::builder(name)
                .store(Arc::new(link.clone()))
                .bus(Arc::new(link.clone()))
                .clock(world.clock)
                .seed(world.roll(0..=u64::MAX));
            if world.setup.grace {
                let (ttl, ahead) =
                    (Duration::from_secs(1), Duration::from_millis([0, 400][world.pick(2)]));
                builder = builder.ttl(ttl).refresh_ahead(ahead).grace(Duration::from_secs(60));
            }
            if world.setup.audit { builder.audit(audit::of_every_hit(world)) } else { builder }
        };
        let renders = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let shared = (Arc::clone(world), rows.clone(), Arc::clone(&renders));
        let pages = builder("page").local_store(tiers.of_pages()).source(move |key| {
            let ((world, rows, renders), running) = (shared.clone(), Arc::default());
            renders.lock().insert(key, Arc::downgrade(&running));
            async move { RENDERING.scope((), render(&world, &rows, key, &running)).await }
        });
        let pages = pages.build().await?;
        let shared = (Arc::clone(world), pages.clone());
        let books = builder("book").local_store(tiers.of_books()).source(move |key| {
            let (world, pages) = shared.clone();
            async move { (copy(&pages, key).await, world.pause(0..=40).await).0 }
        });
        Ok(Self { pages, books: books.build().await?, renders })
    }

    /// Stands for the render of `key`'s page that is under way.
    pub fn render_of(&self, key: Key) -> Option<Weak<Render>> {
        self.renders.lock().get(&key).filter(|render| render.strong_count() > 0).cloned()
    }

    /// Whether that render is going to take a second flag of its row.
    pub fn is_between_reads(&self, key: Key) -> bool {
        let render = self.render_of(key).and_then(|render| render.upgrade());
        render.is_some_and(|render| render.is_between_reads.load(SeqCst))
    }

    /// Before the first write: leaves books in the store whose pages were made from nothing. Those pages will come
    /// back with the same value, and with an input.
    pub async fn store_books_from_other_inputs(&self, world: &World) -> Result<(), Error> {
        for key in 1..KEYS {
            self.pages.set(&key, Row { key, version: 0, loaded: world.now() }).await?;
            self.books.get(&key).await?;
            self.pages.evict(&key).await?;
        }
        Ok(())
    }
}

async fn copy(inner: &Cache, key: Key) -> Result<Option<Row>, Error> {
    Ok(inner.get(&key).await?.map(Arc::unwrap_or_clone))
}

/// The page of an odd key reads its row twice, and shows what it saw first.
async fn render(
    world: &World,
    rows: &Cache,
    key: Key,
    render: &Render,
) -> Result<Option<Row>, Error> {
    let reads_twice = key % 2 == 1;
    let is_left_out = (reads_twice && !world.keeps(Rule::EveryToken))
        || (!world.keeps(Rule::UncachedSpreads) && world.state().fenced.contains(&key));
    let row = if is_left_out { untracked(copy(rows, key)).await } else { copy(rows, key).await }?;
    render.is_between_reads.store(reads_twice, SeqCst);
    pause(world.latency(300)).await;
    render.is_between_reads.store(false, SeqCst);
    if reads_twice {
        copy(rows, key).await?;
    }
    Ok(row)
}
