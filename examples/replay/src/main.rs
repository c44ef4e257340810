//! Replays an access log through a fleet of caches, to size them and to see that none goes stale.

mod args;
mod fleet;
mod report;
mod source;
mod trace;

use std::{process::ExitCode, sync::Arc, thread};

use anyhow::{Context, Result};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::{JoinSet, coop::consume_budget};

use crate::{args::Args, fleet::Fleet, report::Report};

/// How far the reading of the trace may run ahead.
const BACKLOG: usize = 4096;

struct Request {
    instance: usize,
    key: String,
    is_write: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    match replay(&args).await {
        Ok(report) => {
            println!("{}", if args.json { report.json() } else { report.table() });
            if report.is_coherent() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

async fn replay(args: &Args) -> Result<Report> {
    let keys = trace::open(args.trace.as_deref())?;
    let fleet = Arc::new(Fleet::start(args).await?);
    let report = match serve(args, keys, &fleet).await {
        Ok(()) => fleet.report().await,
        Err(error) => Err(error),
    };
    let removed = fleet.remove().await.context("cannot remove this run's keys");
    report.and_then(|report| removed.map(|()| report))
}

/// Spreads the requests over the instances, and returns when all have been answered.
async fn serve(args: &Args, keys: trace::Keys, fleet: &Arc<Fleet>) -> Result<()> {
    let (requests, queue) = async_channel::bounded::<Request>(BACKLOG);
    let (instances, write_share) = (args.instances.into(), args.write_percent / 100.0);
    let style = ProgressStyle::with_template("{spinner} {human_pos} requests, {per_sec}")?;
    let reader = thread::spawn(move || {
        let (progress, mut dice) =
            (ProgressBar::no_length().with_style(style), fastrand::Rng::with_seed(1));
        for (instance, key) in (0..instances).cycle().zip(progress.wrap_iter(keys)) {
            requests.send_blocking(Request {
                instance,
                key: key?,
                is_write: dice.f64() < write_share,
            })?;
        }
        anyhow::Ok(())
    });

    let mut tasks = JoinSet::new();
    for _ in 0..args.tasks {
        let (queue, fleet) = (queue.clone(), Arc::clone(fleet));
        tasks.spawn(async move {
            while let Ok(Request { instance, key, is_write }) = queue.recv().await {
                if is_write {
                    fleet.write(instance, &key).await?;
                } else {
                    fleet.read(instance, &key).await?;
                }
                // A run of local hits never waits, and would keep the connections from their turn.
                consume_budget().await;
            }
            anyhow::Ok(())
        });
    }
    while let Some(served) = tasks.join_next().await {
        served??;
    }
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
