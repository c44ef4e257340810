//! The tags, or the keys of one cache, that other entries depend on. Each has a flag that copies and loads point to.
//!
//! To invalidate one is to mark its flag, which costs the same for one copy as for a million. Its
//! next user gets a new flag. A tag's flag is also the stamp for its token: a token that
//! arrives after the flag was marked has no place to go.

use std::{
    borrow::Borrow,
    collections::VecDeque,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{
            self,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use cocache_api::{__validity::Flag, ClientSideCache, LocalCopy, Token};
use ecow::EcoString;
use foldhash::{HashMap, HashSet};
use tokio::{sync::watch, time::Instant};

use super::stripes::Stripes;
use crate::sync::{AtomicBool, AtomicU64, Mutex};

/// How many flags stay after their last copy has gone.
const REMEMBERED: usize = 10_000;

/// A tag's token, as this process has last read it.
#[derive(Clone, Copy)]
pub(crate) struct KnownToken {
    pub(crate) token: Token,
    /// When the store answered, and how old the token was by then.
    pub(crate) read_at: Instant,
    pub(crate) age: Duration,
    /// The store keeps it at least until then, unless it is evicted.
    pub(crate) expires: Instant,
    /// When the store was last asked for it, whether or not it has answered.
    pub(crate) asked_at: Instant,
}

pub(crate) struct Flags {
    table: Mutex<Table>,
    /// How many invalidations have marked a flag, plus one.
    evictions: AtomicU64,
    /// Until a flag has been taken, an invalidation need not take the lock.
    is_used: AtomicBool,
    pub(super) stripes: Stripes,
}

#[derive(Default)]
struct Table {
    /// None of them is marked.
    flags: HashSet<ByName>,
    /// For some of those flags.
    tokens: HashMap<EcoString, KnownToken>,
    /// For those that someone waits for. Nothing is ever sent: marking the flag drops the sender.
    alarms: HashMap<EcoString, watch::Sender<()>>,
    /// Keeps the newest flags from being swept out.
    recent: VecDeque<Arc<Flag>>,
    /// The size at which flags that are no longer in use are swept out.
    sweep_at: usize,
}

impl Table {
    fn sweep(&mut self) {
        let Self { flags, tokens, alarms, .. } = self;
        flags.retain(|ByName(flag)| Arc::strong_count(flag) > 1);
        tokens.retain(|tag, _| flags.contains(tag.as_str()));
        alarms.retain(|_, alarm| !alarm.is_closed());
        self.sweep_at = 2 * flags.len().max(REMEMBERED);
        flags.shrink_to(self.sweep_at);
        tokens.shrink_to(self.sweep_at);
    }
}

impl Flags {
    pub(crate) fn new() -> Self {
        let (evictions, is_used) = (AtomicU64::new(1), AtomicBool::new(false));
        Self { table: Mutex::default(), evictions, is_used, stripes: Stripes::new() }
    }

    /// The flag of `name`, and its token if that is known. Call it before reading the token or the key.
    pub(crate) fn watch(&self, name: &str) -> (Arc<Flag>, Option<KnownToken>) {
        let mut table = self.table.lock();
        self.is_used.store(true, SeqCst);
        if let Some(ByName(flag)) = table.flags.get(name) {
            return (Arc::clone(flag), table.tokens.get(name).copied());
        }
        if table.flags.len() >= table.sweep_at {
            table.sweep();
        }
        let flag = Arc::new(Flag { name: name.into(), evicted: 0.into() });
        table.flags.insert(ByName(Arc::clone(&flag)));
        if table.recent.len() == REMEMBERED {
            table.recent.pop_front();
        }
        table.recent.push_back(Arc::clone(&flag));
        (flag, None)
    }

    /// Keeps the token for later readers, or forgets the one that was kept, unless `flag` has been marked.
    pub(crate) fn remember(&self, flag: &Flag, token: Option<KnownToken>) {
        let mut table = self.table.lock();
        match token {
            _ if flag.evicted.load(SeqCst) != 0 => None,
            Some(token) => table.tokens.insert((*flag.name).into(), token),
            None => table.tokens.remove(&*flag.name),
        };
    }

    /// Notes that the store is asked for a known token again. Returns `false` if someone else has
    /// done that since it was asked `before`.
    pub(crate) fn ask_again(&self, tag: &str, before: Instant, now: Instant) -> bool {
        let mut table = self.table.lock();
        let known = table.tokens.get_mut(tag).filter(|known| known.asked_at == before);
        known.map(|known| known.asked_at = now).is_some()
    }

    /// The number of the latest eviction.
    #[inline]
    pub(crate) fn latest(&self) -> u64 {
        self.evictions.load(SeqCst)
    }

    /// Whether none of `flags` was marked up to the eviction `latest`. `checked` remembers that.
    #[inline]
    pub(crate) fn stood(flags: &[Arc<Flag>], checked: &atomic::AtomicU64, latest: u64) -> bool {
        if checked.load(Relaxed) >= latest {
            return true;
        }
        let stood = flags.iter().all(|flag| !(1..=latest).contains(&flag.evicted.load(SeqCst)));
        if stood {
            checked.store(latest, Relaxed);
        }
        stood
    }

    /// Returns once `flag` has been marked.
    pub(crate) async fn marked(&self, flag: &Flag) {
        let mut alarm = {
            let mut table = self.table.lock();
            if flag.evicted.load(SeqCst) != 0 {
                return;
            }
            table.alarms.entry((*flag.name).into()).or_default().subscribe()
        };
        let _dropped = alarm.changed().await;
    }

    pub(super) fn invalidate(&self, name: &str) {
        if self.is_used.load(SeqCst) {
            let mut table = self.table.lock();
            table.tokens.remove(name);
            self.mark(table.flags.take(name).into_iter());
            table.alarms.remove(name);
        }
    }

    pub(crate) fn invalidate_all(&self) {
        if self.is_used.load(SeqCst) {
            let mut table = self.table.lock();
            table.tokens.clear();
            self.mark(table.flags.drain());
            table.alarms.clear();
            table.recent.clear();
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.lock().flags.len()
    }

    /// The count moves last, and under the table's lock. A reader who sees it thus sees the marks and
    /// the stripes, and a second invalidation, which finds no flag to mark, cannot return before it
    /// has moved.
    fn mark(&self, flags: impl Iterator<Item = ByName>) {
        let (number, mut marked) = (self.latest() + 1, false);
        for ByName(flag) in flags {
            flag.evicted.store(number, SeqCst);
            self.stripes.note_eviction(&flag, number);
            marked = true;
        }
        if marked {
            self.evictions.store(number, SeqCst);
        }
    }
}

/// A flag that a set finds by its name.
struct ByName(Arc<Flag>);

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        &self.0.name
    }
}

impl Hash for ByName {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.name.hash(hasher);
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for ByName {}

/// The flags in the place of a local store. Tags have an instance of their own, like a cache, so
/// its events, changes and resets all end here.
pub(crate) struct FlagsAsStore(pub(crate) Arc<Flags>);

impl ClientSideCache<String> for FlagsAsStore {
    fn get(&self, _: &str) -> Option<LocalCopy<String>> {
        None
    }

    fn set(&self, tag: &str, _: LocalCopy<String>) {
        self.evict(tag);
    }

    fn evict(&self, tag: &str) {
        self.0.invalidate(tag);
    }

    fn size(&self) -> usize {
        self.0.len()
    }

    fn clear(&self) {
        self.0.invalidate_all();
    }
}
