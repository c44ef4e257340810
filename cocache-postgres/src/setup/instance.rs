//! The checks of the server and of the follower's role.

use cocache_core::Error;

use super::plan::{Plan, Remedy};
use crate::{
    invalid,
    server::{APPLICATION_NAME, Control},
};

/// RDS and Aurora grant a role in place of the attribute.
const QUERY: &str = "
    SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), current_setting('wal_level'),
        current_setting('synchronous_standby_names'), current_setting('max_wal_senders')::int, quote_ident(rolname),
        rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'member'), false)
    FROM pg_roles WHERE rolname = current_user";

pub(super) async fn check(control: &Control, plan: &mut Plan) -> Result<(), Error> {
    let row = control.query_one(QUERY, &[]).await?;
    let (version, is_standby, wal_level): (i32, bool, &str) = (row.get(0), row.get(1), row.get(2));
    let (standbys, senders, role, may_replicate): (&str, i32, &str, bool) =
        (row.get(3), row.get(4), row.get(5), row.get(6));
    if version < 140_000 {
        return Err(invalid(format!(
            "the follower needs PostgreSQL 14 or later, and this is {}",
            version / 10_000
        )));
    }
    if is_standby {
        plan.refuse(
            "this server is a standby",
            Remedy::Advice("Give the primary's URL".to_owned()),
        );
    }
    if wal_level != "logical" {
        let cause = format!("`wal_level` is {wal_level}, and a change of it needs a restart");
        plan.refuse(cause, Remedy::Sql("ALTER SYSTEM SET wal_level = logical".to_owned()));
    }
    if senders == 0 {
        let cause = "`max_wal_senders` is 0, and a change of it needs a restart";
        plan.refuse(cause, Remedy::Sql("ALTER SYSTEM SET max_wal_senders = 10".to_owned()));
    }
    if !may_replicate {
        let cause = format!("the role {role} may not read the log");
        plan.refuse(cause, Remedy::Sql(format!("ALTER ROLE {role} REPLICATION")));
    }
    if would_commits_wait(standbys) {
        let advice = "Name the real standbys: ALTER SYSTEM SET synchronous_standby_names = 'standby_name'; SELECT pg_reload_conf()";
        let cause =
            "`synchronous_standby_names` matches the follower, so commits would wait for it";
        plan.refuse(cause, Remedy::Advice(advice.to_owned()));
    }
    Ok(())
}

/// Whether this value of `synchronous_standby_names` would make the follower a synchronous standby.
/// It confirms a commit only once that is visible, so both would wait for ever.
pub(crate) fn would_commits_wait(standbys: &str) -> bool {
    let mut names = standbys.split([' ', '\t', '\n', ',', '(', ')', '"']);
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION_NAME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_or_the_followers_name_makes_commits_wait() {
        for standbys in ["*", "ANY 1 (a,*)", "FIRST 2(\"Cocache_Follower\", b)"] {
            assert!(would_commits_wait(standbys), "{standbys}");
        }
        for standbys in ["", "ANY 1 (a, b)", "cocache_follower_2"] {
            assert!(!would_commits_wait(standbys), "{standbys}");
        }
    }
}
