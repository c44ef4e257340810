//! An instance, and everything that a service does with one.

mod derived;
mod fresh;
mod pages;
mod transactions;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use cocache_core::{
    CoherentCache, Error, ErrorKind, LoadError, LocalCache, Tag, Tags, TagsBuilder, WriteBehind,
    WriteGuard, WriteOutcome,
};
use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    attempt::{Attempt, UnknownFate},
    audit,
    derived::{Derived, Tiers},
    history::{Ending, Fence, Read},
    journal::Journals,
    link::{Link, TagLink},
    local::Unwatched,
    pages::{Pages, start_pages},
    releases::Profiles,
    rule::Rule,
    units::{Key, Millis, Moment, Row, UNCOMMITTED, Version},
    world::{FENCE_TTL, KEYS, LATEST_COMMIT, SHORT_TTL, TRAFFIC, World, key_tag, pause, row_tag},
};

const SLOW: Millis = 200;

type Rows = Result<Vec<Option<Arc<Row>>>, Error>;
type SharedRead = Shared<BoxFuture<'static, Result<Option<Arc<Row>>, Error>>>;

#[derive(Clone)]
pub struct Client {
    pub cache: CoherentCache<Key, Row>,
    pub link: Link,
    pub journals: Option<Journals>,
    pub pages: Option<Pages>,
    pub derived: Option<Derived>,
    profiles: Option<Profiles>,
    world: Arc<World>,
    tags: Option<Tags>,
    /// The reads under way, for a run in which callers share them without a look at their tags or inputs.
    reads: Arc<Mutex<BTreeMap<Key, SharedRead>>>,
    queue: WriteBehind<Key, Row, ()>,
    /// The writes that the queue's sink has committed, and no flush has returned yet.
    flushed: Arc<Mutex<Vec<Attempt>>>,
}

impl Client {
    pub async fn start(world: &Arc<World>) -> Result<Self, Error> {
        let link = Link::open(world);
        let source = (Arc::clone(world), link.clone());
        let requires_fences = world.setup.fresh && world.keeps(Rule::RequiredFences);
        let is_cramped = !world.setup.pages && world.one_in(3);
        let mut builder = CoherentCache::builder("row")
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
            .require_fences(requires_fences)
            .replica_lag(Duration::from_millis(world.replica_lag()))
            .max_queued_evictions(if is_cramped { 2 } else { 1000 });
        let millis = Duration::from_millis;
        if world.setup.short_ttl {
            builder = builder.ttl(millis(SHORT_TTL)).missing_ttl(millis(SHORT_TTL));
        }
        if world.setup.grace {
            builder = builder.grace(millis(60_000));
            builder = builder.refresh_ahead(millis([0, 700][world.pick(2)]));
            if world.one_in(2) {
                builder = builder.soft_timeout(millis(100));
            }
        }
        if world.setup.audit {
            builder = builder.audit(audit::of_every_hit(world));
        }
        let (mut tags, tiers) = (None, Tiers::new(world, &link));
        if world.setup.derived {
            builder = builder.local_store(tiers.of_rows());
        }
        if world.setup.tags {
            let of_tags = TagsBuilder::new(Arc::new(TagLink(link.clone())), Arc::new(link.clone()))
                .clock(world.clock)
                .seed(world.roll(0..=u64::MAX))
                .fence_ttl(Duration::from_millis(FENCE_TTL))
                .require_fences(requires_fences)
                .max_queued_evictions(if is_cramped { 2 } else { 1000 });
            builder = builder
                .tags(tags.insert(of_tags.build().await?))
                .key_tags(|key| [key_tag(*key)])
                .value_tags(|row: &Row| {
                    (row.key < KEYS).then(|| row_tag(row.key)).into_iter().collect()
                });
            if !world.keeps(Rule::CopiesWatchTags) {
                builder = builder.local_store(Unwatched(LocalCache::new(100)));
            }
        }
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
        let journals =
            OptionFuture::from(world.setup.journal.then(|| Journals::start(world, &link)));
        let pages =
            OptionFuture::from(world.setup.pages.then(|| start_pages(world, &link, &cache)));
        let profiles =
            OptionFuture::from(world.setup.releases.then(|| Profiles::start(world, &link)));
        let derived = world.setup.derived.then(|| Derived::start(world, &link, &cache, &tiers));
        Ok(Self {
            derived: OptionFuture::from(derived).await.transpose()?,
            journals: journals.await.transpose()?,
            pages: pages.await.transpose()?,
            profiles: profiles.await.transpose()?,
            cache,
            link,
            world: Arc::clone(world),
            tags,
            reads: Arc::default(),
            queue,
            flushed,
        })
    }

