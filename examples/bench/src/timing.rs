//! Times contenders in turns, so that a slow moment of the machine falls on all of them.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, try_join_all},
};
use testbed::RedisServer;
use tokio::runtime::Runtime;

use crate::{cases::Case, report::Report};

pub struct Bench {
    pub redis: RedisServer,
    pub cases: Vec<Case>,
    pub rounds: usize,
    pub only: Option<String>,
}

/// One contender in one case.
pub struct Series<'a> {
    label: &'static str,
    contender: &'static str,
    /// Gives nanoseconds per operation.
    round: Box<dyn Fn() -> LocalBoxFuture<'a, Result<f64>> + 'a>,
}

impl<'a> Series<'a> {
    pub fn new<F: Future<Output = Result<f64>> + 'a>(
        label: &'static str,
        contender: &'static str,
        round: impl Fn() -> F + 'a,
    ) -> Self {
        Self { label, contender, round: Box::new(move || round().boxed_local()) }
    }
}

impl Bench {
    pub fn wants(&self, case: Case) -> bool {
        self.cases.contains(&case)
    }

    /// The first round only warms up.
    pub async fn interleave(&self, mut series: Vec<Series<'_>>, report: &mut Report) -> Result<()> {
        series.retain(|series| self.only.as_ref().is_none_or(|only| only == series.contender));
        let mut samples = vec![Vec::new(); series.len()];
        for round in 0..=self.rounds {
            for turn in (0..series.len()).map(|turn| (turn + round) % series.len()) {
                let nanos = (series[turn].round)().await?;
                samples[turn].extend((round > 0).then_some(nanos));
            }
        }
        for (series, samples) in series.iter().zip(samples) {
            report.time(series.label, series.contender, samples);
        }
        Ok(())
    }
}

/// Runs each piece of work as a task, as a server would, and spreads the time over `operations`.
pub async fn time_tasks<F>(operations: usize, work: impl IntoIterator<Item = F>) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let began = Instant::now();
    let outcomes = try_join_all(work.into_iter().map(tokio::spawn)).await?;
    let took = began.elapsed();
    outcomes.into_iter().collect::<Result<()>>()?;
    Ok(nanos_each(took, operations))
}

/// Runs `work` on a new runtime, whose end also ends whatever the work has left running.
pub fn on_own_runtime<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::task::block_in_place(|| {
        let runtime = Runtime::new()?;
        let result = runtime.block_on(work);
        runtime.shutdown_timeout(Duration::from_secs(10));
        result
    })
}

pub fn percent(part: u64, whole: u64) -> f64 {
    let [part, whole] = [part, whole.max(1)].map(|count| float(count.try_into().unwrap_or(0)));
    100.0 * part / whole
}

pub fn nanos_each(took: Duration, operations: usize) -> f64 {
    took.as_secs_f64() * 1e9 / float(operations)
}

#[expect(clippy::cast_precision_loss, reason = "counts here are far below 2^53")]
pub fn float(count: usize) -> f64 {
    count as f64
}
