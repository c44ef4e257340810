//! Runs a fleet of real caches on virtual time, under random faults, and holds what happened
//! against the five promises. A seed always gives the same run.

mod attempt;
mod checker;
mod client;
mod history;
mod journal;
mod link;
mod local;
mod rule;
mod run;
mod server;
mod world;

use std::{
    num::NonZero,
    ops::Range,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use clap::Parser;
use parking_lot::Mutex;

use crate::{
    checker::{Tally, Violation},
    rule::Rule,
};

/// Runs a fleet of caches on virtual time under random faults, and checks the five promises.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Takes a rule out of the backend, to see the checker find the bug
    #[arg(long)]
    without: Option<Rule>,
}

fn main() -> ExitCode {
    let Args { seeds, first, without } = Args::parse();
    match search(first..first.saturating_add(seeds), without) {
        Ok(tally) => {
            println!("{seeds} seeds, no violation\n{tally}");
            ExitCode::SUCCESS
        }
        Err((seed, violation)) => {
            eprintln!("seed {seed}: {violation}\nrun it again with --first {seed} --seeds 1");
            ExitCode::FAILURE
        }
    }
}

/// Runs the seeds on all cores, up to the first that breaks a promise.
fn search(seeds: Range<u64>, without: Option<Rule>) -> Result<Tally, (u64, Violation)> {
    let (next, outcome) = (AtomicU64::new(seeds.start), Mutex::new(Ok(Tally::default())));
    let work = || {
        let unclaimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in unclaimed.take_while(|seed| *seed < seeds.end && outcome.lock().is_ok()) {
            let checked = checker::check(&run::run(seed, without));
            match (&mut *outcome.lock(), checked) {
                (Ok(total), Ok(tally)) => total.add(&tally),
                (Err(_), Ok(_)) => {}
                (Err((earlier, _)), Err(_)) if *earlier < seed => {}
                (outcome, Err(violation)) => *outcome = Err((seed, violation)),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    outcome.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_hundred_seeds_keep_every_promise() {
        let tally =
            search(0..300, None).unwrap_or_else(|(seed, broken)| panic!("seed {seed}: {broken}"));
        assert!(tally.0.iter().all(|checks| *checks > 300), "too little was checked:\n{tally}");
    }

    #[test]
    fn a_seed_always_gives_the_same_history() {
        for seed in 0..5 {
            assert_eq!(run::run(seed, None), run::run(seed, None));
        }
    }

    #[test]
    fn the_bug_is_found_when_a_rule_is_taken_out() {
        for &rule in <Rule as clap::ValueEnum>::value_variants() {
            let (seed, _) = search(0..3000, Some(rule))
                .err()
                .unwrap_or_else(|| panic!("no seed fails without {rule:?}"));
            assert!(search(seed..seed + 1, None).is_ok(), "seed {seed} fails with {rule:?} too");
        }
    }
}