    /// One operation after the other, and now and then a caller who leaves.
    pub async fn work(self) {
        while !self.world.setup.audit || self.world.millis() < TRAFFIC {
            self.world.pause(0..=200).await;
            self.link.awake().await;
            let patience = if self.world.fault_in(8) { self.world.latency(1000) } else { 60_000 };
            let ended = timeout(Duration::from_millis(patience), self.operate()).await;
            if ended.is_err() && patience == 60_000 {
                self.world.state().history.failures.push("an operation that hangs".to_owned());
            }
        }
    }

    async fn operate(&self) {
        if let Some(pages) = &self.pages {
            return self.operate_on_pages(pages).await;
        }
        if let Some(profiles) = self.profiles.as_ref().filter(|_| self.world.one_in(3)) {
            return profiles.operate(&self.world).await;
        }
        let (world, key) = (&self.world, self.world.pick(KEYS));
        if let Some(derived) = self.derived.as_ref().filter(|_| world.one_in(2)) {
            return self.operate_on_derived(derived, key).await;
        }
        let some_keys: Vec<_> = (0..3).map(|_| world.pick(KEYS)).collect();
        // `replica_lag` does not cover a `set`.
        let lags = world.replica_lag() > 0;
        let (operation, by_tag) = (world.roll(0..=99), world.one_in(2) || self.shares_reads());
        if let Some(tags) = self.tags.as_ref().filter(|_| operation < 20 && by_tag) {
            let tag = [key_tag, row_tag][world.pick(2)](key);
            return match operation {
                0 if world.one_in(3) => {
                    self.change(&[key], async |_| tags.clear("row").await).await;
                }
                0..8 => self.change(&[key], async |_| tags.evict([tag]).await).await,
                _ => self.fenced(&[key], Strategy::Tag(tags, tag)).await,
            };
        }
        if let Some(journals) = self.journals.as_ref().filter(|_| operation >= 60) {
            return journals.operate(key).await;
        }
        match operation {
            0..4 => self.change(&[key], async |_| self.cache.evict(&key).await).await,
            4 => self.change(&some_keys, async |_| self.cache.evict_many(&some_keys).await).await,
            // Two plain sets that race can leave the older value, which is no false alarm.
            5 | 6 if !lags && !world.setup.audit && !world.setup.fresh => self.set(key).await,
            7 if world.one_in(3) => {
                self.change(&(0..KEYS).collect::<Vec<_>>(), async |_| self.cache.clear().await)
                    .await;
            }
            8..12 => self.fenced(&[key], Strategy::Update).await,
            12..17 => self.fenced(&[key], Strategy::WriteThrough).await,
            17..19 => self.fenced(&some_keys, Strategy::Guard).await,
            19 => self.write_behind(key).await,
            20 if world.setup.transactions => self.transact(&some_keys[1..]).await,
            20..35 => self.read_with_loader(key, 0).await,
            40..50 if world.setup.fresh => self.read_fresh(&some_keys).await,
            50..85 if world.setup.fresh => self.read_fresh(&[key]).await,
            35..50 => self.read(&some_keys).await,
            _ => self.read(&[key]).await,
        }
    }

    pub async fn read(&self, keys: &[Key]) {
        self.link.awake().await;
        let began = self.world.now();
        let rows = match keys {
            [key] if self.shares_reads() => {
                self.shared_read(*key, &self.cache, *key).await.map(|row| vec![row])
            }
            [key] => self.cache.get(key).await.map(|row| vec![row]),
            _ => self.cache.get_many(keys).await,
        };
        self.record(keys, began, rows);
    }

    fn shares_reads(&self) -> bool {
        self.tags.is_some() && !self.world.keeps(Rule::WaitersCheckTags)
    }

    /// Joins the read that is under way in `slot`, or begins one of `key`. No write in such a run moves that key's stamp.
    fn shared_read(&self, slot: Key, cache: &CoherentCache<Key, Row>, key: Key) -> SharedRead {
        let cache = cache.clone();
        if !self.has_shared_read(slot) {
            self.reads.lock().insert(slot, async move { cache.get(&key).await }.boxed().shared());
        }
        self.reads.lock()[&slot].clone()
    }

    fn has_shared_read(&self, slot: Key) -> bool {
        let mut reads = self.reads.lock();
        reads.retain(|_, read| read.peek().is_none() && read.strong_count() > Some(1));
        reads.contains_key(&slot)
    }

    fn queued_writes(&self) -> u64 {
        self.cache.stats().queued_writes
            + self.tags.as_ref().map_or(0, |tags| tags.stats().queued_writes)
    }

    /// Its loader takes `at_least` so long.
    async fn read_with_loader(&self, key: Key, at_least: Millis) {
        let began = self.world.now();
        let load = || async {
            let (rows, ()) =
                tokio::join!(biased; Arc::clone(&self.world).load(vec![key]), pause(at_least));
            io::Result::Ok(rows?.pop().map(|(_, row)| row))
        };
        match self.cache.get_with(&key, load).await {
            Ok(row) => self.record(&[key], began, Ok(vec![row])),
            Err(LoadError::Cache(error)) => self.record(&[key], began, Err(error)),
            Err(LoadError::Loader(_)) => {}
        }
    }

