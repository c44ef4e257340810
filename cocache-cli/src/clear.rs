//! `cocache clear`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use cocache_core::{Backend, ClientId};
use cocache_redis::__admin::{Admin, TIMEOUT};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    deployment::Deployment,
    output::{Answer, Output, counted, printable},
};

const EXAMPLES: &str = "\
Every read then goes to the source until the cache has filled again. On a terminal it asks first.

Examples:
  cocache clear product
  cocache clear product --yes";

/// Removes all of a cache's entries from Redis and from every instance
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Clear {
    /// The cache's name
    cache: String,
    /// Does not ask
    #[arg(long, short)]
    yes: bool,
}

impl Clear {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let prefix = deployment.prefix_of(&self.cache)?;
        let redis = deployment.connect().await?;
        let admin = Admin::new(&redis);
        if !self.yes && io::stdin().is_terminal() && !confirm(&admin.full_key(&prefix))? {
            eprintln!("nothing was cleared");
            return Ok(Answer::No);
        }

        // It is drawn on standard error, if that is a terminal.
        let bar = ProgressBar::new(100)
            .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}")?);
        let (mut scan, mut removed) = (admin.scan(&prefix).await?, 0);
        let remove_all = async {
            while let Some(keys) = scan.next_page().await? {
                admin.evict(&keys).await?;
                removed += keys.len() as u64;
                bar.set_message(counted(removed, "key"));
                bar.set_position(scan.percent_done());
            }
            // Last, or an instance could copy an entry that the scan has yet to reach.
            let (bus, publisher) = (Backend::<String>::bus(&redis), ClientId::new("cocache-cli")?);
            anyhow::Ok(timeout(TIMEOUT, bus.publish_clear(&self.cache, &publisher)).await??)
        };
        let outcome = remove_all.await;
        bar.finish_and_clear();
        let removed_keys = counted(removed, "key");
        outcome.with_context(|| {
            format!("stopped after {removed_keys}, and the instances still have their copies")
        })?;
        output.print(&json!({ "keys": removed }), [format!("cleared {removed_keys}")])?;
        Ok(Answer::Yes)
    }
}

fn confirm(prefix: &str) -> io::Result<bool> {
    eprint!("Remove every key that starts with {}? [y/N] ", printable(prefix));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply)?;
    Ok(matches!(&*reply.trim().to_lowercase(), "y" | "yes"))
}
