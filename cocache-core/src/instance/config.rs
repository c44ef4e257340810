use std::sync::Arc;

use cocache_api::{CacheEvictedEventBus, CatalogEntry, DistributedCache, KeyFilter};

use super::listing::Listing;
use crate::{
    clock::Clock,
    derived::TagInput,
    expiry::ValueTtl,
    key::KeySpace,
    local::{Budget, Copies},
    read::Database,
    records::Tagging,
    settings::Settings,
};

/// What the builder has collected.
pub(crate) struct Config<V> {
    pub(crate) name: Arc<str>,
    /// The name on the bus.
    pub(crate) channel: Arc<str>,
    pub(crate) keys: KeySpace,
    /// What it says of itself in the store's catalog.
    pub(crate) description: Option<CatalogEntry>,
    pub(crate) role: Role,
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) seed: Option<u64>,
    pub(crate) local: Copies<V>,
    pub(crate) budget: Option<Arc<Budget>>,
    pub(crate) database: Option<Database>,
    pub(crate) store: Option<Arc<dyn DistributedCache<V>>>,
    pub(crate) bus: Option<Arc<dyn CacheEvictedEventBus>>,
    pub(crate) tagging: Option<Tagging<V>>,
    pub(crate) tag_input: Option<Arc<TagInput>>,
    pub(crate) value_ttl: Option<ValueTtl<V>>,
    pub(crate) filter: Option<(Arc<dyn KeyFilter>, Listing)>,
}

/// What an instance is to the others of its cache in this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The inputs of stored derived values are checked against its entries.
    Reads,
    /// A repository that need not have the version or the codec of those that read. Its writes drop their copies.
    OnlyWrites,
    /// It serves the tags, or stands in for a service's cache, as in the `cocache` program.
    Internal,
}

/// Either of these takes a cache out of use.
#[derive(Default)]
pub(crate) struct Switches {
    /// Whether this process has switched it off.
    pub(crate) own: bool,
    /// Whether the store's catalog has it switched off.
    pub(crate) fleet: bool,
}
