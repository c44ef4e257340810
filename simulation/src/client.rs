//! An instance, and everything that a service does with one.

use std::{io, sync::Arc, time::Duration};

use cocache_core::{CoherentCache, Error, ErrorKind, LoadError, WriteBehind, WriteOutcome};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    history::{Ending, Fence, Key, Moment, Read, Version, Write},
    link::Link,
    world::{FENCE_TTL, KEYS, Row, World, pause},
};

#[derive(Clone)]
pub struct Client {
    pub cache: CoherentCache<Key, Row>,
    pub link: Link,
    world: Arc<World>,
    queue: WriteBehind<Key, Row, ()>,
    /// The writes that the queue's sink has committed, and no flush has returned yet.
    flushed: Arc<Mutex<Vec<Attempt>>>,
}

impl Client {
    pub async fn start(world: &Arc<World>) -> Result<Self, Error> {
        let link = Link::open(world);
        let source = (Arc::clone(world), link.clone());
        // A failover repeats no more keys than the queue holds.
        let is_cramped = !world.setup.rolls_back && world.one_in(3);
        let builder = CoherentCache::builder("row")
            .store(Arc::new(link.clone()))
            .bus(Arc::new(link.clone()))
            .batch_source(move |keys| {
                let (world, link) = source.clone();
                async move {
                    let rows = world.load(keys).await;
                    link.awake().await;
                    rows
                }
            })
            .clock(world.clock)
            .seed(world.roll(0..=u64::MAX))
            .fence_ttl(Duration::from_millis(FENCE_TTL))
            .replica_lag(Duration::from_millis(world.replica_lag()))
            .max_queued_evictions(if is_cramped { 2 } else { 1000 });
        let cache = builder.build().await?;

        let flushed = Arc::<Mutex<Vec<Attempt>>>::default();
        let shared = (Arc::clone(world), link.clone(), Arc::clone(&flushed));
        let queue = WriteBehind::merging(&cache, |(), ()| ()).start(move |batch| {
            let (world, link, flushed) = shared.clone();
            async move {
                world.pause(0..=30).await;
                if !link.state().crashed {
                    let attempt =
                        Attempt::new(&world, &link, batch.into_iter().map(|(key, ())| key));
                    attempt.commit(true);
                    attempt.end(Ending::Unobserved);
                    flushed.lock().push(attempt);
                }
                io::Result::Ok(())
            }
        })?;
        Ok(Self { cache, link, world: Arc::clone(world), queue, flushed })
    }

    /// One operation after the other, and now and then a caller who leaves.
    pub async fn work(self) {
        loop {
            self.world.pause(0..=200).await;
            self.link.awake().await;
            let patience = if self.world.one_in(8) { self.world.latency(1000) } else { 60_000 };
            let ended = timeout(Duration::from_millis(patience), self.operate()).await;
            if ended.is_err() && patience == 60_000 {
                self.world.state().history.failures.push("an operation that hangs".to_owned());
            }
        }
    }

    async fn operate(&self) {
        let (world, key) = (&self.world, self.world.pick(KEYS));
        let some_keys: Vec<_> = (0..3).map(|_| world.pick(KEYS)).collect();
        // `replica_lag` does not cover a `set` or a clear.
        let lags = world.replica_lag() > 0;
        match world.roll(0..=99) {
            0..4 => self.change(&[key], async |_| self.cache.evict(&key).await).await,
            4 => self.change(&some_keys, async |_| self.cache.evict_many(&some_keys).await).await,
            5 | 6 if !lags => self.set(key).await,
            7 if !lags && world.one_in(3) => {
                self.change(&(0..KEYS).collect::<Vec<_>>(), async |_| self.cache.clear().await)
                    .await;
            }
            8..12 => self.fenced(&[key], Strategy::Update).await,
            12..17 => self.fenced(&[key], Strategy::WriteThrough).await,
            17..19 => self.fenced(&some_keys, Strategy::Guard).await,
            19 => self.write_behind(key).await,
            20..35 => self.read_with_loader(key).await,
            35..50 => self.read(&some_keys).await,
            _ => self.read(&[key]).await,
        }
    }

    pub async fn read(&self, keys: &[Key]) {
        self.link.awake().await;
        let began = self.world.now();
        let rows = match keys {
            [key] => self.cache.get(key).await.map(|row| vec![row]),
            _ => self.cache.get_many(keys).await,
        };
        self.record(keys, began, rows);
    }

    async fn read_with_loader(&self, key: Key) {
        let began = self.world.now();
        let load = || async {
            io::Result::Ok(Arc::clone(&self.world).load(vec![key]).await?.pop().map(|(_, row)| row))
        };
        match self.cache.get_with(&key, load).await {
            Ok(row) => self.record(&[key], began, Ok(vec![row])),
            Err(LoadError::Cache(error)) => self.record(&[key], began, Err(error)),
            Err(LoadError::Loader(_)) => {}
        }
    }

