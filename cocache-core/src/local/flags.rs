//! The tags that this process has in use, each with a flag that its copies and loads point to.
//!
//! To invalidate a tag is to mark its flag, which costs the same for one copy as for a million. The
//! next user of the tag gets a new flag. A flag is also the stamp for its tag's token: a token that
//! arrives after the flag was marked has no place to go.

use std::sync::{
    Arc, Weak,
    atomic::Ordering::{Relaxed, SeqCst},
};

use cocache_api::{
    __terms::{TagFlag, Terms},
    ClientSideCache, LocalCopy, Token,
};
use foldhash::HashMap;
use tokio::time::Instant;

use crate::sync::{AtomicU64, Mutex};

/// How many tags stay known after their last copy has gone.
const REMEMBERED: usize = 10_000;

/// A tag's token, as this process has last read it.
#[derive(Clone, Copy)]
pub(crate) struct KnownToken {
    pub(crate) token: Token,
    /// When the store answered, and how old the token was by then.
    pub(crate) read_at: Instant,
    pub(crate) age: std::time::Duration,
    /// The store keeps it at least until then, unless it is evicted.
    pub(crate) expires: Instant,
}

pub(crate) struct TagFlags {
    table: Mutex<Table>,
    /// How many invalidations have marked a flag, plus one.
    evictions: AtomicU64,
}

#[derive(Default)]
struct Table {
    tags: HashMap<Arc<str>, (Weak<TagFlag>, Option<KnownToken>)>,
    /// Keeps the newest flags alive.
    recent: std::collections::VecDeque<Arc<TagFlag>>,
    /// The size at which tags that are no longer in use are swept out.
    sweep_at: usize,
}

impl TagFlags {
    pub(crate) fn new() -> Self {
        Self { table: Mutex::default(), evictions: AtomicU64::new(1) }
    }

    /// The flag of `tag`, and its token if that is known. Call it before reading the token.
    pub(crate) fn watch(&self, tag: &str) -> (Arc<TagFlag>, Option<KnownToken>) {
        let mut table = self.table.lock();
        if let Some((flag, known)) = table.tags.get(tag)
            && let Some(flag) = flag.upgrade()
        {
            return (flag, *known);
        }
        if table.tags.len() >= table.sweep_at {
            table.tags.retain(|_, (flag, _)| flag.strong_count() > 0);
            table.sweep_at = 2 * table.tags.len().max(REMEMBERED);
            let room = table.sweep_at;
            table.tags.shrink_to(room);
        }
        let flag = Arc::new(TagFlag { tag: tag.into(), evicted: 0.into() });
        table.tags.insert(Arc::clone(&flag.tag), (Arc::downgrade(&flag), None));
        if table.recent.len() == REMEMBERED {
            table.recent.pop_front();
        }
        table.recent.push_back(Arc::clone(&flag));
        (flag, None)
    }

    /// Keeps the token for later readers, unless `flag` has been marked.
    pub(crate) fn remember(&self, flag: &TagFlag, token: Option<KnownToken>) {
        let mut table = self.table.lock();
        if let Some((_, known)) =
            table.tags.get_mut(&flag.tag).filter(|_| flag.evicted.load(SeqCst) == 0)
        {
            *known = token;
        }
    }

    /// The number of the latest eviction.
    #[inline]
    pub(crate) fn latest(&self) -> u64 {
        self.evictions.load(SeqCst)
    }

    /// Whether no tag of `terms` was invalidated up to the eviction `latest`.
    #[inline]
    pub(crate) fn stood(terms: &Terms, latest: u64) -> bool {
        if terms.checked.load(Relaxed) >= latest {
            return true;
        }
        let stood =
            terms.flags.iter().all(|flag| !(1..=latest).contains(&flag.evicted.load(SeqCst)));
        if stood {
            terms.checked.store(latest, Relaxed);
        }
        stood
    }

    pub(crate) fn len(&self) -> usize {
        self.table.lock().tags.len()
    }

    /// The count moves last, and under the table's lock. A reader who sees it thus sees the marks,
    /// and a second invalidation, which finds no flag to mark, cannot return before it has moved.
    fn mark(&self, flags: impl Iterator<Item = Weak<TagFlag>>) {
        let (number, mut marked) = (self.latest() + 1, false);
        for flag in flags.filter_map(|flag| flag.upgrade()) {
            flag.evicted.store(number, SeqCst);
            marked = true;
        }
        if marked {
            self.evictions.store(number, SeqCst);
        }
    }
}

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
        self.0.mark(table.tags.remove(tag).into_iter().map(|(flag, _)| flag));
    }

    fn size(&self) -> usize {
        self.0.len()
    }

    fn clear(&self) {
        let mut table = self.0.table.lock();
        self.0.mark(table.tags.drain().map(|(_, (flag, _))| flag));
        table.recent.clear();
    }
}
