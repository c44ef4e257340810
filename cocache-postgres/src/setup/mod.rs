//! Checks the database, and makes the publication and the slot. Nothing is changed unless every
//! check has passed.

mod identity;
mod instance;
mod plan;
mod publication;
mod slot;
mod table;

use cocache_core::{Error, ErrorKind};

pub(crate) use self::{
    instance::would_commits_wait,
    plan::Plan,
    publication::{Membership, memberships},
    slot::Slot,
};
use crate::{Rule, invalid, server::Control};

#[derive(Clone)]
pub(crate) struct Names {
    pub(crate) slot: String,
    pub(crate) publication: String,
}

impl Names {
    /// PostgreSQL's own rule for slots. A name that keeps it needs no escaping anywhere.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        for (setting, name) in [("slot", &self.slot), ("publication", &self.publication)] {
            if !(1..=63).contains(&name.len()) || !name.chars().all(is_allowed) {
                return Err(invalid(format!(
                    "the `{setting}` needs 1 to 63 of the signs a-z, 0-9 and `_`"
                )));
            }
        }
        Ok(())
    }
}

/// What stands in the way of following, and what is left to do otherwise.
pub(crate) async fn plan(control: &Control, names: &Names, rules: &[Rule]) -> Result<Plan, Error> {
    let mut plan = Plan::default();
    instance::check(control, &mut plan).await?;
    let mut tables = Vec::new();
    for rule in rules {
        tables.extend(table::check(control, rule, &mut plan).await?);
    }
    let is_new = publication::check(control, &names.publication, &tables, &mut plan).await?;
    slot::check(control, &names.slot, is_new, &mut plan).await?;
    Ok(plan)
}

pub(crate) async fn remove(control: &Control, names: &Names) -> Result<(), Error> {
    if let Some(slot) = Slot::read(control, &names.slot).await? {
        if !slot.is_ours || slot.holder.is_some() {
            let cause = if slot.is_ours {
                "is in use: stop its followers first"
            } else {
                "belongs to something else"
            };
            return Err(Error::new(
                ErrorKind::Refused,
                format!("the slot {:?} {cause}", names.slot),
            ));
        }
        control.execute(&Slot::drop_statement(&names.slot)).await?;
    }
    control.execute(&format!("DROP PUBLICATION IF EXISTS \"{}\"", names.publication)).await
}
