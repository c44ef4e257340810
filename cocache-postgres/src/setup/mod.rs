//! Checks the database, and makes the publication and the slot. Nothing is changed unless the checks
//! have passed.

mod identity;
mod instance;
mod membership;
mod plan;
mod publication;
mod slot;
mod table;

use cocache_core::{Error, ErrorKind};

use self::plan::RulePlan;
pub(crate) use self::{
    instance::{History, Limits},
    membership::{Membership, memberships},
    plan::Plan,
    slot::Slot,
};
use crate::{
    Rule, invalid,
    server::{Address, Control},
};

/// What the follower is to make in the database.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) slot: String,
    pub(crate) publication: String,
    pub(crate) accepts_unbounded_wal: bool,
}

impl Settings {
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

    /// Whether a slot may outlive its follower.
    pub(crate) fn keeps_slot(&self, limits: &Limits) -> bool {
        limits.is_wal_bounded || self.accepts_unbounded_wal
    }
}

/// What stands in the way of following, and what is left to do otherwise.
pub(crate) async fn plan(
    control: &Control,
    address: &Address,
    settings: &Settings,
    rules: &[Rule],
) -> Result<Plan, Error> {
    let mut plan = Plan::default();
    let limits = instance::check(control, address, &mut plan).await?;
    let publication = publication::check(control, &settings.publication, &mut plan).await?;
    for rule in rules {
        let mut own = RulePlan::default();
        for table in table::check(control, rule, publication.has_generated, &mut own.faults).await?
        {
            publication.check_member(control, &table, &mut own).await?;
        }
        plan.rules.push(own);
    }
    plan.keeps_slot = settings.keeps_slot(&limits);
    slot::check(control, &settings.slot, !publication.exists, &mut plan).await?;
    Ok(plan)
}

/// What [`remove`](crate::FollowerBuilder::remove) has dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// `false` if there was no slot of that name.
    pub slot: bool,
    /// `false` if there was no publication of that name, another slot may be reading it, or the server
    /// is a standby.
    pub publication: bool,
}

pub(crate) async fn remove(control: &Control, settings: &Settings) -> Result<Removed, Error> {
    let (own, others): (Vec<_>, Vec<_>) =
        Slot::all(control).await?.into_iter().partition(|slot| slot.name == settings.slot);
    for slot in &own {
        let cause = match (slot.is_ours, slot.holder) {
            (false, _) => "belongs to something else",
            (true, Some(_)) => "is in use: stop its followers first",
            (true, None) => {
                control.execute(&Slot::drop_statement(&slot.name)).await?;
                continue;
            }
        };
        return Err(Error::new(ErrorKind::Refused, format!("the slot {:?} {cause}", slot.name)));
    }
    let publication = !control.is_standby()
        && others.iter().all(|slot| !slot.is_ours)
        && publication::remove(control, &settings.publication).await?;
    Ok(Removed { slot: !own.is_empty(), publication })
}
