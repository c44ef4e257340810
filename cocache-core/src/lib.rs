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
//! Start at [`CoherentCache`]. This crate re-exports all of `cocache-api`, and needs a tokio
//! runtime with the timer enabled.
//!
//! | feature | adds |
//! | --- | --- |
//! | `macros` (default) | `#[cocache]` for repository traits |
//! | `uuid` | `uuid::Uuid` as a key |
//! | `metrics` | every cache reports its [`Stats`] to the `metrics` recorder once a second |

mod bloom;
mod bus;
mod cache;
mod clock;
mod join;
mod key;
mod local_cache;
mod memory;
mod observe;
mod protocol;
mod settings;
mod unstoppable;
mod write_behind;

pub use cocache_api::*;

pub use crate::{
    bloom::BloomKeyFilter,
    bus::{LocalBus, NoOpBus},
    cache::{CacheBuilder, CoherentCache, LoadError, WriteGuard},
    clock::Clock,
    join::Join,
    key::{AsKey, CacheKey, DisplayKeys},
    local_cache::LocalCache,
    memory::{MemoryBackend, MemoryStore},
    observe::{CacheRegistry, EntryInfo, Inspection, RegisteredCache, Stats},
    protocol::CloseError,
    write_behind::{Rejected, Unwritten, WriteBehind, WriteBehindBuilder},
};
