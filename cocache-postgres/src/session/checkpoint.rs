//! A note in the shared tier of how far the followers of a slot have got, and under which rules.
//!
//! A slot cannot say that it is new, or was moved on by someone else. The checkpoint is written before
//! each confirmation, so **a slot that is ahead of it has skipped changes**. That holds whoever made
//! the slot, and wherever a follower has died. If the store loses the note, that costs one clear.

use std::time::{Duration, SystemTime};

use cocache_core::{CacheValue, DistributedCache, Error, ErrorKind, TtlAt};
use pgwire_replication::{IdentifySystem, Lsn};

use super::Context;
use crate::{server::in_time, setup::Membership};

const LIFE: Duration = Duration::from_secs(7 * 86_400);

/// Its text is a position, and then a line for each rule.
pub(super) struct Checkpoint<'c> {
    store: &'c dyn DistributedCache<String>,
    key: String,
    rules: Vec<String>,
    /// A note from beyond this shows that the database has gone back in time.
    end_of_log: Lsn,
}

impl<'c> Checkpoint<'c> {
    pub(super) fn new(
        context: &'c Context,
        system: &IdentifySystem,
        memberships: &[Option<Membership>],
    ) -> Self {
        // After a failover the timeline is another, and commits that were cached may be gone.
        let line = |(rule, membership): (usize, &Option<Membership>)| {
            let Membership { table, entry, files } = membership.clone().unwrap_or_default();
            let (prefix, rule) = (context.targets.prefix_of(rule), context.rules[rule].describe());
            format!("{} {table} {entry} {files} {prefix:?} {rule}", system.timeline)
        };
        Self {
            store: &*context.store,
            key: format!("cocache::follower:{}:{}", system.system_id, context.names.slot),
            rules: memberships.iter().enumerate().map(line).collect(),
            end_of_log: system.xlogpos,
        }
    }

    /// The numbers of the rules that may not have been applied to every commit before `confirmed`.
    pub(super) async fn uncovered_rules(&self, confirmed: Lsn) -> Result<Vec<usize>, Error> {
        let text = match in_time(self.store.get(&self.key)).await {
            Err(error) if error.kind() == ErrorKind::Undecodable => None,
            entry => entry.map_err(of_store)?.and_then(CacheValue::into_value),
        };
        let mut lines = text.iter().flat_map(|text| text.lines());
        let is_current = lines
            .next()
            .and_then(|line| Lsn::parse(line).ok())
            .is_some_and(|noted| (confirmed..=self.end_of_log).contains(&noted));
        let covered: Vec<_> = lines.filter(|_| is_current).collect();
        Ok((0..self.rules.len()).filter(|&rule| !covered.contains(&&*self.rules[rule])).collect())
    }

    pub(super) async fn write(&self, position: Lsn) -> Result<(), Error> {
        let text = format!("{position}\n{}", self.rules.join("\n"));
        let entry =
            CacheValue::new(Some(text), TtlAt::at(LIFE, Duration::ZERO, SystemTime::now(), 0));
        in_time(self.store.set(&self.key, entry)).await.map_err(of_store)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn of_store(error: Error) -> Error {
    Error::new(error.kind(), format!("the checkpoint in the shared tier: {}", error.cause()))
}
