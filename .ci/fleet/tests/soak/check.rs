//! Holds each call against the database's commits and the promises in docs/consistency.md.
//!
//! Only an injected fault excuses anything. What an instance says of its own health is never asked.

use std::{
    collections::HashMap,
    fmt::Write,
    ops::Range,
    time::{Duration, SystemTime},
};

use fleet::protocol::{Key, Reply, Request, Table, Version, View};

use crate::{
    clients::Call,
    database::{Commit, Commits},
    faults::{Fault, Injected, SOURCE_OUTAGE},
};

/// The heartbeat's deadline and `degraded_ttl` together.
pub const MAX_STALENESS: Duration = Duration::from_secs(4);
const RATE_TTL: Duration = Duration::from_secs(2);

/// A broken promise.
#[derive(Debug, PartialEq)]
pub enum Broken {
    /// A read gave what its row never held: another row's or tenant's value, or one that was rolled back.
    NeverCommitted,
    /// A read missed a write that had returned on its instance.
    OwnWrite,
    /// A read missed a commit that was older than [`MAX_STALENESS`].
    Staleness,
    /// A fresh read missed what a write or a fresh read had returned.
    Freshness,
    /// A request failed that no fault may make fail.
    Availability,
    /// A counter has lost an addition, or has counted one twice.
    Count,
}

#[derive(Debug)]
pub struct Breach<'a> {
    pub broken: Broken,
    call: &'a Call,
    /// The commit that the call has missed.
    missed: Option<Commit>,
}

/// What the clients have got done.
#[derive(Debug, Default)]
pub struct Tally {
    pub reads: usize,
    pub fresh_reads: usize,
    /// Rates that were read when none could have been loaded for their whole TTL.
    pub grace_answers: usize,
    pub counted: usize,
    pub failures: usize,
    pub failures_without_fault: usize,
}

pub struct History {
    calls: Vec<Call>,
    faults: Vec<Injected>,
    commits: Commits,
    totals: HashMap<i64, i64>,
    /// The process that wrote each version through a cache, and when that write returned.
    written: HashMap<Version, (u32, SystemTime)>,
    /// When a write or a fresh read first returned each version.
    returned: HashMap<Version, SystemTime>,
}

impl History {
    pub fn new(
        calls: Vec<Call>,
        faults: Vec<Injected>,
        commits: Commits,
        totals: HashMap<i64, i64>,
    ) -> Self {
        let (mut written, mut returned) = (HashMap::new(), HashMap::new());
        for call in &calls {
            let Reply::Versions(versions) = &call.reply else { continue };
            let is_write = !matches!(call.request, Request::Read { .. });
            for &version in versions.iter().filter(|_| is_write || is_fresh(call)) {
                let first = returned.entry(version).or_insert(call.ended);
                *first = call.ended.min(*first);
                written.extend(is_write.then_some((version, (call.process, call.ended))));
            }
        }
        Self { calls, faults, commits, totals, written, returned }
    }

