//! `cocache follow`.

mod caches;
mod rules;

use std::{net::SocketAddr, path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result};
use cocache_core::Tags;
use cocache_postgres::{Follower, FollowerBuilder};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;

use self::{
    caches::Prefixes,
    rules::{KeyRule, Rules, TagRule},
};
use crate::{deployment::Deployment, output::Output, signals};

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
    /// The database, as for psql: a URL or `host=... dbname=...`, with the PG* variables and ~/.pgpass
    #[arg(long, value_name = "ADDRESS", env = "COCACHE_POSTGRES", hide_env_values = true)]
    postgres: Option<String>,
    /// Each row of TABLE is cached in CACHE under this key. It may repeat
    #[arg(long, value_name = "TABLE=CACHE:TEMPLATE")]
    key: Vec<KeyRule>,
    /// Each row of TABLE stands for this tag. It may repeat
    #[arg(long, value_name = "TABLE=KIND:TEMPLATE")]
    tag: Vec<TagRule>,
    /// A change in TABLE clears the entries of this tenant in CACHE. It may repeat
    #[arg(long, value_name = "TABLE=CACHE:TEMPLATE")]
    tenant: Vec<KeyRule>,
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
    /// Keeps a commit in the slot this long after its evictions, in case Redis loses them [default: 35s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    confirm_delay: Option<Duration>,
    /// Keeps the slot between followers though `max_slot_wal_keep_size` is not set, which can fill the disk
    #[arg(long)]
    accept_unbounded_wal: bool,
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
        let mut builder = Follower::builder(self.postgres.unwrap_or_default())
            .slot(&slot)
            .publication(&publication);
        if self.accept_unbounded_wal {
            builder = builder.accept_unbounded_wal();
        }
        if self.remove {
            let removed = builder.remove().await?;
            anyhow::ensure!(
                removed.slot || removed.publication,
                "this server has no slot {slot}, so nothing was dropped"
            );
            let fate = if removed.publication {
                "was dropped"
            } else {
                "is not there, or is left for another slot"
            };
            let mut lines = vec![format!("the publication {publication} {fate}")];
            lines.extend(removed.slot.then(|| format!("the slot {slot} was dropped")));
            let json = json!({ "slot": removed.slot.then_some(slot), "publication": removed.publication.then_some(publication) });
            return Ok(output.print(&json, lines)?);
        }
        let mut rules = self.rules.as_deref().map(Rules::read).transpose()?.unwrap_or_default();
        rules.key.extend(self.key);
        rules.tag.extend(self.tag);
        rules.tenant.extend(self.tenant);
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
        let builder = self.confirm_delay.into_iter().fold(builder, FollowerBuilder::confirm_delay);
        follow(builder.replica_lag(self.replica_lag), &rules, deployment).await
    }
}

async fn follow(
    mut builder: FollowerBuilder,
    rules: &Rules,
    deployment: &Deployment,
) -> Result<()> {
    let (mut stop, redis) = (pin!(signals::stop()?), deployment.connect_lazy()?);
    let mut prefixes = Some(Prefixes::find(&redis, deployment, rules).await?);
    if !rules.tag.is_empty() {
        builder = builder.tags(&Tags::new(&redis).await?);
    }
    // There is no need to close the caches: what is not applied is not noted, and comes again.
    while let Some(known) = prefixes.take() {
        let (registries, _open) = known.open(&redis).await?;
        let builder = registries[1..].iter().fold(builder.clone(), FollowerBuilder::also_in);
        let stop_or_change = async {
            tokio::select! {
                () = &mut stop => {}
                grown = known.grown(&redis, deployment) => prefixes = Some(grown),
            }
        };
        builder.build(&redis, &registries[0])?.run(stop_or_change).await?;
    }
    tracing::info!("stopped");
    Ok(())
}
