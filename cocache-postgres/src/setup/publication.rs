//! The publication, which says whose changes are in the stream.

use cocache_core::Error;
use tokio_postgres::types::Type;

use super::{
    plan::{Plan, Remedy, RulePlan},
    table::Table,
};
use crate::server::Control;

const OWN_PUBLICATION: &str = "Give the follower a `publication` of its own";
/// From PostgreSQL 18 on, a published table refuses updates if its replica identity has a generated
/// column that is not published.
const WITH_GENERATED: &str = "(publish_generated_columns = stored)";

/// The sixth column says whether it has every change. Partitions have to report under their own names,
/// or the `TRUNCATE` of one would not be sent.
const PUBLICATION: &str = "
    SELECT quote_ident(current_user), quote_ident(current_database()), has_database_privilege(current_database(), 'create'),
        p.oid IS NOT NULL, pg_has_role(pubowner, 'usage') IS NOT FALSE,
        (pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot) IS NOT FALSE,
        (to_jsonb(p) ->> 'pubgencols' = 's') IS TRUE
    FROM (SELECT) AS one LEFT JOIN pg_publication p ON pubname = $1";

/// Through JSON, since PostgreSQL 14 has no columns for filters.
const MEMBER: &str = "
    SELECT coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
    FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = $2
    WHERE pubname = $1 AND (puballtables OR r.oid IS NOT NULL)";

pub(super) struct Publication<'n> {
    name: &'n str,
    role: String,
    pub(super) exists: bool,
    is_owned: bool,
    /// Whether it has stored generated columns, once the steps have been run.
    pub(super) has_generated: bool,
}

pub(super) async fn check<'n>(
    control: &Control,
    name: &'n str,
    Plan { faults, warnings, steps, .. }: &mut Plan,
) -> Result<Publication<'n>, Error> {
    let row = control.query_one(PUBLICATION, &[(&name, Type::TEXT)]).await?;
    let (role, database, may_create, exists): (String, &str, bool, bool) =
        (row.get(0), row.get(1), row.get(2), row.get(3));
    let (is_owned, is_complete, has_generated): (bool, bool, bool) =
        (row.get(4), row.get(5), row.get(6));
    if !is_complete {
        // Changing it instead could make writes to its other tables fail.
        let cause = format!("the publication {name} leaves some changes out");
        faults.refuse(cause, Remedy::Advice(OWN_PUBLICATION.to_owned()));
    }
    let lacks_generated = control.version >= 18 && !has_generated;
    if !exists {
        if !may_create {
            let cause = format!("the role {role} may not create a publication");
            faults.refuse(
                cause,
                Remedy::Right(format!("GRANT CREATE ON DATABASE {database} TO {role}")),
            );
        }
        let options =
            if lacks_generated { format!(" WITH {WITH_GENERATED}") } else { String::new() };
        steps.push(format!("CREATE PUBLICATION \"{name}\"{options}"));
    } else if lacks_generated {
        let statement = format!("ALTER PUBLICATION \"{name}\" SET {WITH_GENERATED}");
        if is_owned {
            steps.push(statement);
        } else {
            warnings.push(format!(
                "a generated column in a table with REPLICA IDENTITY FULL would make its updates fail. Run: {statement};"
            ));
        }
    }
    Ok(Publication { name, role, exists, is_owned, has_generated: has_generated || is_owned })
}

impl Publication<'_> {
    pub(super) async fn check_member(
        &self,
        control: &Control,
        Table { oid, name: table, is_owned }: &Table,
        RulePlan { faults, steps }: &mut RulePlan,
    ) -> Result<(), Error> {
        let Self { name, role, .. } = self;
        if let Some(member) =
            control.query(MEMBER, &[(name, Type::TEXT), (oid, Type::OID)]).await?.pop()
        {
            if member.get(0) {
                let cause =
                    format!("the publication {name} filters the rows or columns of {table}");
                faults.refuse(cause, Remedy::Advice(OWN_PUBLICATION.to_owned()));
            }
            return Ok(());
        }
        // Without `ONLY` it would fail for a child that is published already.
        let statement = format!("ALTER PUBLICATION \"{name}\" ADD TABLE ONLY {table}");
        if !is_owned {
            let cause = format!("only its owner may run {statement}");
            faults.refuse(cause, Remedy::Right(format!("ALTER TABLE {table} OWNER TO {role}")));
        }
        if !self.is_owned {
            let cause = format!("only the publication's owner may run {statement}");
            faults.refuse(
                cause,
                Remedy::Right(format!("ALTER PUBLICATION \"{name}\" OWNER TO {role}")),
            );
        }
        steps.push(statement);
        Ok(())
    }
}

/// Returns whether there was one.
pub(super) async fn remove(control: &Control, name: &str) -> Result<bool, Error> {
    let exists = control.query_one(PUBLICATION, &[(&name, Type::TEXT)]).await?.get(3);
    control.execute(&format!("DROP PUBLICATION IF EXISTS \"{name}\"")).await.map(|()| exists)
}
