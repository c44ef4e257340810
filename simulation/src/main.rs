//! Runs a fleet of real caches on virtual time, under random faults, and holds what happened
//! against the promises. A seed always gives the same run.

mod attempt;
mod audit;
mod checker;
mod client;
mod derived;
mod failover;
mod history;
mod journal;
mod linearizability;
mod link;
mod local;
mod notes;
mod pages;
mod releases;
mod rule;
mod run;
mod server;
mod setup;
mod units;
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
    world::{Plan, World},
};

/// Runs a fleet of caches on virtual time under random faults, and checks the promises.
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
    /// Injects no faults, audits every hit, and checks that only a forgotten eviction is reported
    #[arg(long)]
    audit: bool,
}

fn main() -> ExitCode {
    let Args { seeds, first, without, audit } = Args::parse();
    let plan = Plan { without, audit: audit || without.is_some_and(Rule::needs_calm) };
    match search(first..first.saturating_add(seeds), plan) {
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
fn search(seeds: Range<u64>, plan: Plan) -> Result<Tally, (u64, Violation)> {
    let (next, outcome) = (AtomicU64::new(seeds.start), Mutex::new(Ok(Tally::default())));
    let work = || {
        let unclaimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in unclaimed.take_while(|seed| *seed < seeds.end && outcome.lock().is_ok()) {
            if plan.without.is_some_and(|rule| !rule.matters_in(&World::new(seed, plan).setup)) {
                continue;
            }
            let checked = checker::check(&run::run(seed, plan));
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

    fn checks(seeds: u64, plan: Plan) -> [u64; 10] {
        search(0..seeds, plan).unwrap_or_else(|(seed, broken)| panic!("seed {seed}: {broken}")).0
    }

    #[test]
    fn three_hundred_seeds_keep_every_promise() {
        let [promises @ .., _] = checks(300, Plan::default());
        assert!(
            promises.iter().all(|checks| *checks > 300),
            "too little was checked: {promises:?}"
        );
    }

    #[test]
    fn the_audit_reports_a_forgotten_eviction_and_no_racing_write() {
        let [.., audited] = checks(100, Plan { without: None, audit: true });
        assert!(audited > 1000, "only {audited} hits were audited");
    }

    #[test]
    fn a_seed_always_gives_the_same_history() {
        for seed in 0..40 {
            let plan = Plan { without: None, audit: seed % 5 == 4 };
            let is_same = run::run(seed, plan) == run::run(seed, plan);
            assert!(is_same, "seed {seed} gave two histories");
        }
    }

    /// Where `--without` has found the rarer bugs. If a change moves one, the search only takes longer.
    fn likely_seed(rule: Rule) -> u64 {
        match rule {
            Rule::Resend => 226,
            Rule::GraceChecksTags => 82,
            Rule::InputLimits => 140,
            Rule::FlagOutlivesCopy => 58,
            Rule::FlagBeforeCheck => 103,
            Rule::InheritFlags => 238,
            Rule::EveryFlag => 213,
            Rule::AgreedSkips => 146,
            Rule::Settling => 66,
            _ => 0,
        }
    }

    #[test]
    fn the_bug_is_found_when_a_rule_is_taken_out() {
        for &rule in <Rule as clap::ValueEnum>::value_variants() {
            let whole = Plan { without: None, audit: rule.needs_calm() };
            let (broken, likely) = (Plan { without: Some(rule), ..whole }, likely_seed(rule));
            let (seed, _) = search(likely..3000, broken)
                .and_then(|_| search(0..likely, broken))
                .err()
                .unwrap_or_else(|| panic!("no seed fails without {rule:?}"));
            assert!(search(seed..seed + 1, whole).is_ok(), "seed {seed} fails with {rule:?} too");
        }
    }
}
