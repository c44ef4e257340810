use std::fmt::Write;

use cocache_core::Error;

use crate::{invalid, server::Control};

/// What the checks have found.
#[derive(Default)]
pub(crate) struct Plan {
    faults: Vec<Fault>,
    /// The statements that the follower would run.
    steps: Vec<String>,
    pub(crate) creates_slot: bool,
}

#[derive(PartialEq)]
pub(super) struct Fault {
    pub(super) cause: String,
    pub(super) remedy: Remedy,
    /// It only keeps one rule from naming its keys, so the other rules can go on.
    breaks_only_a_rule: bool,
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

impl Plan {
    pub(super) fn refuse(&mut self, cause: impl Into<String>, remedy: Remedy) {
        self.add(Fault { cause: cause.into(), remedy, breaks_only_a_rule: false });
    }

    pub(super) fn refuse_rule(&mut self, cause: String, remedy: Remedy) {
        self.add(Fault { cause, remedy, breaks_only_a_rule: true });
    }

    /// For a follower that has been running: a migration that breaks one rule must not stop the others.
    pub(crate) fn tolerate_broken_rules(&mut self) {
        for Fault { cause, .. } in self.faults.extract_if(.., |fault| fault.breaks_only_a_rule) {
            tracing::warn!("a rule cannot name its keys, because {}", one_line(&cause));
        }
    }

    fn add(&mut self, fault: Fault) {
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    pub(super) fn step(&mut self, statement: String) {
        self.steps.push(statement);
    }

    /// For what has to come before every other step.
    pub(super) fn first_step(&mut self, statement: String) {
        self.steps.insert(0, statement);
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        refusal(self.faults.iter())
    }

    pub(crate) async fn carry_out(&self, control: &Control) -> Result<(), Error> {
        self.check()?;
        for statement in &self.steps {
            tracing::info!(statement, "preparing PostgreSQL");
            control.execute(statement).await?;
        }
        Ok(())
    }

    /// The remedies and the steps, for an administrator.
    pub(crate) fn script(&self) -> Result<String, Error> {
        refusal(self.faults.iter().filter(|fault| matches!(fault.remedy, Remedy::Advice(_))))?;
        let mut script = String::new();
        for Fault { cause, remedy, .. } in &self.faults {
            if let Remedy::Sql(statement) = remedy {
                let _ = writeln!(script, "-- Because {}.\n{statement};", one_line(cause));
            }
        }
        for statement in &self.steps {
            let _ = writeln!(script, "{statement};");
        }
        if script.is_empty() {
            script.push_str("-- Everything is in place.\n");
        }
        Ok(script)
    }
}

fn refusal<'a>(faults: impl Iterator<Item = &'a Fault>) -> Result<(), Error> {
    let mut text = String::new();
    for Fault { cause, remedy, .. } in faults {
        let remedy = match remedy {
            Remedy::Sql(statement) => format!("Run: {statement};"),
            Remedy::Right(statement) => {
                format!("Have an administrator run the set-up SQL, or run: {statement};")
            }
            Remedy::Advice(advice) => format!("{advice}."),
        };
        let _ = write!(text, "\n- {}. {}", one_line(cause), one_line(&remedy));
    }
    if text.is_empty() {
        Ok(())
    } else {
        Err(invalid(format!("PostgreSQL cannot be followed:{text}")))
    }
}

/// A name may hold a line break, which would end a comment, or a terminal's escape.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