    fn record(&self, keys: &[Key], began: Moment, rows: Result<Vec<Option<Arc<Row>>>, Error>) {
        let fail = |failure| self.world.state().history.failures.push(failure);
        match rows {
            Ok(rows) => {
                for (&key, row) in keys.iter().zip(rows) {
                    match row.map(|row| row.version).or_else(|| self.world.latest_deletion(key)) {
                        Some(version) => {
                            let (instance, ended) = (self.link.id, self.world.millis());
                            let read = Read { instance, key, began, ended, version };
                            self.world.state().history.reads.push(read);
                        }
                        None => {
                            fail(format!("a read that found {key} missing, which it never was"));
                        }
                    }
                }
            }
            Err(error) if error.kind() == ErrorKind::Source => {}
            Err(error) => fail(format!("a read that failed: {error}")),
        }
    }

    /// Commits, and then tells the cache.
    async fn change(
        &self,
        keys: &[Key],
        tell: impl AsyncFnOnce(Version) -> Result<WriteOutcome, Error>,
    ) {
        self.change_to(keys, self.world.keeps_row(), tell).await;
    }

    async fn set(&self, key: Key) {
        let set =
            async |version| self.cache.set(&key, Row { version, loaded: self.world.now() }).await;
        self.change_to(&[key], true, set).await;
    }

    async fn change_to(
        &self,
        keys: &[Key],
        exists: bool,
        tell: impl AsyncFnOnce(Version) -> Result<WriteOutcome, Error>,
    ) {
        let attempt = Attempt::new(&self.world, &self.link, keys.iter().copied());
        let version = attempt.commit(exists);
        attempt.end(Ending::Unobserved);
        match tell(version).await {
            Ok(outcome) => attempt.returned(outcome == WriteOutcome::Applied),
            Err(error) => {
                self.world.state().history.failures.push(format!("a change that failed: {error}"));
            }
        }
    }

    async fn fenced(&self, keys: &[Key], strategy: Strategy) {
        let (world, attempt) =
            (&self.world, Attempt::new(&self.world, &self.link, keys.iter().copied()));
        let (asked, queued) = (world.millis(), self.cache.stats().queued_writes);
        let nothing_queued = || self.cache.stats().queued_writes == queued;
        let unknown_fate = UnknownFate(Some(&attempt));
        let write = async {
            let (committing, delay) = (attempt.clone(), world.latency(FENCE_TTL + 1000));
            let exists = strategy == Strategy::WriteThrough || world.keeps_row();
            // A commit that is on its way lands whatever becomes of its writer.
            let commit = tokio::spawn(async move {
                pause(delay).await;
                committing.commit(exists)
            });
            if world.one_in(10) {
                return Err(io::Error::other("injected"));
            }
            let fence = Fence { asked, passed: world.millis(), claimed: nothing_queued() };
            attempt.each(|write| write.fence = world.setup.leases.then_some(fence));
            let version = commit.await?;
            pause(world.latency(1000)).await;
            Ok(Row { version, loaded: world.now() })
        };
        let written = match strategy {
            Strategy::Update => self.cache.update(&keys[0], write).await.is_ok(),
            Strategy::WriteThrough => self.cache.write_through(&keys[0], write).await.is_ok(),
            Strategy::Guard => {
                let guard = self.cache.begin_write(keys).await;
                write.await.is_ok()
                    && matches!(guard.finish().await, WriteOutcome::Applied | WriteOutcome::Queued)
            }
        };
        if written {
            unknown_fate.dismiss();
            attempt.returned(nothing_queued());
        }
    }

    async fn write_behind(&self, key: Key) {
        if self.queue.put(&key, ()).await.is_ok() && self.queue.flush().await.is_ok() {
            for attempt in self.flushed.lock().drain(..) {
                attempt.returned(false);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    Update,
    WriteThrough,
    Guard,
}

/// The history's records of one write, one for each of its keys.
#[derive(Clone)]
struct Attempt {
    world: Arc<World>,
    records: std::ops::Range<usize>,
}

impl Attempt {
    fn new(world: &Arc<World>, link: &Link, keys: impl Iterator<Item = Key>) -> Self {
        let writes = &mut world.state().history.writes;
        let first = writes.len();
        writes.extend(keys.map(|key| Write { instance: link.id, key, ..Write::default() }));
        Self { world: Arc::clone(world), records: first..writes.len() }
    }

    fn each(&self, edit: impl FnMut(&mut Write)) {
        self.world.state().history.writes[self.records.clone()].iter_mut().for_each(edit);
    }

    /// Returns the last key's version.
    fn commit(&self, exists: bool) -> Version {
        let mut version = 0;
        for record in self.records.clone() {
            let key = self.world.state().history.writes[record].key;
            version = self.world.commit(key, exists);
            self.world.state().history.writes[record].commit = Some((version, self.world.millis()));
        }
        version
    }

    fn end(&self, ending: Ending) {
        self.each(|write| write.ending = Some((ending, self.world.millis())));
    }

    fn returned(&self, applied: bool) {
        let now = self.world.now();
        self.each(|write| write.returned = Some(now));
        self.end(if applied { Ending::Applied } else { Ending::Queued });
    }
}

/// Records the moment at which a fenced write failed or was dropped.
struct UnknownFate<'a>(Option<&'a Attempt>);

impl UnknownFate<'_> {
    fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for UnknownFate<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.0 {
            attempt.end(Ending::UnknownFate);
        }
    }
}
