//! `cocache follow`.

mod rules;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use cocache_core::{CacheRegistry, Tags};
use cocache_postgres::{Follower, FollowerBuilder};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;

use self::rules::{KeyRule, Rules, TagRule};
use crate::{
    deployment::{Deployment, evicting_cache},
    output::Output,
    signals,
};

const EXAMPLES: &str = r#"A template is a key's text with columns in braces: `{id}`, `{tenant}:{id}`, `email:{"E-Mail"}`, or
`{parent_id?}` for an Option.

Examples:
  cocache follow --postgres URL --redis URL --key 'products=product:{id}' --tag 'products=seller:{seller_id}'
  cocache follow --postgres URL --rules rules.toml --print-sql
  cocache follow --postgres URL --remove"#;

/// Reads PostgreSQL's log, and evicts what any writer changes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Follow {
    /// The primary, as `postgres://user[:password]@host[:port]/database[?sslmode=verify-full]`
    #[arg(long, value_name = "URL", env = "COCACHE_POSTGRES", hide_env_values = true)]
    postgres: String,
    /// Each row of TABLE is cached in CACHE under this key. It may repeat
    #[arg(long, value_name = "TABLE=CACHE:TEMPLATE")]
    key: Vec<KeyRule>,
    /// Each row of TABLE stands for this tag. It may repeat
    #[arg(long, value_name = "TABLE=KIND:TEMPLATE")]
    tag: Vec<TagRule>,
    /// More rules, from a TOML file
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// The replication slot. Followers of one slot stand in for each other
    #[arg(long, value_name = "NAME", default_value = "cocache")]
    slot: String,
    /// The publication
    #[arg(long, value_name = "NAME", default_value = "cocache")]
    publication: String,
    /// Evicts again after this time, such as `500ms`, for caches that load from replicas
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    replica_lag: Duration,
    /// Serves Prometheus metrics there, such as `127.0.0.1:9187`. It asks for no login
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    /// Prints the SQL that prepares the database, for an administrator, and changes nothing
    #[arg(long)]
    print_sql: bool,
    /// Drops the slot and the publication. Run it when you stop following for good
    #[arg(long, conflicts_with = "print_sql")]
    remove: bool,
}

impl Follow {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<()> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        if output.json {
            log.json().init();
        } else {
            log.init();
        }
        let (slot, publication) = (self.slot, self.publication);
        let builder = Follower::builder(self.postgres).slot(&slot).publication(&publication);
        if self.remove {
            builder.remove().await?;
            let line = format!("the slot {slot} and the publication {publication} are gone");
            return Ok(output.print(&json!({ "slot": slot, "publication": publication }), [line])?);
        }
        let mut rules = self.rules.as_deref().map(Rules::read).transpose()?.unwrap_or_default();
        rules.key.extend(self.key);
        rules.tag.extend(self.tag);
        rules
            .prefix
            .extend(deployment.prefixes().map(|(cache, prefix)| (cache.clone(), prefix.clone())));
        let builder = rules.parse()?.into_iter().fold(builder, FollowerBuilder::rule);
        if self.print_sql {
            let sql = builder.setup_sql().await?;
            return Ok(output.print(&json!({ "sql": sql }), sql.lines().map(str::to_owned))?);
        }
        if let Some(address) = self.metrics {
            let exporter = PrometheusBuilder::new().with_http_listener(address);
            exporter.install().with_context(|| format!("cannot serve metrics on {address}"))?;
        }
        follow(builder.replica_lag(self.replica_lag), &rules, deployment).await
    }
}

async fn follow(
    mut builder: FollowerBuilder,
    rules: &Rules,
    deployment: &Deployment,
) -> Result<()> {
    let (stop, redis, registry) =
        (signals::stop()?, deployment.connect_lazy(false)?, CacheRegistry::new());
    let mut open = Vec::new();
    for name in rules.caches() {
        // What the rules name can be loaded from the database again.
        let cache = evicting_cache(&redis, name, rules.prefix.get(name)).clear_after_restore(true);
        open.push(cache.registry(&registry).build().await?);
    }
    if !rules.tag.is_empty() {
        builder = builder.tags(&Tags::new(&redis).await?);
    }
    // There is no need to close the caches: what is not applied is not confirmed, and comes again.
    builder.build(&redis, &registry)?.run(stop).await?;
    tracing::info!("stopped; until a follower runs again, PostgreSQL keeps its log for the slot");
    Ok(())
}
