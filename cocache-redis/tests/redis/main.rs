//! What the TCK cannot know about Redis: its bytes, its errors, its costs and its limits.

mod batches;
mod codecs;
mod collisions;
#[cfg(feature = "compression")]
mod compression;
mod connecting;
mod costs;
mod crash;
mod deploys;
mod derived;
mod format;
mod key_order;
mod memory;
mod namespaces;
mod odd_servers;
mod overload;
mod reading_back;
mod records;
mod refusals;
mod released;
mod runtimes;
mod shared_clears;
#[cfg(feature = "tls")]
mod tls;
mod tokens;

use std::{io, time::Duration};

use cocache_core::{Backend, CacheBuilder, CoherentCache, Error, ErrorKind};
use cocache_redis::{Redis, RedisConfig};
use testbed::{RedisServer, eventually};

/// A server, and a connection to it.
async fn start() -> (RedisServer, Redis) {
    let server = RedisServer::start();
    let redis = connect(server.url()).await;
    (server, redis)
}

/// With a heartbeat that a busy machine cannot miss. A new subscription would empty the local tier.
async fn connect(url: String) -> Redis {
    let config = RedisConfig::new(url).heartbeat(Duration::from_secs(1), Duration::from_secs(60));
    Redis::connect(config).await.unwrap()
}

/// An instance of the cache `user`, on which a busy machine is not mistaken for an outage.
fn cache<V: Send + Sync + 'static>(backend: &impl Backend<V>) -> CacheBuilder<u64, V> {
    let long = Duration::from_secs(60);
    CoherentCache::builder("user")
        .backend(backend)
        .another_instance()
        .store_timeout(long)
        .lease_wait(long)
}

/// Waits until the fills behind earlier reads have left `copies` in the local tier.
async fn until_copied<V: Send + Sync + 'static>(cache: &CoherentCache<u64, V>, copies: usize) {
    eventually("the reads are cached", async || cache.stats().local_size == copies).await;
}

#[track_caller]
fn assert_names(error: &Error, kind: ErrorKind, cause: &str) {
    let text = format!("{error} {error:?}");
    assert_eq!(error.kind(), kind, "{text}");
    assert!(text.contains(cause) && !text.contains("s3cret"), "{text}");
}

async fn refusal(config: impl Into<RedisConfig>) -> Error {
    Redis::connect(config).await.unwrap_err()
}

/// A source in which each id is its own name, and 0 is absent.
async fn named(id: u64) -> io::Result<Option<String>> {
    Ok((id != 0).then(|| id.to_string()))
}
