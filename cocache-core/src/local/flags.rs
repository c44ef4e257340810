//! The tags that this process has in use, each with a flag that its copies and loads point to.
//!
//! To invalidate a tag is to mark its flag, which costs the same for one copy as for a million. The
//! next user of the tag gets a new flag. A flag is also the stamp for its tag's token: a token that
//! arrives after the flag was marked has no place to go.

use std::{
    borrow::Borrow,
    collections::VecDeque,
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    time::Duration,
};

use cocache_api::{
    __validity::{TagFlag, Validity},
    ClientSideCache, LocalCopy, Token,
};
use ecow::EcoString;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::stripes::Stripes;
use crate::sync::{AtomicU64, Mutex};

/// How many tags stay known after their last copy has gone.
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

pub(crate) struct TagFlags {
    table: Mutex<Table>,
    /// How many invalidations have marked a flag, plus one.
    evictions: AtomicU64,
    pub(super) stripes: Stripes,
}

#[derive(Default)]
struct Table {
    /// None of them is marked.
    flags: HashSet<ByTag>,
    /// For some of those flags.
    tokens: HashMap<EcoString, KnownToken>,
    /// Keeps the newest flags from being swept out.
    recent: VecDeque<Arc<TagFlag>>,
    /// The size at which flags that are no longer in use are swept out.
    sweep_at: usize,
}

impl Table {
    fn sweep(&mut self) {
        let Self { flags, tokens, .. } = self;
        flags.retain(|ByTag(flag)| Arc::strong_count(flag) > 1);
        tokens.retain(|tag, _| flags.contains(tag.as_str()));
        self.sweep_at = 2 * flags.len().max(REMEMBERED);
        flags.shrink_to(self.sweep_at);
        tokens.shrink_to(self.sweep_at);
    }
}

impl TagFlags {
    pub(crate) fn new() -> Self {
        Self { table: Mutex::default(), evictions: AtomicU64::new(1), stripes: Stripes::new() }
    }

    /// The flag of `tag`, and its token if that is known. Call it before reading the token.
    pub(crate) fn watch(&self, tag: &str) -> (Arc<TagFlag>, Option<KnownToken>) {
        let mut table = self.table.lock();
        if let Some(ByTag(flag)) = table.flags.get(tag) {
            return (Arc::clone(flag), table.tokens.get(tag).copied());
        }
        if table.flags.len() >= table.sweep_at {
            table.sweep();
        }
        let flag = Arc::new(TagFlag { tag: tag.into(), evicted: 0.into() });
        table.flags.insert(ByTag(Arc::clone(&flag)));
        if table.recent.len() == REMEMBERED {
            table.recent.pop_front();
        }
        table.recent.push_back(Arc::clone(&flag));
        (flag, None)
    }

    /// Keeps the token for later readers, or forgets the one that was kept, unless `flag` has been marked.
    pub(crate) fn remember(&self, flag: &TagFlag, token: Option<KnownToken>) {
        let mut table = self.table.lock();
        match token {
            _ if flag.evicted.load(SeqCst) != 0 => None,
            Some(token) => table.tokens.insert((*flag.tag).into(), token),
            None => table.tokens.remove(&*flag.tag),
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

    /// Whether no tag of `validity` was invalidated up to the eviction `latest`.
    pub(crate) fn stood(validity: &Validity, latest: u64) -> bool {
        if validity.checked.load(Relaxed) >= latest {
            return true;
        }
        let stood =
            validity.flags.iter().all(|flag| !(1..=latest).contains(&flag.evicted.load(SeqCst)));
        if stood {
            validity.checked.store(latest, Relaxed);
        }
        stood
    }

    pub(crate) fn len(&self) -> usize {
        self.table.lock().flags.len()
    }

    /// The count moves last, and under the table's lock. A reader who sees it thus sees the marks and
    /// the stripes, and a second invalidation, which finds no flag to mark, cannot return before it
    /// has moved.
    fn mark(&self, flags: impl Iterator<Item = ByTag>) {
        let (number, mut marked) = (self.latest() + 1, false);
        for ByTag(flag) in flags {
            flag.evicted.store(number, SeqCst);
            self.stripes.note_eviction(&flag, number);
            marked = true;
        }
        if marked {
            self.evictions.store(number, SeqCst);
        }
    }
}

/// A flag that a set finds by its tag.
struct ByTag(Arc<TagFlag>);

impl Borrow<str> for ByTag {
    fn borrow(&self) -> &str {
        &self.0.tag
    }
}

impl Hash for ByTag {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.tag.hash(hasher);
    }
}

impl PartialEq for ByTag {
    fn eq(&self, other: &Self) -> bool {
        self.0.tag == other.0.tag
    }
}

impl Eq for ByTag {}

/// The flags in the place of a local store. Tags have an instance of their own, like a cache, so
/// its events, changes and resets all end here.
pub(crate) struct FlagsAsStore(pub(crate) Arc<TagFlags>);

impl ClientSideCache<String> for FlagsAsStore {
    fn get(&self, _: &str) -> Option<LocalCopy<String>> {
        None
    }

    fn set(&self, tag: &str, _: LocalCopy<String>) {
        self.evict(tag);
    }

    fn evict(&self, tag: &str) {
        let mut table = self.0.table.lock();
        table.tokens.remove(tag);
        self.0.mark(table.flags.take(tag).into_iter());
    }

    fn size(&self) -> usize {
        self.0.len()
    }

    fn clear(&self) {
        let mut table = self.0.table.lock();
        table.tokens.clear();
        self.0.mark(table.flags.drain());
        table.recent.clear();
    }
}
