//! A note in the shared tier of how far the followers of a slot have got, and under which rules.
//!
//! A slot cannot say that it is new, or was moved on by someone else. The checkpoint is written before
//! each confirmation, so **a slot that is ahead of it has skipped changes**. That holds whoever made
//! the slot, and wherever a follower has died. If the store loses or refuses the note, that costs a clear.

use std::time::{Duration, SystemTime};

use cocache_core::{CacheValue, Error, ErrorKind, TtlAt};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::PgLsn;

use crate::{
    context::Context,
    server::{Lsn, in_time},
    setup::{History, Membership, Slot},
};

const LIFE: Duration = Duration::from_secs(7 * 86_400);

/// Its text is the position, a line for each rule, and then the other fields as JSON. Format 2 lacks
/// that last line, and takes it for a rule that it does not have.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// Every commit before this has been applied, under each rule that owes no clear.
    #[serde(skip)]
    pub(super) position: Lsn,
    #[serde(skip)]
    rules: Vec<String>,
    /// The name of each rule's table.
    tables: Vec<String>,
    /// The writer's `replica_lag`.
    replica_lag: Option<Duration>,
    /// The process of PostgreSQL that sent the stream to the note's writer.
    pub(super) sender: Option<i32>,
    /// When that PostgreSQL started.
    pub(super) started: Option<String>,
    /// The servers of the shared tier that took the evictions.
    pub(super) servers: Option<String>,
    /// The numbers of the rules whose last clear a failover of those could still lose.
    pub(super) recent_clears: Vec<usize>,
}

impl Note {
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let position = lines.next()?.parse::<PgLsn>().ok()?.into();
        let (fields, rules): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('{'));
        let fields =
            fields.first().map_or(Some(Self::default()), |it| serde_json::from_str(it).ok())?;
        Some(Self { position, rules: rules.into_iter().map(str::to_owned).collect(), ..fields })
    }

    pub(super) fn is_format_2(&self) -> bool {
        self.started.is_none()
    }
}

pub(super) struct Checkpoint<'c> {
    context: &'c Context,
    descriptions: &'c [String],
    history: History,
}

impl<'c> Checkpoint<'c> {
    pub(super) async fn new(context: &'c Context, history: History) -> Self {
        Self { context, descriptions: context.descriptions().await, history }
    }

    pub(super) async fn read(&self, slot: &str) -> Result<Option<Note>, Error> {
        match in_time(self.context.store.get(&self.key(slot))).await {
            Err(error) if error.kind() == ErrorKind::Undecodable => Ok(None),
            entry => Ok(entry.map_err(of_store)?.and_then(|entry| Note::parse(entry.value()?))),
        }
    }

    /// Completes `note`. `memberships` has `None` for each rule that owes a clear.
    pub(super) async fn write(
        &self,
        slot: &str,
        note: Note,
        memberships: &[Option<Membership>],
    ) -> Result<(), Error> {
        let Context { rules, replica_lag, .. } = self.context;
        let (started, tables) =
            (self.history.started.clone(), rules.iter().map(|it| it.table.clone()));
        let note = Note {
            started: Some(started),
            tables: tables.collect(),
            replica_lag: Some(*replica_lag),
            ..note
        };
        let mut lines = vec![PgLsn::from(note.position).to_string()];
        lines.extend(memberships.iter().enumerate().map(|(rule, it)| self.line(rule, it.as_ref())));
        lines.push(serde_json::to_string(&note).map_err(Error::unavailable)?);
        let ttl = TtlAt::at(LIFE, Duration::ZERO, SystemTime::now(), 0);
        let entry = CacheValue::new(Some(lines.join("\n")), ttl);
        in_time(self.context.store.set(&self.key(slot), entry)).await.map_err(of_store)
    }

    /// Whether the server has gone on from where it was at `note`, without a start in between.
    pub(super) fn is_of_this_log(&self, note: &Note) -> bool {
        note.started.as_ref().is_none_or(|started| *started == self.history.started)
            && !self.is_of_former_primary(note)
    }

    pub(super) fn is_of_former_primary(&self, note: &Note) -> bool {
        note.rules
            .first()
            .is_some_and(|line| !line.starts_with(&format!("{} ", self.history.timeline)))
    }

    /// The number that `rule` has in `note`, if it has been applied up to the note's position, and to
    /// the table as it is now.
    pub(super) fn find(&self, note: &Note, rule: usize, membership: &Membership) -> Option<usize> {
        // Format 2 shows a restore only by a position that the log has not reached.
        let is_restored = note.is_format_2() && note.position > self.history.end;
        let line = self.line(rule, Some(membership));
        note.rules.iter().position(|noted| *noted == line).filter(|_| !is_restored)
    }

    /// Whether the note's writer had `rule` at all, under whatever prefix.
    pub(super) fn has_rule(&self, note: &Note, rule: usize) -> bool {
        self.has_line(note, rule, &self.descriptions[rule])
    }

    fn has_line(&self, note: &Note, rule: usize, ending: &str) -> bool {
        let is_on_table =
            |at| note.tables.get(at).is_none_or(|it| *it == self.context.rules[rule].table);
        note.rules
            .iter()
            .enumerate()
            .any(|(at, line): (usize, _)| line.ends_with(ending) && is_on_table(at))
    }

    /// Whether the holder of `slot` applies all our rules, in our store. One that is still making its
    /// slot is given the time.
    pub(super) async fn is_served_by(&self, slot: &Slot) -> Result<bool, Error> {
        let Some(confirmed) = slot.confirmed else { return Ok(true) };
        Ok(self.read(&slot.name).await?.is_some_and(|note| {
            let is_holders =
                note.sender.map_or(note.position >= confirmed, |it| Some(it) == slot.holder);
            is_holders
                && note.replica_lag.is_none_or(|lag| lag >= self.context.replica_lag)
                && (0..self.descriptions.len())
                    .all(|rule| self.has_line(&note, rule, &self.ending(rule)))
        }))
    }

    fn key(&self, slot: &str) -> String {
        format!("cocache::follower:{}:{slot}", self.history.system)
    }

    fn line(&self, rule: usize, membership: Option<&Membership>) -> String {
        let table = membership.map_or_else(|| "owed".to_owned(), Membership::text);
        format!("{} {table} {}", self.history.timeline, self.ending(rule))
    }

    fn ending(&self, rule: usize) -> String {
        format!("{:?} {}", self.context.targets.prefixes_of(rule), self.descriptions[rule])
    }
}

/// Names the processes that serve the shared tier now. `None` if the store does not say.
pub(super) async fn servers(context: &Context) -> Result<Option<String>, Error> {
    let Some(markers) = context.store.markers() else { return Ok(None) };
    let mut ids = Vec::new();
    for (_, server) in in_time(markers.read_markers("follower")).await? {
        match server {
            Ok(server) if !server.run_id.is_empty() => ids.push(server.run_id),
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            _ => return Ok(None),
        }
    }
    ids.sort();
    Ok(Some(ids.join(" ")))
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn of_store(error: Error) -> Error {
    Error::new(error.kind(), format!("the checkpoint in the shared tier: {}", error.cause()))
}
