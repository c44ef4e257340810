//! A two-level coherent cache: a local tier in each process, a shared tier for all of them, and a
//! bus that keeps the copies true.
//!
//! ```
//! use cocache_core::{CoherentCache, MemoryBackend};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), cocache_core::Error> {
//! let backend = MemoryBackend::new(); // or `cocache_redis::Redis`
//! let names = CoherentCache::<u64, String>::builder("name")
//!     .backend(&backend)
//!     .source(|id| async move { std::io::Result::Ok(Some(format!("user {id}"))) })
//!     .build()
//!     .await?;
//!
//! assert_eq!(*names.get(&7).await?.unwrap(), "user 7");
//! names.evict(&7).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Caches`] for a whole service, or at [`CoherentCache`] for one cache. This crate needs a tokio runtime with the timer enabled. It re-exports
//! what an application needs of `cocache-api`. The author of a store or a bus depends on that directly.
//!
//! # Words
//!
//! | word | means |
//! | --- | --- |
//! | local tier, shared tier | this process's memory, and Redis or another *store* |
//! | source | your database |
//! | load | a read of the source, for a key that no tier has |
//! | evict | to delete a key from the shared tier, and tell all instances on the *bus* to drop their copies |
//! | instance, fleet | a cache in one process, and in all processes together |
//! | missing | a cached answer that the source has no such row |
//! | lease | a reader's permission to store what it loads. An eviction revokes it, so a slow load cannot store an old value |
//! | fence | a mark that keeps a key uncached while it is written, and expires if the writer dies |
//! | tag | a name that many entries share, so that one write evicts them all |
//! | grace | the time after its TTL in which an entry answers while the source fails |
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `macros` (default) | `#[cocache]` for repository traits |
//! | `uuid` | `uuid::Uuid` as a key |
//! | `serde` | settings from a file for [`CachesConfig`], and `Serialize` for [`Stats`] and [`Health`] |
//! | `metrics` | every cache reports its [`Stats`] to the `metrics` recorder once a second |

#[cfg(feature = "macros")]
#[doc(hidden)]
#[path = "repo/mod.rs"]
pub mod __support;
mod audit;
mod backlog;
mod bloom;
mod bus;
mod bypass;
mod cache;
mod caches;
mod clock;
mod derived;
mod entropy;
mod expiry;
mod fresh;
mod instance;
mod join;
mod journal;
mod key;
mod local;
mod memory;
mod observable;
mod observe;
mod read;
mod records;
mod settings;
mod shared;
mod spelling;
mod sync;
mod tags;
mod tasks;
mod timeout;
mod transaction;
mod usage;
mod write;
mod write_behind;
mod written;

