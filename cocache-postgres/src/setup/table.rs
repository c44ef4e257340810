//! The checks of one rule's table: that it exists, is logged, and has the columns.

use cocache_core::{Error, ErrorKind};
use tokio_postgres::{Row, types::Type};

use super::{
    identity::Identity,
    plan::{Faults, Remedy},
};
use crate::{
    Rule,
    server::{Control, Parameters},
};

pub(super) struct Table {
    pub(super) oid: u32,
    /// With its schema, and quoted for SQL.
    pub(super) name: String,
    pub(super) is_owned: bool,
}

/// The id of the table `name`, under the `search_path` in `$2`. `to_regclass` would fail for a schema
/// that the role may not use, though its tables can be followed.
pub(super) const NAMED: &str = "
    SELECT t.oid FROM parse_ident(name) AS parts, pg_class t JOIN pg_namespace s ON s.oid = t.relnamespace
    WHERE t.relname = parts[cardinality(parts)]::name AND CASE cardinality(parts)
        WHEN 1 THEN s.nspname = ANY ($2)
        WHEN 2 THEN s.nspname = parts[1]::name
        WHEN 3 THEN s.nspname = parts[2]::name AND parts[1] = current_database() END
    ORDER BY array_position($2, s.nspname::text) LIMIT 1";

const TABLE: &str = "
    SELECT c.oid, format('%I.%I', nspname, relname), pg_has_role(relowner, 'usage'),
        relkind IN ('r', 'p') AND relpersistence = 'p',
        relkind = 'p' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate)
    FROM (SELECT $1 AS name) AS rule, pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = (NAMED)";

/// Those of the words that are columns of the table.
const BARE_COLUMNS: &str = "SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND attname = ANY ($2)";

/// The last column says whether its text is that of the Rust type, with domains resolved.
const COLUMN: &str = "
    WITH RECURSIVE types AS (
        SELECT atttypid AS oid FROM pg_attribute WHERE attrelid = $1 AND attname = $2
        UNION SELECT typbasetype FROM pg_type JOIN types USING (oid) WHERE typtype = 'd')
    SELECT format_type(atttypid, atttypmod), attgenerated <> '',
        coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true)
        AND EXISTS (SELECT FROM pg_type JOIN types USING (oid) WHERE typtype = 'e'
            OR oid = ANY ('{int2,int4,int8,text,varchar,uuid,bool}'::regtype[]))
    FROM pg_attribute WHERE attrelid = $1 AND attname = $2 AND attnum > 0 AND NOT attisdropped";

/// Each table that holds its rows: whether it logs whole old rows, and otherwise which columns; its
/// unpublished generated columns, which from version 18 on its identity must not have; whether it is
/// logged; and whether it is an inheriting table, which is not published along with its parent.
const LEAVES: &str = "
    WITH RECURSIVE tree AS (SELECT $1 AS oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid)
    SELECT c.oid, format('%I.%I', nspname, relname), pg_has_role(relowner, 'usage'), relreplident = 'f', ARRAY(
        SELECT attname::text FROM pg_index JOIN pg_attribute
            ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
        WHERE indrelid = c.oid AND indimmediate AND indisvalid
            AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)
    ), ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
            AND NOT (attgenerated = 's' AND $2)
            AND current_setting('server_version_num')::int >= 180000
    ), relpersistence = 'p', c.oid <> $1 AND NOT relispartition
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' ORDER BY 2";

impl Table {
    fn from_first_columns(row: &Row) -> Self {
        Self { oid: row.get(0), name: row.get(1), is_owned: row.get(2) }
    }

    /// The cause and the remedy, if its changes are not logged.
    fn unlogged(&self) -> (String, Remedy) {
        let name = &self.name;
        let advice = format!("Name the tables behind a view, or run ALTER TABLE {name} SET LOGGED");
        (format!("{name} is no table whose changes are in the log"), Remedy::Advice(advice))
    }
}

