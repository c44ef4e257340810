//! The checks of the server and of the follower's role.

use cocache_core::Error;
use tokio_postgres::types::PgLsn;

use super::plan::{Plan, Remedy};
use crate::{
    invalid,
    server::{Address, Control, Lsn},
};

/// RDS and Aurora grant a role in place of the attribute.
const ROLE: &str = "
    SELECT current_setting('wal_level'), current_setting('max_wal_senders')::int, quote_ident(rolname),
        rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'member'), false)
    FROM pg_roles WHERE rolname = current_user";

const LIMITS: &str = "
    SELECT current_setting('synchronous_standby_names'), current_setting('max_slot_wal_keep_size') <> '-1',
        pg_size_bytes(current_setting('max_wal_size'))";

/// The name of a file of the log begins with its timeline.
const HISTORY: &str = "
    SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8,
        extract(epoch FROM pg_postmaster_start_time())::text, pg_current_wal_lsn()
    FROM pg_control_system()";

/// The settings that can change while the server runs.
pub(crate) struct Limits {
    /// Whether the follower would be a synchronous standby. It confirms a commit only once that is
    /// visible, so both would wait for ever.
    pub(crate) would_commits_wait: bool,
    /// Whether the server gives a slot up before that fills its disk.
    pub(super) is_wal_bounded: bool,
    /// How much log the server is meant to keep, in bytes.
    pub(crate) max_wal_size: u64,
}

impl Limits {
    pub(crate) async fn read(control: &Control, address: &Address) -> Result<Self, Error> {
        let row = control.query_one(LIMITS, &[]).await?;
        Ok(Self {
            would_commits_wait: names(row.get(0), &address.application_name),
            is_wal_bounded: row.get(1),
            max_wal_size: row.get::<_, i64>(2).unsigned_abs(),
        })
    }
}

/// Which log the primary is writing. If any part of it is new, commits that were cached may be gone.
pub(crate) struct History {
    pub(crate) system: u64,
    /// A standby that takes over begins the next.
    pub(crate) timeline: i64,
    /// A restore of its disk looks like any other start.
    pub(crate) started: String,
    pub(crate) end: Lsn,
}

impl History {
    pub(crate) async fn read(control: &Control) -> Result<Self, Error> {
        let row = control.query_one(HISTORY, &[]).await?;
        let (system, end) = (row.get::<_, i64>(0).cast_unsigned(), row.get::<_, PgLsn>(3).into());
        Ok(Self { system, timeline: row.get(1), started: row.get(2), end })
    }
}

pub(super) async fn check(
    control: &Control,
    address: &Address,
    Plan { faults, .. }: &mut Plan,
) -> Result<Limits, Error> {
    let version = control.version;
    if version < 14 {
        return Err(invalid(format!(
            "the follower needs PostgreSQL 14 or later, and this is {version}"
        )));
    }
    if control.is_standby() {
        return Err(invalid(
            "this PostgreSQL is a standby: give the primary's address, or all hosts",
        ));
    }
    let (row, limits) =
        (control.query_one(ROLE, &[]).await?, Limits::read(control, address).await?);
    let (wal_level, senders, role, may_replicate): (&str, i32, &str, bool) =
        (row.get(0), row.get(1), row.get(2), row.get(3));
    if wal_level != "logical" {
        let cause = format!("`wal_level` is {wal_level}, and a change of it needs a restart");
        faults.refuse(cause, Remedy::Sql("ALTER SYSTEM SET wal_level = logical".to_owned()));
    }
    if senders == 0 {
        let cause = "`max_wal_senders` is 0, and a change of it needs a restart";
        faults.refuse(cause, Remedy::Sql("ALTER SYSTEM SET max_wal_senders = 10".to_owned()));
    }
    if !may_replicate {
        let cause = format!("the role {role} may not read the log");
        faults.refuse(cause, Remedy::Sql(format!("ALTER ROLE {role} REPLICATION")));
    }
    if limits.would_commits_wait {
        let advice = "Name the real standbys: ALTER SYSTEM SET synchronous_standby_names = 'standby_name'; SELECT pg_reload_conf()";
        let cause =
            "`synchronous_standby_names` matches the follower, so commits would wait for it";
        faults.refuse(cause, Remedy::Advice(advice.to_owned()));
    }
    Ok(limits)
}

/// Whether this value of `synchronous_standby_names` matches a connection's name.
fn names(standbys: &str, own: &str) -> bool {
    let mut names = standbys.split([' ', '\t', '\n', ',', '(', ')', '"']);
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(own))
        || standbys.to_lowercase().contains(&format!("\"{}\"", own.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_or_the_followers_name_makes_commits_wait() {
        for standbys in ["*", "ANY 1 (a,*)", "FIRST 2(\"Cocache_Follower\", b)"] {
            assert!(names(standbys, "cocache_follower"), "{standbys}");
        }
        assert!(names("a, \"my app\"", "my app"));
        for standbys in ["", "ANY 1 (a, b)", "cocache_follower_2"] {
            assert!(!names(standbys, "cocache_follower"), "{standbys}");
        }
    }
}
