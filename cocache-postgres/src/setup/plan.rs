//! What the checks have found: the faults, and the statements that are left to run.

use std::fmt::Write;

use cocache_core::Error;

use crate::{invalid, server::Control, status::Monitor};

#[derive(Default)]
pub(crate) struct Plan {
    /// Those that stop every rule.
    pub(super) faults: Faults,
    /// What an administrator should know, though it stops nothing.
    pub(super) warnings: Vec<String>,
    /// For the publication.
    pub(super) steps: Vec<String>,
    pub(super) rules: Vec<RulePlan>,
    /// Whether the slot is to outlive its follower.
    pub(crate) keeps_slot: bool,
    /// Whether the slot that these steps leave knows nothing of earlier commits.
    pub(crate) creates_slot: bool,
    /// For the connection that will read the slot, since a temporary one belongs to that.
    pub(crate) slot_steps: Vec<String>,
}

#[derive(Default)]
pub(super) struct RulePlan {
    pub(super) faults: Faults,
    /// They publish its tables.
    pub(super) steps: Vec<String>,
}

#[derive(Default)]
pub(super) struct Faults(Vec<Fault>);

#[derive(PartialEq)]
struct Fault {
    cause: String,
    remedy: Remedy,
    /// It only keeps a rule from naming its keys. Its table can be published, and each change clears.
    allows_publishing: bool,
}

#[derive(PartialEq)]
pub(super) enum Remedy {
    /// A statement for an administrator.
    Sql(String),
    /// A right that is needed only if the follower is to run the steps itself.
    Right(String),
    /// Something that only a person can decide.
    Advice(String),
}

impl Faults {
    pub(super) fn refuse(&mut self, cause: impl Into<String>, remedy: Remedy) {
        self.0.push(Fault { cause: cause.into(), remedy, allows_publishing: false });
    }

    pub(super) fn refuse_keys(&mut self, cause: String, remedy: Remedy) {
        self.0.push(Fault { cause, remedy, allows_publishing: true });
    }
}

impl Fault {
    fn describe(&self) -> String {
        let remedy = match &self.remedy {
            Remedy::Sql(statement) => format!("Run: {statement};"),
            Remedy::Right(statement) => {
                format!("Have an administrator run the set-up SQL, or run: {statement};")
            }
            Remedy::Advice(advice) => format!("{advice}."),
        };
        one_line(&format!("{}. {remedy}", self.cause))
    }
}

impl Plan {
    /// Fails for the faults of the server, and for those of the rules that `must_work`.
    pub(crate) fn check(&self, must_work: impl Fn(usize) -> bool) -> Result<(), Error> {
        refusal(self.faults_of(must_work))
    }

    pub(crate) fn has_steps(&self) -> bool {
        !self.steps.is_empty() || !self.table_steps(true).is_empty()
    }

    /// Logs all that [`check`](Self::check) has let pass.
    pub(crate) fn warn(&self, monitor: &Monitor) {
        for fault in self.faults_of(|_| true) {
            monitor.failed(invalid(fault.describe()));
        }
        for warning in &self.warnings {
            monitor.warn_once(&one_line(warning));
        }
    }

    /// Makes the publication, and adds what tables it can. One that fails stops no other.
    pub(crate) async fn publish(&self, control: &Control, monitor: &Monitor) -> Result<(), Error> {
        for statement in &self.steps {
            run(control, statement).await?;
        }
        for statement in self.table_steps(true) {
            run(control, statement).await.unwrap_or_else(|error| monitor.failed(error));
        }
        Ok(())
    }

    /// The remedies and the steps, for an administrator.
    pub(crate) fn script(&self) -> Result<String, Error> {
        let faults = self.faults_of(|_| true);
        let is_advice = |fault: &&Fault| matches!(fault.remedy, Remedy::Advice(_));
        refusal(faults.iter().copied().filter(is_advice).collect())?;
        let mut script = String::new();
        for Fault { cause, remedy, .. } in faults {
            if let Remedy::Sql(statement) = remedy {
                let _ = writeln!(script, "-- Because {}.\n{statement};", one_line(cause));
            }
        }
        // A temporary slot would end with the administrator's session.
        let slot_steps = self.slot_steps.iter().filter(|_| self.keeps_slot && self.creates_slot);
        for statement in self.steps.iter().chain(self.table_steps(false)).chain(slot_steps) {
            let _ = writeln!(script, "{statement};");
        }
        if script.is_empty() {
            script.push_str("-- Everything is in place.\n");
        }
        for warning in &self.warnings {
            let _ = writeln!(script, "-- Note that {}", one_line(warning));
        }
        Ok(script)
    }

    fn faults_of(&self, has_rule: impl Fn(usize) -> bool) -> Vec<&Fault> {
        let rules = self.rules.iter().enumerate().filter(|(number, _)| has_rule(*number));
        distinct(self.faults.0.iter().chain(rules.flat_map(|(_, rule)| &rule.faults.0)))
    }

    fn table_steps(&self, only_safe: bool) -> Vec<&String> {
        let is_safe = |rule: &&RulePlan| rule.faults.0.iter().all(|fault| fault.allows_publishing);
        distinct(
            self.rules
                .iter()
                .filter(|rule| !only_safe || is_safe(rule))
                .flat_map(|rule| &rule.steps),
        )
    }
}

async fn run(control: &Control, statement: &str) -> Result<(), Error> {
    tracing::info!(statement, "preparing PostgreSQL");
    control.execute(statement).await
}

/// Rules on one table find the same.
fn distinct<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut distinct = Vec::new();
    for item in all {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct
}

fn refusal(faults: Vec<&Fault>) -> Result<(), Error> {
    if faults.is_empty() {
        return Ok(());
    }
    let lines: Vec<_> = faults.into_iter().map(Fault::describe).collect();
    Err(invalid(format!("PostgreSQL cannot be followed:\n- {}", lines.join("\n- "))))
}

/// A name may hold a line break, which would end a comment, or a terminal's escape.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
