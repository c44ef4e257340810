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
    /// The name of a cache whose loads have read a cache. A tool that clears several caches has to
    /// clear it again after its inputs.
    Derived(String),
    /// A cache that can load its entries again, and so can be switched off.
    Loads {
        /// Its name.
        name: String,
        /// What its storage keys start with.
        prefix: String,
    },
    /// An operator has switched off the cache of this name, or all caches.
    Off(Option<String>),
}

impl CatalogEntry {
    /// How long an [`Off`](Self::Off) stays unless it is removed: ten years.
    pub const OFF_TTL: Duration = Duration::from_secs(10 * 365 * 86_400);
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

    /// The entry which says that this cache can load.
    pub fn loads(&self) -> CatalogEntry {
        CatalogEntry::Loads { name: self.name.clone(), prefix: self.prefix.clone() }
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
