//! Measures CoCache beside its peers, in one run and on one Redis that it starts itself.

mod cases;
mod chart;
mod contenders;
mod delay_line;
mod evictor;
mod repeat;
mod report;
mod source;
mod timing;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use testbed::RedisServer;

use crate::{
    cases::{Case, GrowthRow},
    report::Report,
    timing::Bench,
};

/// Measures CoCache beside its peers. It needs `redis-server` on the PATH.
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    cases: Vec<Case>,
    /// Prints `{case: {contender: nanoseconds per operation}}`, and the tables on standard error
    #[arg(long)]
    json: bool,
    /// How often each contender is timed
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many keys the reads go through. Fewer give a quick and rough look
    #[arg(long, value_name = "N", default_value_t = source::USUAL_KEYS, value_parser = clap::value_parser!(u16).range(500..=10_000))]
    keys: u16,
    /// Times only this contender, for a profile
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Draws the read cases as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Only makes this read, for scripts/count-instructions
    #[arg(long, value_name = "READ")]
    repeat: Option<repeat::Read>,
    /// How often `--repeat` makes it
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "repeat")]
    times: usize,
    /// Over how many tasks `--repeat` spreads reads that go to Redis
    #[arg(long, value_name = "N", default_value_t = 1, requires = "repeat")]
    tasks: usize,
    #[command(flatten)]
    row: GrowthRow,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    source::KEYS.get_or_init(|| args.keys.into());
    if let Some(figures) = args.row.measure().await {
        println!("{}", figures?);
        return Ok(());
    }
    if let Some(read) = args.repeat {
        let redis = RedisServer::start();
        return Box::pin(repeat::run(&redis.url(), read, args.times, args.tasks.max(1))).await;
    }
    let cases = if args.cases.is_empty() { Case::value_variants().to_vec() } else { args.cases };
    let bench =
        Bench { redis: RedisServer::start(), cases, rounds: args.rounds.into(), only: args.only };
    let mut report = Report::new(args.json);
    Box::pin(cases::run(&bench, &mut report)).await?;

    if args.json {
        println!("{}", report.json());
    }
    if let Some(path) = args.chart {
        std::fs::write(&path, chart::draw(&report))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
