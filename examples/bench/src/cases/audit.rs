//! What the audit adds to a local hit.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::local::on_threads;
use crate::{
    contenders::{CoCache, warm_beside_plain},
    report::Report,
    source::{Source, all_keys},
    timing::Bench,
};

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (url, source) = (bench.redis.url(), Source::default());
    let audited = CoCache::with_audit(&url, &source).await?;
    let (audited, plain) = warm_beside_plain(audited, &url, &source).await?;
    let series = vec![
        on_threads("local_hit_no_audit", plain, 1, all_keys()),
        on_threads("local_hit_audit", Arc::clone(&audited), 1, all_keys()),
    ];
    bench.interleave(series, report).await?;
    let stats = audited.0.stats();
    ensure!(stats.audited > 0, "the audit has not run");
    report.figure(
        "local_hit_audit",
        "audited",
        format_args!("{:>10} of {} hits", stats.audited, stats.local_hits),
    );
    Ok(())
}
