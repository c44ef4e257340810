//! The replication slot, which makes PostgreSQL keep its log until the follower has confirmed it.

use cocache_core::Error;
use tokio_postgres::types::PgLsn;

use super::plan::{Plan, Remedy};
use crate::server::{Control, Lsn};

/// Through JSON for the columns that came with PostgreSQL 17.
const SLOTS: &str = "
    SELECT slot_name::text, (plugin = 'pgoutput' AND database = current_database()) IS TRUE, active_pid, temporary,
        wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
        (to_jsonb(s) ->> 'failover')::bool IS TRUE, confirmed_flush_lsn, restart_lsn,
        CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END
    FROM pg_replication_slots s ORDER BY 1";

const TEMPORARY: &str = "PostgreSQL has no `max_slot_wal_keep_size`, so a slot that outlived its follower \
    could fill the disk. The slot is therefore temporary, and each start of a follower clears its caches. \
    To avoid that, set a limit: ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();";

/// How many followers with other rules can work beside a slot's holder.
const MOST_BESIDE: usize = 4;

#[expect(clippy::struct_excessive_bools, reason = "they are the server's columns")]
pub(crate) struct Slot {
    pub(crate) name: String,
    /// Whether it is for this database and for `pgoutput`.
    pub(super) is_ours: bool,
    /// The server's process that is reading it.
    pub(crate) holder: Option<i32>,
    is_temporary: bool,
    is_lost: bool,
    /// Whether standbys keep a copy of it.
    fails_over: bool,
    /// A stream starts with the first commit after this. It is `None` while the slot is being made.
    pub(crate) confirmed: Option<Lsn>,
    pub(crate) retained_bytes: u64,
    /// The part of those that waits for the follower, and not for a transaction to end.
    pub(crate) unconfirmed_bytes: u64,
}

impl Slot {
    /// All of the server's.
    pub(crate) async fn all(control: &Control) -> Result<Vec<Self>, Error> {
        let slot = |row: &tokio_postgres::Row| {
            let position = |column| row.get::<_, Option<PgLsn>>(column).map(Lsn::from);
            let bytes_since = |column| Some(position(8)?.saturating_sub(position(column)?));
            Self {
                name: row.get(0),
                is_ours: row.get(1),
                holder: row.get(2),
                is_temporary: row.get(3),
                is_lost: row.get(4),
                fails_over: row.get(5),
                confirmed: position(6),
                retained_bytes: bytes_since(7).unwrap_or(0),
                unconfirmed_bytes: bytes_since(6).unwrap_or(0),
            }
        };
        Ok(control.query(SLOTS, &[]).await?.iter().map(slot).collect())
    }

    pub(crate) async fn find(control: &Control, name: &str) -> Result<Option<Self>, Error> {
        Ok(Self::all(control).await?.into_iter().find(|slot| slot.name == name))
    }

    /// The names of the temporary slots that can stand beside `main`.
    pub(crate) fn names_beside(main: &str) -> impl Iterator<Item = String> {
        (1..=MOST_BESIDE).map(move |number| format!("{main:.54}_beside_{number}"))
    }

    pub(crate) fn create_temporary(name: &str) -> String {
        format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput', true)")
    }

    pub(crate) fn drop_statement(name: &str) -> String {
        format!("SELECT pg_drop_replication_slot('{name}')")
    }
}

pub(super) async fn check(
    control: &Control,
    name: &str,
    publication_is_new: bool,
    plan: &mut Plan,
) -> Result<(), Error> {
    let slots = Slot::all(control).await?;
    let most: i32 = control
        .query_one("SELECT current_setting('max_replication_slots')::int", &[])
        .await?
        .get(0);
    let has_room = slots.len() < most.unsigned_abs() as usize;
    let can_fail_over = control.version >= 17;
    plan.warnings.extend((!plan.keeps_slot).then(|| TEMPORARY.to_owned()));
    match slots.iter().find(|slot| slot.name == name) {
        Some(slot) if !slot.is_ours => {
            let cause = format!("the slot {name} belongs to another database or plugin");
            plan.faults
                .refuse(cause, Remedy::Advice("Give the follower another `slot`".to_owned()));
        }
        // It goes with its holder.
        Some(slot) if slot.is_temporary => {}
        // A slot cannot decode what was written before its publication existed, and cannot become temporary.
        Some(slot) if slot.is_lost || publication_is_new || !plan.keeps_slot => {
            plan.slot_steps.push(Slot::drop_statement(name));
        }
        Some(slot) => {
            let step = format!("ALTER_REPLICATION_SLOT \"{name}\" (FAILOVER true)");
            plan.slot_steps.extend((can_fail_over && !slot.fails_over).then_some(step));
            return Ok(());
        }
        None if has_room => {}
        None => {
            let cause = format!(
                "all {most} of `max_replication_slots` are taken, and a change of it needs a restart"
            );
            let remedy = format!("ALTER SYSTEM SET max_replication_slots = {}", most + 4);
            plan.faults.refuse(cause, Remedy::Sql(remedy));
        }
    }
    let failover = if can_fail_over { ", failover => true" } else { "" };
    plan.creates_slot = true;
    plan.slot_steps.push(if plan.keeps_slot {
        format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput'{failover})")
    } else {
        Slot::create_temporary(name)
    });
    Ok(())
}
