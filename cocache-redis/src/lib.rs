//! The Redis backend of CoCache: a shared tier with leases and fences, and a Pub/Sub bus.
//!
//! ```no_run
//! use cocache_core::CoherentCache;
//! use cocache_redis::Redis;
//!
//! # async fn example() -> Result<(), cocache_core::Error> {
//! let redis = Redis::connect("redis://127.0.0.1").await?; // one for the whole process
//! let names = CoherentCache::<u64, String>::builder("name").backend(&redis).build().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`RedisConfig`] covers Sentinel, Cluster and TLS.
//!
//! | feature | adds |
//! | --- | --- |
//! | `tls` | `rediss://` URLs, through rustls |
//! | `tls-no-provider` | the same, for a program that installs its own rustls crypto provider |
//! | `bincode` | the `Bincode` codec |
//! | `compression` | the `Compressed` codec |

#[cfg(feature = "__admin")]
#[doc(hidden)]
#[path = "admin/mod.rs"]
pub mod __admin;
mod backend;
mod bus;
mod codec;
mod config;
mod connection;
mod format;
mod store;
mod topology;
mod wire;

pub use cocache_api::{Codec, CodecExt};

#[cfg(feature = "bincode")]
pub use crate::codec::Bincode;
#[cfg(feature = "compression")]
pub use crate::codec::Compressed;
pub use crate::{
    backend::Redis,
    codec::{Json, RawBytes, Text, Unchecked},
    config::{Credentials, RedisConfig},
};
