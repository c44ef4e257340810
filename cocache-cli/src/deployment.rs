//! The options that say where the caches are. Every command takes them, anywhere on the line.

use anyhow::{Context, Result, bail};
use cocache_core::{CacheBuilder, CoherentCache};
use cocache_redis::{Redis, RedisConfig};

#[derive(clap::Args)]
#[command(next_help_heading = "Where the caches are")]
pub struct Deployment {
    /// Redis, as `redis://[[user]:password@]host[:port][/database]` or `rediss://...`
    #[arg(long, global = true, value_name = "URL", env = "COCACHE_REDIS", hide_env_values = true)]
    redis: Option<String>,
    /// A sentinel, which may repeat. The host of `--redis` is then the master's name
    #[arg(long, global = true, value_name = "URL", conflicts_with = "cluster")]
    sentinel: Vec<String>,
    /// `--redis` is a node of a Redis Cluster
    #[arg(long, global = true)]
    cluster: bool,
    /// The namespace that the service gives its `Redis`
    #[arg(long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// The `key_prefix` of a cache that has its own, which may repeat
    #[arg(long, global = true, value_name = "CACHE=PREFIX", value_parser = pair)]
    prefix: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String)> {
    let (cache, prefix) =
        text.split_once('=').context("write the cache's name, `=` and its prefix")?;
    Ok((cache.to_owned(), prefix.to_owned()))
}

impl Deployment {
    fn config(&self) -> Result<RedisConfig> {
        let Some(url) = &self.redis else { bail!("give `--redis URL`, or set COCACHE_REDIS") };
        Ok(match (self.cluster, &self.sentinel[..]) {
            (true, _) => RedisConfig::cluster([url]),
            (false, []) => RedisConfig::new(url),
            (false, sentinels) => RedisConfig::sentinel(sentinels, url),
        })
    }

    /// Connects in the background, and keeps trying.
    pub fn connect_lazy(&self) -> Result<Redis> {
        let redis = Redis::connect_lazy(self.config()?)?;
        Ok(self
            .namespace
            .as_ref()
            .map_or_else(|| Ok(redis.clone()), |name| redis.with_namespace(name))?)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.prefix.iter().map(|(cache, prefix)| (cache, prefix))
    }
}

/// An instance that only ever evicts, and so needs to know neither the keys' type nor the values'.
pub fn evicting_cache(
    redis: &Redis,
    name: &str,
    prefix: Option<&String>,
) -> CacheBuilder<String, String> {
    let builder = CoherentCache::builder(name).backend(redis);
    prefix.into_iter().fold(builder, CacheBuilder::key_prefix)
}