    pub fn breaches(&self) -> Vec<Breach<'_>> {
        let mut breaches = self.check_counters();
        for call in &self.calls {
            let breach = |broken| Breach { broken, call, missed: None };
            match (call.request, &call.reply) {
                (Request::Read { view, key, .. }, Reply::Versions(versions)) => {
                    let mut rows = view.rows(key);
                    rows.retain(|row| self.commits.contains_key(row));
                    if rows.len() != versions.len() {
                        breaches.push(breach(Broken::NeverCommitted));
                    }
                    let read = rows.into_iter().zip(versions);
                    breaches.extend(
                        read.filter_map(|(row, version)| self.check_read(call, row, *version)),
                    );
                }
                (_, Reply::Refused(_) | Reply::InDoubt(_)) if !self.may_fail(call) => {
                    breaches.push(breach(Broken::Availability));
                }
                _ => {}
            }
        }
        breaches.sort_by_key(|breach| breach.call.began);
        breaches
    }

    fn check_read<'a>(
        &self,
        call: &'a Call,
        row @ (table, _): (Table, Key),
        version: Version,
    ) -> Option<Breach<'a>> {
        let commits = &self.commits[&row];
        let Some(index) =
            commits.iter().position(|it| it.version == version && it.at <= call.ended)
        else {
            return Some(Breach { broken: Broken::NeverCommitted, call, missed: None });
        };
        let mut missed = commits[index + 1..].iter().take_while(|commit| commit.at < call.began);
        missed.find_map(|commit| {
            let broken = self.judge_miss(call, table, commit)?;
            Some(Breach { broken, call, missed: Some(*commit) })
        })
    }

    /// The promise that a read breaks by missing `commit`, if any.
    fn judge_miss(&self, read: &Call, table: Table, commit: &Commit) -> Option<Broken> {
        let since = commit.at..read.began;
        let excused = self.overlap(&since, delays_evictions(table));
        if length(&since) - excused > MAX_STALENESS {
            return Some(Broken::Staleness);
        }
        // Prices change behind the caches' backs, so nothing more is promised of them.
        if table == Table::Price {
            return None;
        }
        let write = self.written.get(&commit.version);
        if write.is_some_and(|&(process, ended)| process == read.process && ended < read.began) {
            return Some(Broken::OwnWrite);
        }
        let was_returned = self.returned.get(&commit.version).is_some_and(|&at| at < read.began);
        (is_fresh(read) && was_returned && excused.is_zero()).then_some(Broken::Freshness)
    }

    fn may_fail(&self, call: &Call) -> bool {
        let during = |fault| !self.overlap(&(call.began..call.ended), &[fault]).is_zero();
        match call.request {
            _ if call.was_cut_off => during(Fault::KillInstance),
            // A rate that has been evicted has no entry to stand in.
            Request::Read { view: View::Row(Table::Rate) | View::Quote, .. } => {
                during(Fault::FailSource)
            }
            // These fail on purpose whenever Redis or a replica is slow. The tally shows how often that is.
            Request::Write { table: Table::Role, .. } | Request::Count(_) => true,
            _ => false,
        }
    }

    /// Each total has every addition that had succeeded by then, and none that was refused or had not
    /// begun. No two additions give the same total.
    fn check_counters(&self) -> Vec<Breach<'_>> {
        let mut counters = HashMap::<_, Vec<_>>::new();
        for call in &self.calls {
            if let Request::Count(id) = call.request {
                counters.entry(id).or_default().push(call);
            }
        }
        let mut wrong = Vec::new();
        for (id, additions) in &counters {
            let count = |filter: &dyn Fn(&Call) -> bool| {
                i64::try_from(additions.iter().filter(|call| filter(call)).count()).unwrap()
            };
            let succeeded = |call: &Call| matches!(call.reply, Reply::Total(_));
            let may_count = |call: &Call| !matches!(call.reply, Reply::Refused(_));
            for &call in additions {
                let Reply::Total(total) = call.reply else { continue };
                let least = count(&|other| succeeded(other) && other.ended < call.began) + 1;
                let most = count(&|other| may_count(other) && other.began < call.ended);
                if !(least..=most).contains(&total) || count(&|other| other.reply == call.reply) > 1
                {
                    wrong.push(call);
                }
            }
            if !(count(&succeeded)..=count(&may_count)).contains(self.totals.get(id).unwrap_or(&0))
            {
                wrong.extend(additions.iter().max_by_key(|call| call.began));
            }
        }
        wrong.into_iter().map(|call| Breach { broken: Broken::Count, call, missed: None }).collect()
    }

    /// For how much of `time` one of these faults lasted.
    fn overlap(&self, time: &Range<SystemTime>, faults: &[Fault]) -> Duration {
        let injected = self.faults.iter().filter(|injected| faults.contains(&injected.fault));
        injected
            .map(|it| length(&(it.during.start.max(time.start)..it.during.end.min(time.end))))
            .sum()
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for call in &self.calls {
            match (call.request, &call.reply) {
                (Request::Read { view, key, .. }, Reply::Versions(versions)) => {
                    tally.reads += 1;
                    tally.fresh_reads += usize::from(is_fresh(call));
                    if let (View::Row(Table::Rate), &[version]) = (view, &versions[..]) {
                        tally.grace_answers += usize::from(self.had_expired(call, key, version));
                    }
                }
                (_, Reply::Total(_)) => tally.counted += 1,
                (_, Reply::Refused(_) | Reply::InDoubt(_)) => {
                    let is_calm = self.overlap(&(call.began..call.ended), &Fault::ALL).is_zero();
                    tally.failures += 1;
                    tally.failures_without_fault += usize::from(is_calm);
                }
                _ => {}
            }
        }
        tally
    }

    /// Whether this version of a rate cannot have been loaded or written within its TTL before `read`.
    fn had_expired(&self, read: &Call, key: Key, version: Version) -> bool {
        let commits = &self.commits[&(Table::Rate, key)];
        let outages = self.faults.iter().filter(|injected| injected.fault == Fault::FailSource);
        outages.map(|outage| outage.during.start).any(|start| {
            let is_older = commits.iter().any(|it| it.version == version && it.at < start);
            // A second after the TTL leaves time for the outage to begin, and for the TTL's jitter.
            let late = start + RATE_TTL + Duration::from_secs(1)..start + SOURCE_OUTAGE;
            is_older && late.contains(&read.ended)
        })
    }

    /// The faults and the first breaches, with times in seconds since the epoch.
    pub fn describe(&self, breaches: &[Breach<'_>]) -> String {
        let seconds = |at: SystemTime| length(&(SystemTime::UNIX_EPOCH..at)).as_secs_f64();
        let mut text = format!("{} breaches\n", breaches.len());
        for Injected { fault, during } in &self.faults {
            writeln!(text, "{:.3} to {:.3}: {fault:?}", seconds(during.start), seconds(during.end))
                .unwrap();
        }
        for Breach { broken, call, missed } in breaches.iter().take(50) {
            let Call { process, release, request, reply, .. } = call;
            let missed = missed.map(|it| {
                (it.version, seconds(it.at), self.written.get(&it.version).map(|by| by.0))
            });
            let (began, ended) = (seconds(call.began), seconds(call.ended));
            writeln!(text, "{began:.3} to {ended:.3}: {broken:?} on {release:?} {process}: {request:?} gave {reply:?}, and missed {missed:.3?}").unwrap();
        }
        text
    }
}