pub use cocache_api::{
    Backend, BoxError, BoxFuture, Cache, CacheGetter, CacheSetter, CacheSource, CacheValue,
    ClientId, Codec, CodecExt, Deployment, Error, ErrorKind, FieldDiff, JoinCache,
    JoinKeyExtractor, JoinValue, KeyConverter, KeyFilter, KeyLayout, Loaded, Loss, NamedCache,
    Position, PutError, TtlAt, WriteOutcome,
};
/// Implements [`CacheKey`](trait@CacheKey) for a struct or an enum whose fields are keys.
#[cfg(feature = "macros")]
pub use cocache_macros::CacheKey;
/// Caches a repository trait: it generates `Cached{Trait}<T>`, which implements the trait over any
/// other implementation `T`. It can also stand on an `impl` block, an `async fn` or a module of those.
///
/// ```
/// use std::{collections::HashMap, io::Result};
///
/// #[derive(Clone)]
/// struct User { id: u64, name: String }
///
/// #[cocache_core::cocache(name = "user", value = User, ttl = "1h", local(max_size = 50_000))]
/// trait UserRepo {
///     #[cache(get)]
///     async fn find(&self, id: u64) -> Result<Option<User>>;
///
///     #[cache(get_many(id in ids))]
///     async fn find_many(&self, ids: &[u64]) -> Result<HashMap<u64, User>>;
///
///     #[cache(evict, key = user.id)]
///     async fn save(&self, user: &User) -> Result<()>;
///
///     #[cache(put, key = id)]
///     async fn rename(&self, id: u64, name: &str) -> Result<User>;
/// }
///
/// async fn cached(inner: impl UserRepo + 'static) -> impl UserRepo {
///     CachedUserRepo::builder(inner).build().await.unwrap()
/// }
/// ```
///
/// The options are `name` and `value`, and the defaults `key_prefix`, `ttl`, `ttl_amplitude`,
/// `missing_ttl`, `grace`, `soft_timeout`, `refresh_ahead`, `max_concurrent_loads`, `schema_version` and
/// `local(max_size, initial_capacity)`, which the builder can override. So it can the words `fresh` and
/// `require_fences`. `fence_error = function` makes a write's error from that of a required fence.
///
/// | `#[cache(...)]` | the method |
/// | --- | --- |
/// | `get` | is read through the cache |
/// | `get_many(id in ids)` | is called with the ids that no tier has |
/// | `evict`, `evict(id in ids)` | is a fenced write; `result` in a key is what it returned |
/// | `put` | is a fenced write, and what it returns is cached |
/// | `clear` | clears the caches afterwards |
/// | `join(a = self.find(id), other.find(a.key))` | gets a body that pairs two reads |
/// | `compose` | runs its default body on the wrapper |
/// | `forward`, or none | calls the inner value |
///
/// A key is all the arguments but the database handles in `skip(...)`, or `key = expression`. A read
/// has to `ignore(...)` any other argument that is not wholly in its key. A write may have several
/// keys, and has to reach every read of its cache that it does not name in `leaves(...)`. On any failure
/// of the cache, a method calls through.
///
/// A method that is given a transaction is safe, and works best inside a [`transaction`] scope.
/// `in_transaction = condition` tells one whose argument's type does not show it.
///
/// A write's error may have committed, so its keys stay uncached for `fence_ttl`, and keys that only its
/// `result` could name are cleared. `rolled_back = matches!(error, ...)` names errors that have not.
///
/// `value = Vec<User>` gives a read a cache of its own, which a write reaches by the read's name:
/// `key = ("list", team)`, or `clear = "list"`. With `by = result.id`, `get_many` returns a `Vec`.
///
/// A read can also have a `ttl` of its own, a condition `unless` which it is not cached, and a load
/// that is `detached` from its caller or `shared` by all callers, errors too. Under `grace`,
/// `not_found = matches!(error, ...)` names the errors that mean "no such row".
///
/// A read that is declared `fresh` runs in a [`fresh`](fresh()) scope, and its cache requires its fences.
///
/// `tag = ("seller", id)` gives a read a [`Tag`], and makes a write evict it. A tag may use `result`,
/// and may repeat: `tag = ("product", p.id) for p in result`. In place of the text, it can name a
/// [`TagKind`] or a [`TenantTagKind`].
///
/// `tenant = org` or `tenant = self.org` in `#[cocache]` makes that the first part of every key, and keeps
/// each `clear` to it. A method without that argument says where it has its own: `tenant = user.org`.
#[cfg(feature = "macros")]
pub use cocache_macros::cocache;

#[cfg(feature = "macros")]
#[doc(inline)]
pub use crate::__support::RepoKey;
#[doc(hidden)]
pub use crate::cache::Service as __Service;
#[doc(hidden)]
pub use crate::derived::tenants_read as __tenants_read;
#[doc(hidden)]
pub use crate::spelling::likely as __likely;
pub use crate::{
    audit::{Audit, StaleEntry, Tier},
    bloom::BloomKeyFilter,
    bus::{LocalBus, NoOpBus},
    cache::{
        Answer, CacheBuilder, CacheConfig, CacheRegistry, CoherentCache, EntryInfo, Health,
        Inspection, LoadError, RegisteredCache, Trouble,
    },
    caches::{Caches, CachesConfig, TagsConfig},
    clock::Clock,
    derived::{Watch, untracked, watch},
    fresh::{fresh, fresh_for_client},
    instance::CloseError,
    join::Join,
    journal::{
        Batch, CounterSource, DeadLetter, Journal, JournalBuilder, JournalStats, SharedCounter,
        Sink, SinkError,
    },
    key::{AsKey, CacheKey, DisplayKeys, Tag, TagKind, TenantTagKind},
    local::{LocalCache, Provenance},
    memory::{EncodingBackend, MemoryBackend, MemoryStore},
    observe::Stats,
    read::carry_load,
    tags::{Tags, TagsBuilder, UpdateError},
    transaction::{carry_transaction, transaction},
    write::WriteGuard,
    write_behind::{Rejected, Unwritten, WriteBehind, WriteBehindBuilder},
    written::track_writes,
};
