//! What `cocache-core` attaches to some local copies. None of it is public API. It is here because a
//! [`LocalCopy`](crate::LocalCopy) has to carry it through a user's local tier, with its type intact.

use std::{
    fmt::Debug,
    sync::{Arc, atomic::AtomicU64},
    time::{Instant, SystemTime},
};

use crate::{BoxFuture, CaughtUp, Dependency, Error, Tick, Token, TtlAt};

/// One tag or key, for as long as this process has not heard of its eviction.
#[derive(Debug)]
pub struct Flag {
    /// The tag's text, or the key's without its prefix.
    pub name: Box<str>,
    /// Zero until it is evicted, and then the number of that eviction.
    pub evicted: AtomicU64,
}

/// What decides whether a copy may be served, besides its deadline.
#[derive(Debug, Default)]
pub struct Validity {
    /// The number of the latest eviction at which every flag was found standing.
    pub checked: AtomicU64,
    /// Whether a tag was learnt only from the value. Such a copy is never served, and only names
    /// its tags for the next load.
    pub unproven: bool,
    /// Whether it relies on hearing the evictions of tags.
    pub needs_trust: bool,
    /// For a copy that stands in under grace, how many loads in a row have failed. Otherwise zero.
    pub failures: u32,
    /// One for each of the entry's tags, in the order of their text.
    pub flags: Box<[Arc<Flag>]>,
    /// `None` for an entry that was stored without metadata.
    pub life: Option<Life>,
    /// The token of each of the entry's tags, beside `flags`.
    pub tokens: Box<[Token]>,
    /// That of the entry in the shared tier, if it is known.
    pub digest: Option<Token>,
    /// `None` unless it was made from other cached values.
    pub lineage: Option<Arc<Lineage>>,
}

/// The cached values that a value was made from, directly or through others.
#[derive(Debug, Default)]
pub struct Lineage {
    /// By their cache.
    pub inputs: Box<[Watched]>,
    /// Empty unless the value is stored with them.
    pub dependencies: Arc<[Dependency]>,
    /// When the first of this process's copies of them ends.
    pub ends: Option<Instant>,
    /// Whether something that it was made from may have changed without marking one of these flags.
    pub is_unproven: bool,
    /// About how many bytes this takes for each copy that has it.
    pub size: usize,
}

/// The flags of what was read from one cache.
#[derive(Debug)]
pub struct Watched {
    pub upstream: Arc<dyn Upstream>,
    /// Turns nanoseconds since the upstream's epoch into those since the epoch of the copy's cache.
    pub offset: i64,
    /// The number of the latest eviction at which every flag was found standing.
    pub checked: AtomicU64,
    pub flags: Box<[Arc<Flag>]>,
}

/// What this process hears of the evictions in one cache, or of tags.
pub trait Upstream: Debug + Send + Sync {
    /// Until when it would hear of one, in nanoseconds since its epoch, and the number of the latest.
    fn status(&self) -> (u64, u64);

    fn epoch(&self) -> Instant;

    /// Whether it would hear of one now.
    fn is_trusted(&self) -> bool;

    /// The flag of a key. Take it before the key is read.
    fn flag(&self, key: &str) -> Arc<Flag>;

    /// Returns once `flag` has been marked.
    fn marked<'a>(&'a self, flag: &'a Flag) -> BoxFuture<'a, ()>;

    /// Whether every event from before `since` is known to have been applied.
    fn has_caught_up(&self, since: Tick) -> bool;

    fn catch_up(&self, since: Tick) -> BoxFuture<'_, Result<CaughtUp, Error>>;

    /// Whether the first part of each key names a tenant.
    fn has_tenants(&self) -> bool;
}

/// When a value was loaded, and until when it is fresh.
#[derive(Clone, Copy, Debug)]
pub struct Life {
    /// By this host's clock.
    pub loaded_at: SystemTime,
    /// A copy under grace carries a later expiry than this.
    pub expires_at: TtlAt,
}

/// It is equal only to itself.
impl PartialEq for Validity {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Validity {}
