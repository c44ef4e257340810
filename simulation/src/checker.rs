//! The promises, with their exceptions.
//!
//! Only an injected fault excuses an old value. What a cache says about itself can bind it to a
//! promise sooner, and can never release it from one.

use std::fmt;

use crate::{
    history::{Ending, History, Read, Write},
    linearizability::{Returned, missed_by},
    units::{InstanceId, Millis, Moment},
    world::{
        AFTERMATH, DEGRADED_TTL, FENCE_TTL, LONGEST_CHANGE, LONGEST_EVENT, LONGEST_FLIGHT,
        LONGEST_RENDER, SHORT_TTL,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    OwnWrites,
    NoStaleFill,
    BoundedStaleness,
    CrashSafeWrites,
    OneLoad,
    /// The journal's: each update counts once and in order, and a counter is exact.
    ExactlyOnce,
    /// An answer has every field as the source had it.
    WholeValues,
    /// A cache without a source keeps what was set, unless its server loses that.
    KeptSets,
    /// Of fresh reads and fenced writes.
    Linearizable,
    /// The audit's: writes that tell the cache are never reported.
    NoFalseAlarm,
    /// No read fails because of the cache, and every instance recovers.
    KeepsServing,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken by {}", self.promise, self.evidence)
    }
}

/// How often each promise was put to the test.
#[derive(Default)]
pub struct Tally(pub [u64; 10]);

impl Tally {
    pub fn add(&mut self, other: &Self) {
        for (total, more) in self.0.iter_mut().zip(other.0) {
            *total += more;
        }
    }

    fn require(
        &mut self,
        promise: Promise,
        holds: bool,
        evidence: &impl fmt::Debug,
    ) -> Result<(), Violation> {
        self.0[promise as usize] += 1;
        if holds { Ok(()) } else { Err(Violation { promise, evidence: format!("{evidence:#?}") }) }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [own, fills, bounded, crash, load, once, whole, kept, fresh, audited] = self.0;
        write!(
            f,
            "checks: own writes {own}, no stale fill {fills}, bounded staleness {bounded}, crash-safe writes {crash}, one load {load}, exactly once {once}, whole values {whole}, kept sets {kept}, linearizable {fresh}, no false alarm {audited}"
        )
    }
}

pub fn check(history: &History) -> Result<Tally, Violation> {
    if let Some(failure) = history.failures.first() {
        return Err(Violation { promise: Promise::KeepsServing, evidence: failure.clone() });
    }
    if let Some(alarm) = history.alarms.first() {
        return Err(Violation { promise: Promise::NoFalseAlarm, evidence: alarm.clone() });
    }
    let mut tally = Tally::default();
    tally.0[Promise::NoFalseAlarm as usize] = history.audited;
    let checked = crate::journal::check(&history.journal);
    tally.0[Promise::ExactlyOnce as usize] =
        checked.map_err(|evidence| Violation { promise: Promise::ExactlyOnce, evidence })?;
    for fill in &history.fills {
        tally.require(Promise::NoStaleFill, fill.loaded > fill.last_eviction, fill)?;
    }
    for stampede in &history.stampedes {
        if is_calm(history, stampede.began, stampede.ended) {
            tally.require(Promise::OneLoad, stampede.loads == 1, stampede)?;
        }
    }
    for read in &history.profiles {
        tally.require(Promise::WholeValues, read.got == read.source, read)?;
    }
    for look in &history.notes {
        if let Some(holds) = look.reads_own_write(history) {
            tally.require(Promise::OwnWrites, holds, look)?;
        }
        if let Some(holds) = look.finds_what_was_set(history) {
            tally.require(Promise::KeptSets, holds, look)?;
        }
    }
    check_fresh_reads(history, &mut tally)?;
    for write in &history.writes {
        check_write(history, write, &mut tally)?;
    }
    Ok(tally)
}

/// A write binds later reads from when it has returned. One that committed behind its fence also binds
/// them from when a fresh read has returned it, or a read of the source could have.
fn check_fresh_reads(history: &History, tally: &mut Tally) -> Result<(), Violation> {
    let mut returned = Vec::new();
    for write in &history.writes {
        let (key, Some((version, committed))) = (write.key, write.commit) else { continue };
        let is_fenced = protected(history, write, committed).is_some();
        if is_fenced || matches!(write.ending, Some((Ending::Applied, _))) {
            returned.extend(write.returned.map(|at| Returned { key, at, version }));
        }
        let at = Moment { millis: committed, step: u64::MAX };
        returned.extend(is_fenced.then_some(Returned { key, at, version }));
        let reads = history.fresh_reads.iter().filter(|read| is_fenced && !read.is_missing);
        returned.extend(
            reads.map(|it| it.returned).filter(|it| (it.key, it.version) == (key, version)),
        );
    }
    for read in &history.fresh_reads {
        let missed = missed_by(read, &returned);
        tally.require(Promise::Linearizable, missed.is_none(), &(read, missed))?;
    }
    Ok(())
}

fn is_calm(history: &History, began: Millis, ended: Millis) -> bool {
    history.trouble.iter().all(|(from, until)| *until < began || *from > ended)
}

