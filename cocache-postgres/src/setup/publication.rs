//! The publication, which says whose changes are in the stream.

use cocache_core::Error;
use tokio_postgres::types::Type;

use super::{
    plan::{Plan, Remedy},
    table::Table,
};
use crate::{Rule, server::Control};

const OWN_PUBLICATION: &str = "Give the follower a `publication` of its own";

/// The last column says whether it has every change. Partitions have to report under their own names,
/// or the `TRUNCATE` of one would not be sent.
const PUBLICATION: &str = "
    SELECT quote_ident(current_user), quote_ident(current_database()), has_database_privilege(current_database(), 'create'),
        p.oid IS NOT NULL, pg_has_role(pubowner, 'usage'), pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
    FROM (SELECT) AS one LEFT JOIN pg_publication p ON pubname = $1";

/// Through JSON, since PostgreSQL 14 has no columns for filters.
const MEMBER: &str = "
    SELECT coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
    FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = $2
    WHERE pubname = $1 AND (puballtables OR r.oid IS NOT NULL)";

/// A table that has left its parent or the publication, and come back, has new rows in those catalogs.
const MEMBERSHIPS: &str = "
    SELECT named.oid, CASE WHEN puballtables THEN p.oid ELSE r.oid END, (
        WITH RECURSIVE tree AS (
            SELECT named.oid, '' AS attached_in
            UNION SELECT inhrelid, pg_inherits.xmin::text FROM pg_inherits JOIN tree ON inhparent = oid)
        SELECT encode(sha256(convert_to(string_agg(
            concat_ws('/', relfilenode, attached_in, own.oid), ' ' ORDER BY tree.oid, attached_in), 'UTF8')), 'hex')
        FROM tree JOIN pg_class c ON c.oid = tree.oid
            LEFT JOIN pg_publication_rel own ON own.prpubid = p.oid AND own.prrelid = tree.oid)
    FROM unnest($2) WITH ORDINALITY AS rules (name, position)
        LEFT JOIN pg_class named ON named.oid = to_regclass(name) AND named.relkind IN ('r', 'p') AND named.relpersistence = 'p'
        LEFT JOIN pg_publication p ON pubname = $1 AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
        LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = named.oid
    ORDER BY position";

/// A table, its entry in the publication, and its files. If any of them is another, rows may have changed
/// without a word in the log: by a migration that rewrites the table, or a partition that comes or goes.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Membership {
    pub(crate) table: u32,
    pub(crate) entry: u32,
    pub(crate) files: String,
}

/// One for each rule, which is `None` if a migration has taken its table away. A table that is there
/// and not published is an error.
pub(crate) async fn memberships(
    control: &Control,
    publication: &str,
    rules: &[Rule],
) -> Result<Vec<Option<Membership>>, Error> {
    let tables: Vec<_> = rules.iter().map(|rule| &rule.table).collect();
    let rows = control
        .query(MEMBERSHIPS, &[(&publication, Type::TEXT), (&tables, Type::TEXT_ARRAY)])
        .await?;
    let membership = |row: &tokio_postgres::Row| {
        let Some(table) = row.get(0) else { return Ok(None) };
        match (row.get(1), row.get(2)) {
            (Some(entry), Some(files)) => Ok(Some(Membership { table, entry, files })),
            _ => Err(Error::unavailable("a rule's table is new, or has left the publication")),
        }
    };
    rows.iter().map(membership).collect()
}

/// Returns whether it has to be created.
pub(super) async fn check(
    control: &Control,
    name: &str,
    tables: &[Table],
    plan: &mut Plan,
) -> Result<bool, Error> {
    let row = control.query_one(PUBLICATION, &[(&name, Type::TEXT)]).await?;
    let (role, database, may_create, exists): (&str, &str, bool, bool) =
        (row.get(0), row.get(1), row.get(2), row.get(3));
    let (is_owned, is_complete): (Option<bool>, Option<bool>) = (row.get(4), row.get(5));
    if is_complete == Some(false) {
        // Changing it instead could make writes to its other tables fail.
        let cause = format!("the publication {name} leaves some changes out");
        plan.refuse(cause, Remedy::Advice(OWN_PUBLICATION.to_owned()));
    }

    let mut missing: Vec<&str> = Vec::new();
    for Table { oid, name: table, is_owned } in tables {
        match control.query(MEMBER, &[(&name, Type::TEXT), (oid, Type::OID)]).await?.pop() {
            Some(member) if member.get(0) => {
                let cause =
                    format!("the publication {name} filters the rows or columns of {table}");
                plan.refuse(cause, Remedy::Advice(OWN_PUBLICATION.to_owned()));
            }
            None if !missing.contains(&&**table) => {
                missing.push(table);
                if !is_owned {
                    let cause = format!("only its owner may publish {table}");
                    plan.refuse(
                        cause,
                        Remedy::Right(format!("ALTER TABLE {table} OWNER TO {role}")),
                    );
                }
            }
            _ => {}
        }
    }

    let tables = missing.join(", ");
    if !exists {
        if !may_create {
            let cause = format!("the role {role} may not create a publication");
            plan.refuse(
                cause,
                Remedy::Right(format!("GRANT CREATE ON DATABASE {database} TO {role}")),
            );
        }
        let members = if missing.is_empty() { "" } else { " FOR TABLE " };
        plan.step(format!("CREATE PUBLICATION \"{name}\"{members}{tables}"));
    } else if !missing.is_empty() {
        if is_owned == Some(false) {
            let cause = format!("only its owner may add a table to the publication {name}");
            plan.refuse(
                cause,
                Remedy::Right(format!("ALTER PUBLICATION \"{name}\" OWNER TO {role}")),
            );
        }
        plan.step(format!("ALTER PUBLICATION \"{name}\" ADD TABLE {tables}"));
    }
    Ok(!exists)
}
