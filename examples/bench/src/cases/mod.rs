//! What is measured.

mod audit;
mod compression;
mod correctness;
mod derived;
mod follow;
mod fresh;
mod growth;
mod journal;
mod local;
mod outage;
mod overload;
mod service;
mod shared;
mod source_outage;
mod tags;
mod writes;

use anyhow::Result;
use clap::ValueEnum;

pub use self::growth::Row as GrowthRow;
use crate::{report::Report, timing::Bench};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Case {
    LocalHit,
    LocalHitString,
    LocalHitMacro,
    LocalHitThreads,
    LocalHitEvictions,
    SharedHit,
    #[value(name = "shared_hit_64")]
    SharedHit64,
    #[value(name = "batch_100")]
    Batch100,
    ColdMiss,
    Evict,
    FencedWrite,
    Propagation,
    RoundTrips,
    Growth,
    Fleet,
    Correctness,
    Outage,
    Overload,
    OverloadShapes,
    Service,
    Compression,
    Tags,
    SourceOutage,
    Follow,
    Journal,
    Audit,
    Fresh,
    Derived,
}

/// Cases that are compared with each other take turns in one group.
pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    local::hits(bench, report).await?;
    shared::hits(bench, report).await?;
    writes::changes(bench, report).await?;
    for case in &bench.cases {
        match case {
            Case::ColdMiss => shared::cold_misses(bench, report).await?,
            Case::Propagation => writes::propagation(bench, report).await?,
            Case::RoundTrips => writes::round_trips(bench, report).await?,
            Case::Growth => growth::by_entries(report)?,
            Case::Fleet => growth::by_instances(report)?,
            Case::Correctness => Box::pin(correctness::run(report)).await?,
            Case::Outage => outage::run(report).await?,
            Case::Overload => overload::rates(report)?,
            Case::OverloadShapes => overload::shapes(report).await?,
            Case::Service => service::run(report)?,
            Case::Compression => compression::run(bench, report)?,
            Case::Tags => Box::pin(tags::run(bench, report)).await?,
            Case::SourceOutage => Box::pin(source_outage::run(bench, report)).await?,
            Case::Follow => Box::pin(follow::run(bench, report)).await?,
            Case::Journal => Box::pin(journal::run(bench, report)).await?,
            Case::Audit => Box::pin(audit::run(bench, report)).await?,
            Case::Fresh => Box::pin(fresh::run(bench, report)).await?,
            Case::Derived => Box::pin(derived::run(bench, report)).await?,
            _ => {}
        }
    }
    Ok(())
}
