//! What all instances share: the dice, the clock, the source and the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, SystemTime},
};

use cocache_api::{CacheStore, DistributedCache, Token};
use cocache_core::{Clock, Error, MemoryStore, Tag};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::{
    history::{History, Impairment},
    link::state::State as LinkState,
    rule::Rule,
    server::{JournalStores, Server},
    setup::Setup,
    units::{InstanceId, Key, Millis, Moment, Row, Version},
};

/// Few, so that operations collide. Higher keys are only ever read, by one stampede each.
pub const KEYS: usize = 4;
pub const PREFIX: &str = "cocache:row:";

pub const TRAFFIC: Millis = 12_000;
pub const DEGRADED_TTL: Millis = 1000;
pub const FENCE_TTL: Millis = 4000;
/// The life of an entry in a run in which entries expire.
pub const SHORT_TTL: Millis = 1500;
/// A commit may arrive this long after its caller has left.
pub const LATEST_COMMIT: Millis = 10_000;
pub const HEARTBEAT_INTERVAL: Millis = 1000;
pub const HEARTBEAT_DEADLINE: Millis = 3000;
pub const LONGEST_EVENT: Millis = 20;
/// A request to the store and one to the bus, both timed out.
pub const LONGEST_CHANGE: Millis = 1001;
const LONGEST_LOAD: Millis = 2500;
/// From reading the source until the flight lands: the load, and a fill that times out.
pub const LONGEST_FLIGHT: Millis = LONGEST_LOAD + 501;

/// For how long after its row's flight that of a book can go on: a second read of the row, and two pauses.
pub const LONGEST_RENDER: Millis = LONGEST_FLIGHT + 2000;

/// How long after a fault a late request can land, or an instance still be catching up.
pub const AFTERMATH: Millis = 3000;

/// What the command line says about every run.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub without: Option<Rule>,
    pub audit: bool,
}

pub struct World {
    pub clock: Clock,
    pub setup: Setup,
    pub journal_stores: JournalStores,
    pub json_store: MemoryStore<Vec<u8>>,
    without: Option<Rule>,
    began: Instant,
    state: Mutex<State>,
}

pub struct State {
    pub dice: fastrand::Rng,
    pub history: History,
    pub links: Vec<Arc<Mutex<LinkState>>>,
    pub server: Server,
    /// Every token that has fenced a key since it was last lost.
    pub writers: BTreeMap<Key, Vec<Token>>,
    pub loads: BTreeMap<Key, usize>,
    /// The leases that were asked for over a record.
    pub record_leases: BTreeSet<Token>,
    /// What the load that ended last gave for each key.
    pub last_loaded: BTreeMap<Key, Row>,
    /// The keys that a request has fenced, and none has unfenced since.
    pub fenced: BTreeSet<Key>,
    /// The digest that each record would have if only its value counted, by its id.
    pub value_digests: BTreeMap<Token, Token>,
    /// For each version of each key, when it was committed and whether the row exists.
    commits: [Vec<(Millis, bool)>; KEYS],
    steps: u64,
}

