use std::time::Duration;

use crate::{BoxFuture, Error, KeyLayout};

/// Something that a service says it uses, so that tools can find it, and can tell a misspelt name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CatalogEntry {
    /// A cache.
    Cache(CacheDescription),
    /// A kind of tag.
    TagKind(String),
    /// What some instance does with a cache.
    Use {
        /// The cache's name.
        name: String,
        /// What its storage keys start with.
        prefix: String,
        /// What the instance does.
        what: CacheUse,
    },
    /// An operator has switched off the cache of this name, or all caches.
    Off(Option<String>),
}

impl CatalogEntry {
    /// The key of an [event](crate::CacheEvictedEvent) which says that the catalog has news of its cache.
    pub const EVENT_KEY: &str = "cocache::catalog";

    /// How long an [`Off`](Self::Off) stays unless it is removed: ten years.
    pub const OFF_TTL: Duration = Duration::from_secs(10 * 365 * 86_400);
}

/// Something that one instance does with a cache, and that the others or a tool have to know of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CacheUse {
    /// It can load its entries again, so the cache can be switched off.
    Loads,
    /// Its loads read other caches. A tool that clears several caches has to clear this one again after its inputs.
    Derives,
    /// It has no source, and `set`s values. Unless another instance loads them, they are the only copies.
    Sets,
    /// It stores the results of writes, which have no inputs.
    WritesThrough,
}

impl CacheUse {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Loads, Self::Derives, Self::Sets, Self::WritesThrough];
}

/// A cache in the catalog. During a deploy, one name can have several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct CacheDescription {
    /// Its name.
    pub name: String,
    /// What its storage keys start with.
    pub prefix: String,
    /// What the types of its keys say of their text.
    pub keys: KeyLayout,
}

impl CacheDescription {
    /// See the fields.
    pub fn new(name: impl Into<String>, prefix: impl Into<String>, keys: KeyLayout) -> Self {
        Self { name: name.into(), prefix: prefix.into(), keys }
    }

    /// The entry which says that an instance does `what` with this cache.
    pub fn entry(&self, what: CacheUse) -> CatalogEntry {
        CatalogEntry::Use { name: self.name.clone(), prefix: self.prefix.clone(), what }
    }
}

/// For a store that can keep one set of [`CatalogEntry`]s, which no `clear` removes.
pub trait CatalogStore: Send + Sync {
    /// Adds `entry` or renews it, so that it stays for `ttl` from now. A `ttl` of zero removes it.
    fn announce<'s, 'f>(
        &'s self,
        entry: CatalogEntry,
        ttl: Duration,
    ) -> BoxFuture<'f, Result<(), Error>>
    where
        's: 'f,
        Self: 'f;

    /// The entries that have not expired, in any order.
    fn catalog_entries<'s, 'f>(&'s self) -> BoxFuture<'f, Result<Vec<CatalogEntry>, Error>>
    where
        's: 'f,
        Self: 'f;
}