    fn record(&self, keys: &[Key], began: Moment, rows: Rows) {
        self.record_as(false, keys, began, rows);
    }

    fn record_as(&self, is_derived: bool, keys: &[Key], began: Moment, rows: Rows) {
        let fail = |failure| self.world.state().history.failures.push(failure);
        match rows {
            Ok(rows) => {
                for (&key, row) in keys.iter().zip(rows) {
                    match row.map(|row| row.version).or_else(|| self.world.latest_deletion(key)) {
                        Some(UNCOMMITTED) => {
                            fail(format!("a read of {key} that was never committed"));
                        }
                        Some(version) => {
                            let (instance, ended) = (self.link.id, self.world.millis());
                            let read = Read { instance, key, began, ended, is_derived, version };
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
        let set = async |version| {
            self.cache.set(&key, Row { key, version, loaded: self.world.now() }).await
        };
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

    /// After the traffic: a write that fails and commits late, with reads until it has. No later
    /// write can put right what it leaves.
    pub async fn write_last(&self) {
        let key = self.world.pick(KEYS);
        self.fenced(&[key], Strategy::Guard).await;
        for _ in 0..LATEST_COMMIT / 1000 {
            pause(1000).await;
            self.read(&[key]).await;
        }
    }

    async fn fenced(&self, keys: &[Key], strategy: Strategy<'_>) {
        let (world, attempt) =
            (&self.world, Attempt::new(&self.world, &self.link, keys.iter().copied()));
        let (asked, queued) = (world.millis(), self.queued_writes());
        let nothing_queued = || self.queued_writes() == queued;
        let unknown_fate = UnknownFate(Some(&attempt));
        let keeps_row = matches!(strategy, Strategy::WriteThrough);
        let tag = if let Strategy::Tag(_, tag) = &strategy { Some(tag.clone()) } else { None };
        let write = async {
            let slowest = if world.setup.audit { FENCE_TTL / 2 } else { FENCE_TTL + 1000 };
            // A statement that waits for a lock may commit long after it has timed out.
            let is_last = world.millis() >= TRAFFIC && !world.setup.audit;
            let (committing, fails) = (attempt.clone(), is_last || world.fault_in(10));
            let is_late = is_last || (fails && world.one_in(3));
            let delay =
                if is_late { world.roll(0..=LATEST_COMMIT) } else { world.latency(slowest) };
            let exists = keeps_row || world.keeps_row();
            // A commit that is on its way lands whatever becomes of its writer.
            let commit = tokio::spawn(async move {
                pause(delay).await;
                committing.note_exposure(tag.as_ref());
                committing.commit(exists)
            });
            if fails {
                return Err(io::Error::other("injected"));
            }
            // A cache that requires its fences claims one by letting the write begin.
            let claimed = world.setup.fresh || nothing_queued();
            let fence = Fence { asked, passed: world.millis(), claimed };
            attempt.each(|write| write.fence = world.setup.leases.then_some(fence));
            let version = commit.await?;
            pause(world.latency(1000)).await;
            Ok(Row { key: keys[0], version, loaded: world.now() })
        };
        let written = match strategy {
            Strategy::Update => self.cache.try_update(&keys[0], write).await.is_ok(),
            Strategy::SlowUpdate => {
                let write = async { (write.await, pause(SLOW).await).0 };
                self.cache.try_update(&keys[0], write).await.is_ok()
            }
            Strategy::WriteThrough => self.cache.try_write_through(&keys[0], write).await.is_ok(),
            Strategy::Tag(tags, tag) => tags.update([tag], write).await.is_ok(),
            Strategy::Guard => {
                let guard = self.cache.begin_write(keys).await;
                let is_written = write.await.is_ok();
                if is_written {
                    guard.finish().await;
                } else if !world.keeps(Rule::Doubts) {
                    self.evict_once_more(keys, guard).await;
                }
                is_written
            }
        };
        if written {
            unknown_fate.dismiss();
            attempt.returned(nothing_queued());
        }
    }

    /// Ends a failed write as one that has settled, but for one eviction after the life of a fence.
    async fn evict_once_more(&self, keys: &[Key], guard: WriteGuard<Row>) {
        let life = Duration::from_millis(FENCE_TTL + self.world.replica_lag());
        for key in keys {
            drop(self.cache.evict_after(key, life));
        }
        guard.finish().await;
    }

    async fn write_behind(&self, key: Key) {
        if self.queue.put(&key, ()).await.is_ok() && self.queue.flush().await.is_ok() {
            for attempt in self.flushed.lock().drain(..) {
                attempt.returned(false);
            }
        }
    }
}

enum Strategy<'t> {
    Update,
    /// Its fence stays up for a while after the commit.
    SlowUpdate,
    WriteThrough,
    Guard,
    Tag(&'t Tags, Tag),
}