/// Returns the tables that have to be published for the rule. `has_generated` says whether the
/// publication has stored generated columns.
pub(super) async fn check(
    control: &Control,
    rule: &Rule,
    has_generated: bool,
    faults: &mut Faults,
) -> Result<Vec<Table>, Error> {
    let name: Parameters<'_> = &[(&rule.table, Type::TEXT), (&control.schemas, Type::TEXT_ARRAY)];
    let row = match control.query(&TABLE.replace("NAMED", NAMED), name).await {
        // The name is malformed.
        Err(error) if error.kind() == ErrorKind::Config => None,
        rows => rows?.pop(),
    };
    let Some(row) = row else {
        let advice = "Name it as in SQL: with its schema, and in double quotes if it has capitals";
        faults.refuse(
            format!("there is no table `{}`", rule.table),
            Remedy::Advice(advice.to_owned()),
        );
        return Ok(Vec::new());
    };
    let table = Table::from_first_columns(&row);
    let (name, is_logged, lacks_key) = (&table.name, row.get::<_, bool>(3), row.get::<_, bool>(4));
    if !is_logged {
        let (cause, remedy) = table.unlogged();
        faults.refuse(cause, remedy);
        return Ok(Vec::new());
    }
    if lacks_key {
        let cause = format!(
            "{name} has no primary key, so once it is published, every UPDATE of a new partition would fail"
        );
        faults.refuse(
            cause,
            Remedy::Advice(format!("Give it one: ALTER TABLE {name} ADD PRIMARY KEY (...)")),
        );
    }
    check_braces(control, rule, &table, faults).await?;
    let mut columns = Vec::new();
    for column in &rule.columns {
        if check_column(control, rule, &table, column, faults).await? {
            columns.push(column);
        }
    }
    let leaves =
        control.query(LEAVES, &[(&table.oid, Type::OID), (&has_generated, Type::BOOL)]).await?;
    let mut tables = vec![table];
    for row in leaves {
        let leaf = Table::from_first_columns(&row);
        if !row.get::<_, bool>(6) {
            let (cause, remedy) = leaf.unlogged();
            faults.refuse(cause, remedy);
        }
        let identity = Identity { is_full: row.get(3), columns: row.get(4), generated: row.get(5) };
        identity.check(&leaf.name, &columns, faults);
        tables.extend(row.get::<_, bool>(7).then_some(leaf));
    }
    Ok(tables)
}

/// A template without braces stands for one key, unless the braces were only forgotten.
async fn check_braces(
    control: &Control,
    rule: &Rule,
    table: &Table,
    faults: &mut Faults,
) -> Result<(), Error> {
    let Some(template) = rule.template().filter(|_| rule.columns.is_empty()) else { return Ok(()) };
    let text = template.text();
    let words: Vec<_> =
        text.split(':').map(|word| word.trim_start_matches('$').to_lowercase()).collect();
    let found =
        control.query(BARE_COLUMNS, &[(&table.oid, Type::OID), (&words, Type::TEXT_ARRAY)]).await?;
    if let Some(column) = found.last().map(|row| row.get::<_, &str>(0)) {
        let cause = format!(
            "the template {text:?} has no column in braces, so it is that very text for every row"
        );
        let advice = format!("Write `{{{column}}}` for the column, or `\\{column}` for the text");
        faults.refuse_keys(cause, Remedy::Advice(advice));
    }
    Ok(())
}

/// Returns whether the rule can use it.
async fn check_column(
    control: &Control,
    rule: &Rule,
    Table { oid, name, .. }: &Table,
    column: &str,
    faults: &mut Faults,
) -> Result<bool, Error> {
    let found = control.query(COLUMN, &[(oid, Type::OID), (&column, Type::TEXT)]).await?.pop();
    let (cause, advice) = match &found {
        None => (
            "does not exist".to_owned(),
            "In a template, put a name with capitals in double quotes",
        ),
        Some(row) if row.get(1) => (
            "is generated, and so is not in the log".to_owned(),
            "Use the columns that it is made from",
        ),
        Some(row) if rule.template().is_some() && !row.get::<_, bool>(2) => (
            format!(
                "is of the type {}, whose text can differ from that of a Rust key for the same row",
                row.get::<_, &str>(0)
            ),
            "Use an integer, text, uuid, bool or enum column, or a rule with a closure",
        ),
        Some(_) => return Ok(true),
    };
    let cause = format!("the column {column:?} of {name} {cause}");
    faults.refuse_keys(cause, Remedy::Advice(advice.to_owned()));
    Ok(false)
}
