//! What `cocache-core` attaches to some local copies. None of it is public API. It is here because a
//! [`LocalCopy`](crate::LocalCopy) has to carry it through a user's local tier, with its type intact.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::SystemTime,
};

use crate::TtlAt;

/// One tag, for as long as this process has not heard of its eviction.
#[derive(Debug)]
pub struct TagFlag {
    /// The tag's text.
    pub tag: Box<str>,
    /// Zero until the tag is evicted, and then the number of that eviction.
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
    pub flags: Box<[Arc<TagFlag>]>,
    /// `None` for an entry that was stored without metadata.
    pub life: Option<Life>,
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