/// No read that a promise covers may give a version from before this write.
fn check_write(history: &History, write: &Write, tally: &mut Tally) -> Result<(), Violation> {
    let Some((version, committed)) = write.commit else { return Ok(()) };
    let lag = history.replica_lag;
    // Where no event follows, a reader may still join a load that read the source earlier, and an
    // instance without the store may still hold that load's result.
    let settling = lag + LONGEST_FLIGHT + DEGRADED_TTL;
    let announced =
        announced(history, write, committed).map(|at| if lag == 0 { at } else { at + settling });
    let fenced = protected(history, write, committed);
    let relapses = relapses(history, write, committed, announced);
    // Such an entry would be left stale if the writer died now, which chance alone seldom arranges.
    if fenced.is_some_and(|asked| is_calm(history, asked, committed)) {
        tally.require(Promise::CrashSafeWrites, !write.exposed, write)?;
    }

    let is_excused = |read: &Read| history.overtaken_sets.contains(&(read.key, read.version));
    for read in history.reads.iter().filter(|read| read.key == write.key && !is_excused(read)) {
        let mut require = |promise| tally.require(promise, read.version >= version, &(write, read));
        let own =
            read.instance == write.instance && write.returned.is_some_and(|at| at < read.began);
        if own && lag == 0 {
            require(Promise::OwnWrites)?;
        }
        let has_relapsed = |&(at, repeated): &(Millis, Option<Millis>)| {
            read.ended >= at && repeated.is_none_or(|last| !has_heard(history, read, at, last))
        };
        if relapses.iter().any(has_relapsed) {
            continue;
        }
        // Where no event follows, a page's reader may likewise join a render that is under way.
        let render = if read.is_derived { LONGEST_RENDER } else { 0 };
        if fenced
            .is_some_and(|first| has_heard(history, read, first, committed + settling + render))
        {
            require(Promise::CrashSafeWrites)?;
        }
        let announced = announced.map(|at| if lag == 0 { at } else { at + render });
        if announced.is_some_and(|at| has_heard(history, read, committed, at)) {
            require(Promise::BoundedStaleness)?;
        }
    }
    Ok(())
}

/// For each failover that may have lost the write: when that was, and when the writer has to have
/// repeated it. That is never if it died first.
fn relapses(
    history: &History,
    write: &Write,
    committed: Millis,
    mut stored: Option<Millis>,
) -> Vec<(Millis, Option<Millis>)> {
    let began = write.fence.map_or(committed, |fence| fence.asked);
    let mut relapses = Vec::new();
    for failover in history.failovers.iter().filter(|failover| failover.at >= began) {
        if stored.is_none_or(|stored| stored >= failover.to) {
            // An instance that has nothing to ask learns of it with its next subscription.
            let gaps = history.deafness.iter().filter(|gap| gap.instance == write.instance);
            let gaps = gaps.filter(|gap| gap.began <= failover.at);
            let told = gaps.map(|gap| gap.ended).fold(failover.at, Millis::max);
            let repeated = caught_up(history, write.instance, told);
            stored = stored.zip(repeated).map(|(first, again)| first.max(again));
            relapses.push((failover.at, stored));
        }
    }
    relapses
}

/// When `instance` has had the time to deliver all that was `due`, unless it died before.
fn caught_up(history: &History, instance: InstanceId, due: Millis) -> Option<Millis> {
    let faults = history.impairments.iter().filter(|fault| fault.instance == instance);
    let done = faults.fold(due + AFTERMATH, |done, fault| {
        if fault.began <= done { done.max(fault.ended + AFTERMATH) } else { done }
    });
    let has_died = history.crashes.iter().any(|(dead, at)| *dead == instance && *at <= done);
    (!has_died).then_some(done)
}

/// When the write's last eviction is known to have been stored and published. That is never if its
/// instance died with it still queued or still to come.
fn announced(history: &History, write: &Write, committed: Millis) -> Option<Millis> {
    let ((ending, ended), lag) = (write.ending?, history.replica_lag);
    let due = match ending {
        Ending::Applied if lag == 0 => return Some(ended),
        Ending::Queued if lag == 0 => ended,
        // A page may be made from a load that read the source just before, and then be in flight.
        Ending::Untold => return Some(committed + 2 * LONGEST_FLIGHT + SHORT_TTL),
        Ending::UnknownFate => {
            // An old value outlives a commit by as long as that was late, or by the life of a fence.
            let (visible, life) = (committed + lag, FENCE_TTL + lag);
            let late = visible.saturating_sub(ended);
            let evicted = if late < life { ended + life } else { visible + late };
            // The timer makes one change at a time, so it may be busy with an earlier one.
            evicted + 2 * LONGEST_CHANGE
        }
        _ if lag == 0 => ended + LONGEST_CHANGE,
        _ => ended + lag + 3 * LONGEST_CHANGE,
    };
    caught_up(history, write.instance, due)
}

/// When the fence was asked for, if the commit has to have landed behind it.
fn protected(history: &History, write: &Write, committed: Millis) -> Option<Millis> {
    let fence = write.fence?;
    let is_excused = history.impairments.iter().any(|fault| {
        fault.instance == write.instance
            && fault.began <= fence.passed
            && fault.ended + AFTERMATH >= fence.asked
    });
    let lost =
        |(key, at): &(_, Millis)| *key == write.key && (fence.asked..=committed).contains(at);
    let stood = committed < fence.asked + FENCE_TTL && !history.losses.iter().any(lost);
    (stood && (fence.claimed || !is_excused)).then_some(fence.asked)
}

/// Whether the reader had to know of an event that was sent between `first` and `last`.
fn has_heard(history: &History, read: &Read, first: Millis, last: Millis) -> bool {
    let arrival = last + LONGEST_EVENT;
    let gaps = history
        .deafness
        .iter()
        .filter(|gap| gap.instance == read.instance && gap.began <= arrival && gap.ended >= first);
    let deadline = gaps
        .map(|gap| gap.noticed.max(last + DEGRADED_TTL).min(gap.ended))
        .fold(arrival, Millis::max);
    read.began.millis > deadline
}