/// The faults during which a commit's evictions may wait, or be lost and repeated.
fn delays_evictions(table: Table) -> &'static [Fault] {
    use Fault::{KillInstance, KillMaster, PauseInstance, PauseMaster, ReplaceMaster, Switchover};
    match table {
        // A replica has each fence. Only a master that was replaced without knowing it can hide one.
        Table::Role => &[ReplaceMaster],
        Table::Stock | Table::Rate => &[KillMaster, PauseMaster, ReplaceMaster, Switchover],
        // The follower may be in the instance that suffers.
        Table::Price => {
            &[KillMaster, PauseMaster, ReplaceMaster, Switchover, KillInstance, PauseInstance]
        }
    }
}

fn is_fresh(call: &Call) -> bool {
    matches!(
        call.request,
        Request::Read { in_fresh_scope: true, .. }
            | Request::Read { view: View::Row(Table::Role), .. }
    )
}

fn length(time: &Range<SystemTime>) -> Duration {
    time.end.duration_since(time.start).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance::Release;

    const KEY: Key = (0, 0);
    const READ: Request =
        Request::Read { view: View::Row(Table::Stock), key: KEY, in_fresh_scope: false };
    const FRESH: Request =
        Request::Read { view: View::Row(Table::Stock), key: KEY, in_fresh_scope: true };

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn call(process: u32, second: u64, request: Request, reply: Reply) -> Call {
        Call {
            process,
            release: Release::Today,
            request,
            reply,
            was_cut_off: false,
            began: at(second),
            ended: at(second + 1),
        }
    }

    /// Judges calls after process 1 has replaced version 1 with 2, in second 10. Counter 0 ends at 1.
    fn judge(calls: impl IntoIterator<Item = Call>, fault: Option<Fault>) -> Vec<Broken> {
        let write =
            call(1, 10, Request::Write { table: Table::Stock, key: KEY }, Reply::Versions(vec![2]));
        let commits = vec![Commit { version: 1, at: at(0) }, Commit { version: 2, at: at(10) }];
        let history = History::new(
            calls.into_iter().chain([write]).collect(),
            fault.map(|fault| Injected { fault, during: at(9)..at(20) }).into_iter().collect(),
            [((Table::Stock, KEY), commits)].into(),
            [(0, 1)].into(),
        );
        history.breaches().into_iter().map(|breach| breach.broken).collect()
    }

    #[test]
    fn an_old_value_is_excused_only_by_its_age_or_by_a_fault_of_redis() {
        let old =
            |process, second, request| [call(process, second, request, Reply::Versions(vec![1]))];
        assert_eq!(judge(old(2, 13, READ), None), []);
        assert_eq!(judge(old(2, 15, READ), None), [Broken::Staleness]);
        assert_eq!(judge(old(2, 15, READ), Some(Fault::KillInstance)), [Broken::Staleness]);
        assert_eq!(judge(old(2, 23, READ), Some(Fault::KillMaster)), []);
        assert_eq!(judge(old(2, 25, READ), Some(Fault::KillMaster)), [Broken::Staleness]);
        assert_eq!(judge(old(1, 12, READ), Some(Fault::KillMaster)), [Broken::OwnWrite]);
        assert_eq!(judge(old(2, 12, FRESH), Some(Fault::Reshard)), [Broken::Freshness]);
    }

    #[test]
    fn a_wrong_answer_and_a_failure_are_breaches() {
        let read = |reply| judge([call(2, 12, READ, reply)], Some(Fault::KillInstance));
        assert_eq!(read(Reply::Versions(vec![3])), [Broken::NeverCommitted]);
        assert_eq!(read(Reply::Versions(vec![])), [Broken::NeverCommitted]);
        assert_eq!(read(Reply::InDoubt("timeout".into())), [Broken::Availability]);
    }

    #[test]
    fn a_count_that_is_lost_or_doubled_is_a_breach() {
        let add = |second, total| call(1, second, Request::Count(0), Reply::Total(total));
        assert_eq!(judge([add(1, 1)], None), []);
        assert_eq!(judge([add(1, 2)], None), [Broken::Count]);
        assert_eq!(judge([add(1, 1), add(3, 2)], None), [Broken::Count]);
    }
}
