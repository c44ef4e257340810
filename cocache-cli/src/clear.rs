//! `cocache clear`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cocache_core::{Backend, CacheKey, ClientId, Error, ErrorKind};
use cocache_redis::__admin::{Admin, TIMEOUT};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    catalog::Catalog,
    deployment::Deployment,
    output::{Answer, Output, confirm, counted, printable},
};

/// A failover takes less than this.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Every read then goes to the source until the cache has filled again. On a terminal it asks first.

Examples:
  cocache clear product
  cocache clear product --yes
  cocache clear ticket --under acme";

/// Removes all of a cache's entries from Redis and from every instance
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Clear {
    /// The cache's name
    cache: String,
    /// Only the keys whose first part is exactly this text, such as one tenant's
    #[arg(long, value_name = "PART", allow_hyphen_values = true)]
    under: Option<String>,
    /// Does not ask
    #[arg(long, short)]
    yes: bool,
}

impl Clear {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let redis = deployment.connect().await?;
        let (admin, catalog) = (Admin::new(&redis), Catalog::read(&redis, deployment).await?);
        // The part with its escapes, and the `:` after it.
        let mut under = String::new();
        self.under.iter().for_each(|part| (part, ()).write_key(&mut under));
        let mut layouts = catalog.caches().iter().filter(|cache| cache.name == self.cache);
        ensure!(
            !under.contains('\\') || !layouts.any(|cache| cache.keys.parts.is_empty()),
            "the keys of this cache are plain text, where a part cannot hold a `:` or a `\\`"
        );
        let prefixes = catalog.prefixes(&self.cache)?;
        let prefixes: Vec<_> = prefixes.into_iter().map(|prefix| prefix + &under).collect();
        let starts: Vec<_> = prefixes.iter().map(|prefix| admin.full_key(prefix)).collect();
        let question =
            format!("Remove every key that starts with {}?", printable(&starts.join(" or ")));
        if !self.yes && !confirm(&question)? {
            eprintln!("nothing was cleared");
            return Ok(Answer::No);
        }

        // It is drawn on standard error, if that is a terminal.
        let bar = ProgressBar::new(100)
            .with_style(ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}")?);
        let mut removed = 0;
        let remove_all = async {
            for prefix in &prefixes {
                remove(&admin, prefix, &bar, &mut removed).await?;
                // A key may have no other part.
                if let Some(key) = prefix.strip_suffix(':').filter(|_| self.under.is_some()) {
                    let store = Backend::<String>::store(&redis);
                    removed += u64::from(admin.entry(key).await?.is_some());
                    timeout(TIMEOUT, store.evict(key)).await??;
                }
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
        if removed == 0 {
            catalog.check_cache(&self.cache)?;
        }
        output.print(&json!({ "keys": removed }), [format!("cleared {removed_keys}")])?;
        Ok(Answer::Yes)
    }
}

/// Begins again after an outage, since another server may have taken over.
async fn remove(
    admin: &Admin,
    prefix: &str,
    bar: &ProgressBar,
    removed: &mut u64,
) -> Result<(), Error> {
    let mut answered = Instant::now();
    loop {
        let attempt = async {
            let mut clear = admin.clear(prefix).await?;
            while let Some(count) = clear.next_page().await? {
                *removed += count as u64;
                answered = if count > 0 { Instant::now() } else { answered };
                bar.set_message(counted(*removed, "key"));
                bar.set_position(clear.percent_done());
            }
            Ok::<(), Error>(())
        };
        match attempt.await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout)
                    && answered.elapsed() < LONGEST_OUTAGE =>
            {
                sleep(Duration::from_millis(250)).await;
            }
            outcome => return outcome,
        }
    }
}
