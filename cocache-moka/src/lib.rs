//! A local tier for CoCache on mini-moka, which can expire copies that are not being read.
//!
//! ```
//! use std::time::Duration;
//!
//! use cocache_core::CoherentCache;
//! use cocache_moka::MokaCache;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), cocache_core::Error> {
//! let local = MokaCache::builder().max_size(50_000).expire_after_access(Duration::from_secs(60)).build()?;
//! let names = CoherentCache::<u64, String>::builder("name").local_store(local).build().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Its hits are slower than those of the default local tier. It has no weigher, because mini-moka's
//! is unsound.

mod builder;
mod cache;
mod key;
mod slot;

pub use crate::{builder::MokaCacheBuilder, cache::MokaCache};
