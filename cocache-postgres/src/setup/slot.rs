//! The replication slot, which makes PostgreSQL keep its log until the follower has confirmed it.

use cocache_core::Error;
use pgwire_replication::Lsn;
use tokio_postgres::types::{PgLsn, Type};

use super::plan::{Plan, Remedy};
use crate::server::Control;

const SLOT: &str = "
    SELECT (plugin = 'pgoutput' AND database = current_database()) IS TRUE, active_pid, wal_status IS NOT DISTINCT FROM 'lost',
        confirmed_flush_lsn, coalesce(greatest(pg_wal_lsn_diff(
            CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END, restart_lsn), 0), 0)::int8
    FROM pg_replication_slots WHERE slot_name = $1";

const ROOM: &str =
    "SELECT current_setting('max_replication_slots')::int8, count(*) FROM pg_replication_slots";

pub(crate) struct Slot {
    /// Whether it is for this database and for `pgoutput`.
    pub(super) is_ours: bool,
    /// The server's process that is reading it.
    pub(crate) holder: Option<i32>,
    is_lost: bool,
    /// A stream starts with the first commit after this.
    pub(crate) confirmed: Lsn,
    pub(crate) retained_bytes: u64,
}

impl Slot {
    pub(crate) async fn read(control: &Control, name: &str) -> Result<Option<Self>, Error> {
        Ok(control.query(SLOT, &[(&name, Type::TEXT)]).await?.pop().map(|row| Self {
            is_ours: row.get(0),
            holder: row.get(1),
            is_lost: row.get(2),
            confirmed: Lsn(row.get::<_, Option<PgLsn>>(3).map_or(0, Into::into)),
            retained_bytes: row.get::<_, i64>(4).unsigned_abs(),
        }))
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
    match Slot::read(control, name).await? {
        Some(slot) if !slot.is_ours => {
            let cause = format!("the slot {name} belongs to another database or plugin");
            plan.refuse(cause, Remedy::Advice("Give the follower another `slot`".to_owned()));
        }
        // A slot cannot decode what was written before its publication existed.
        Some(slot) if slot.is_lost || publication_is_new => {
            plan.first_step(Slot::drop_statement(name));
        }
        Some(_) => return Ok(()),
        None => {
            let room = control.query_one(ROOM, &[]).await?;
            let (most, used): (i64, i64) = (room.get(0), room.get(1));
            if used >= most {
                let cause = format!(
                    "all {most} of `max_replication_slots` are taken, and a change of it needs a restart"
                );
                plan.refuse(
                    cause,
                    Remedy::Sql(format!("ALTER SYSTEM SET max_replication_slots = {}", most + 4)),
                );
            }
        }
    }
    plan.creates_slot = true;
    plan.step(format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
    Ok(())
}