impl World {
    pub fn new(seed: u64, Plan { without, audit }: Plan) -> Arc<Self> {
        let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30));
        let mut dice = fastrand::Rng::with_seed(seed);
        let pages = dice.u8(..8) == 0 && !audit;
        // Without leases a slow load can leave a stale entry, and the audit would be right to say so.
        let leases = dice.u8(..6) != 0 || audit || pages;
        let replica_lag = if leases && !pages && dice.u8(..5) == 0 { 300 } else { 0 };
        // With a lagging source, a fence that is lost after its write lets an old value in.
        let rolls_back = replica_lag == 0 && dice.bool() && !audit && !pages;
        let tags = leases && dice.bool();
        let grace = leases && dice.u8(..3) == 0;
        let setup = Setup {
            leases,
            eager_leases: seed.is_multiple_of(2),
            store_publishes: dice.bool(),
            self_timed: dice.bool(),
            rolls_back,
            tags,
            short_ttl: grace || (pages && dice.bool()),
            grace,
            pages,
            derived: leases && !pages && seed % 5 == 3,
            notes: rolls_back && dice.bool(),
            releases: !pages && !audit && dice.u8(..6) == 0,
            transactions: dice.u8(..3) == 0,
            // Their promises are for a store that loses nothing.
            journal: !rolls_back && !pages && dice.u8(..3) == 0,
            // Its promise is for a source that does not lag, and a store that is not rolled back.
            fresh: leases && !rolls_back && !pages && replica_lag == 0 && seed % 4 < 2,
            audit,
        };
        let state = Mutex::new(State {
            dice,
            history: History { replica_lag, ..History::default() },
            links: Vec::new(),
            server: Server::new(clock),
            writers: BTreeMap::new(),
            loads: BTreeMap::new(),
            record_leases: BTreeSet::new(),
            last_loaded: BTreeMap::new(),
            fenced: BTreeSet::new(),
            value_digests: BTreeMap::new(),
            commits: std::array::from_fn(|key| vec![(0, key > 0 || tags)]),
            steps: 0,
        });
        Arc::new(Self {
            clock,
            setup,
            journal_stores: JournalStores::new(clock),
            json_store: MemoryStore::new().with_clock(clock),
            without,
            began: Instant::now(),
            state,
        })
    }

    pub fn keeps(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    pub fn store(&self) -> MemoryStore<Row> {
        self.state().server.store.clone()
    }

    /// Records a fault that may cost extra loads.
    pub fn disturb(&self, duration: Millis) {
        let now = self.millis();
        self.state().history.trouble.push((now, now + duration + AFTERMATH));
    }

    /// Records a fault that may also keep `instance` from delivering its changes.
    pub fn impair(&self, instance: InstanceId, duration: Millis) {
        self.disturb(duration);
        let began = self.millis();
        self.state().history.impairments.push(Impairment {
            instance,
            began,
            ended: began + duration,
        });
    }

    /// Whether the next commit leaves a row. Without leases "missing" is stored by a plain `set`,
    /// and the store could not tell which deletion it stands for. With tags, it lacks the row's tag.
    pub fn keeps_row(&self) -> bool {
        !(self.setup.leases && !self.setup.tags && self.one_in(5))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn millis(&self) -> Millis {
        u64::try_from(self.began.elapsed().as_millis()).unwrap_or(Millis::MAX)
    }

    pub fn now(&self) -> Moment {
        let mut state = self.state();
        state.steps += 1;
        Moment { millis: self.millis(), step: state.steps }
    }

    pub fn roll(&self, range: RangeInclusive<u64>) -> u64 {
        self.state().dice.u64(range)
    }

    pub fn one_in(&self, chances: u64) -> bool {
        self.roll(1..=chances) == 1
    }

    /// [`one_in`](Self::one_in) for a fault, which a run with the audit never has.
    pub fn fault_in(&self, chances: u64) -> bool {
        self.one_in(chances) && !self.setup.audit
    }

    pub fn pick(&self, choices: usize) -> usize {
        self.state().dice.usize(..choices)
    }

    pub async fn pause(&self, range: RangeInclusive<Millis>) {
        pause(self.roll(range)).await;
    }

    /// Mostly a few milliseconds, and now and then up to `longest`.
    pub fn latency(&self, longest: Millis) -> Millis {
        self.roll(0..=if self.one_in(12) { longest } else { 30 })
    }

    pub fn replica_lag(&self) -> Millis {
        self.state().history.replica_lag
    }

    pub fn commit(&self, key: Key, exists: bool) -> Version {
        let commits = &mut self.state().commits[key];
        commits.push((self.millis(), exists));
        commits.len() - 1
    }

    pub fn latest(&self, key: Key) -> Version {
        self.state().commits[key].len() - 1
    }

    pub fn latest_deletion(&self, key: Key) -> Option<Version> {
        self.state().commits[key].iter().rposition(|(_, exists)| !exists)
    }

    /// Makes the store drop whatever the key holds, a fence too.
    pub async fn lose(&self, key: Key) -> Result<(), Error> {
        let (storage_key, writers) = (format!("{PREFIX}{key}"), self.state().writers.remove(&key));
        for token in writers.unwrap_or_default() {
            self.store().unfence(&storage_key, token, None).await?;
        }
        self.state().history.losses.push((key, self.millis()));
        self.store().evict(&storage_key).await
    }

    /// Reads the rows, on a replica if there is one, and takes its time to return them.
    pub async fn load(self: Arc<Self>, keys: Vec<Key>) -> io::Result<Vec<(Key, Row)>> {
        let (loaded, behind) = (self.now(), self.roll(0..=self.replica_lag().saturating_sub(1)));
        let mut rows = Vec::new();
        for key in &keys {
            let mut state = self.state();
            *state.loads.entry(*key).or_default() += 1;
            let commits = state.commits.get(*key).map_or(&[(0, true)][..], |commits| commits);
            let version =
                commits.iter().rposition(|(at, _)| at + behind <= loaded.millis).unwrap_or(0);
            rows.extend(commits[version].1.then_some((*key, Row { key: *key, version, loaded })));
        }
        let is_stampede = keys[0] >= KEYS;
        pause(self.latency(if is_stampede { 300 } else { LONGEST_LOAD })).await;
        self.state().last_loaded.extend(rows.iter().cloned());
        if !is_stampede && self.one_in(if self.setup.grace { 3 } else { 30 }) {
            Err(io::Error::other("injected"))
        } else {
            Ok(rows)
        }
    }
}

/// The keys of a stampede have a tag each, so that no write touches them.
pub fn key_tag(key: Key) -> Tag {
    Tag::new("group", if key < KEYS { key % 2 } else { key })
}

pub fn row_tag(key: Key) -> Tag {
    Tag::new("row", key)
}

/// Zero still lets other tasks run.
pub async fn pause(millis: Millis) {
    if millis == 0 {
        tokio::task::yield_now().await;
    } else {
        sleep(Duration::from_millis(millis)).await;
    }
}
