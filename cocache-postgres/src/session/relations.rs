//! Applies the rules to the rows of the stream. Where a row cannot give its keys, their target is cleared.

use std::collections::HashMap;

use cocache_core::Error;
use pg_walstream::{ColumnData, ColumnInfo, LogicalReplicationMessage as Message, TupleData};
use tokio_postgres::types::Type;

use super::{State, changes::Changes};

/// A table and all that it is a partition of. There is no row if this connection cannot see it.
const ANCESTORS: &str = "
    WITH RECURSIVE tree AS (SELECT oid FROM pg_class WHERE oid = $1 UNION SELECT inhparent FROM pg_inherits JOIN tree ON inhrelid = oid)
    SELECT oid FROM tree";

/// Those of the types that are `bool`, or a domain of it.
const BOOLEANS: &str = "
    WITH RECURSIVE booleans AS (SELECT 'bool'::regtype::oid AS oid UNION SELECT t.oid FROM pg_type t JOIN booleans b ON typbasetype = b.oid)
    SELECT oid FROM booleans";

const PARTITIONED: &str = "SELECT oid FROM pg_class WHERE oid = ANY ($1) AND relkind = 'p'";

/// The tables that the stream has described.
#[derive(Default)]
pub(super) struct Relations(HashMap<u32, Relation>);

struct Relation {
    columns: Vec<ColumnInfo>,
    bindings: Vec<Binding>,
    /// Set while the catalog does not have it: to the transaction in which it was last asked for.
    unknown_in: Option<u32>,
}

/// One rule on one table.
struct Binding {
    rule: usize,
    /// Each of the rule's columns, or why the table's rows cannot give the keys.
    columns: Result<Vec<Column>, &'static str>,
}

struct Column {
    position: usize,
    is_bool: bool,
}

impl Relations {
    /// Adds what `message`, of the transaction `xid`, makes stale. Returns how many rows it had.
    pub(super) async fn read(
        &mut self,
        state: &State<'_>,
        xid: u32,
        message: Message,
        changes: &mut Changes,
    ) -> Result<u64, Error> {
        let (table, old, new) = match message {
            Message::Relation { relation_id, columns, .. } => {
                self.0.insert(
                    relation_id,
                    Relation::describe(state, relation_id, columns, xid).await?,
                );
                return Ok(0);
            }
            Message::Truncate { relation_ids, .. } => {
                for table in relation_ids {
                    for binding in &self.relation(state, table, xid).await?.bindings {
                        changes.clear(
                            state.context.targets.of_rule(binding.rule),
                            "a table was truncated",
                        );
                    }
                }
                return Ok(0);
            }
            Message::Insert { relation_id, tuple } => (relation_id, None, Some(tuple)),
            // There is no old row if its replica identity is unchanged.
            Message::Update { relation_id, old_tuple, new_tuple, .. } => {
                (relation_id, old_tuple, Some(new_tuple))
            }
            Message::Delete { relation_id, old_tuple, .. } => (relation_id, Some(old_tuple), None),
            _ => return Ok(0),
        };
        for binding in &self.relation(state, table, xid).await?.bindings {
            for row in [&old, &new].into_iter().flatten() {
                binding.apply(state, row, old.as_ref(), changes);
            }
        }
        Ok(1)
    }

    async fn relation(
        &mut self,
        state: &State<'_>,
        table: u32,
        xid: u32,
    ) -> Result<&Relation, Error> {
        let undescribed =
            || Error::unavailable("PostgreSQL sent a row of a table that it has not described");
        let relation = self.0.get_mut(&table).ok_or_else(undescribed)?;
        if relation.unknown_in.is_some_and(|asked| asked != xid) {
            *relation =
                Relation::describe(state, table, std::mem::take(&mut relation.columns), xid)
                    .await?;
        }
        Ok(relation)
    }
}

impl Relation {
    async fn describe(
        state: &State<'_>,
        table: u32,
        columns: Vec<ColumnInfo>,
        xid: u32,
    ) -> Result<Self, Error> {
        let oids = async |sql, parameters| -> Result<Vec<u32>, Error> {
            Ok(state.control.query(sql, parameters).await?.iter().map(|row| row.get(0)).collect())
        };
        let tables: Vec<_> = state.memberships.iter().map(|it| Some(it.as_ref()?.table)).collect();
        let rules_on = |oids: Vec<u32>| {
            let tables = &tables;
            (0..tables.len()).filter(move |&rule| tables[rule].is_some_and(|it| oids.contains(&it)))
        };
        let (of_table, of_tables) = ([(&table as _, Type::OID)], [(&tables as _, Type::OID_ARRAY)]);
        let ancestors = oids(ANCESTORS, &of_table).await?;
        // It has been dropped since, or is not visible yet. So it may be anyone's partition.
        if ancestors.is_empty() {
            let columns_unknown = |rule| Binding { rule, columns: Err("a partition came or went") };
            let bindings =
                rules_on(oids(PARTITIONED, &of_tables).await?).map(columns_unknown).collect();
            return Ok(Self { columns, bindings, unknown_in: Some(xid) });
        }
        let booleans = oids(BOOLEANS, &[]).await?;
        let column = |name: &String| {
            let position = columns.iter().position(|column| *column.name == **name);
            let position = position.ok_or("a rule's column is gone")?;
            if !columns[position].is_key() {
                return Err("a rule's column has left the replica identity");
            }
            Ok(Column { position, is_bool: booleans.contains(&columns[position].type_id) })
        };
        let bind = |rule: usize| Binding {
            rule,
            columns: state.context.rules[rule].columns.iter().map(column).collect(),
        };
        Ok(Self { bindings: rules_on(ancestors).map(bind).collect(), columns, unknown_in: None })
    }
}

impl Binding {
    fn apply(
        &self,
        state: &State<'_>,
        row: &TupleData,
        old: Option<&TupleData>,
        changes: &mut Changes,
    ) {
        let (rule, target) =
            (&state.context.rules[self.rule], state.context.targets.of_rule(self.rule));
        if changes.clears(target) {
            return;
        }
        let keys = self.columns.as_ref().map_err(|reason| *reason).and_then(|columns| {
            let values: Option<Vec<_>> =
                columns.iter().map(|column| column.value(row, old)).collect();
            let values = values.ok_or("the log lacks the value of a rule's column")?;
            rule.texts(&values).ok_or("a rule's closure has failed")
        });
        match keys {
            Ok(keys) => keys.into_iter().for_each(|key| changes.evict(target, key)),
            Err(reason) => changes.clear(target, reason),
        }
    }
}

impl Column {
    /// The outer `None` means that it is not known, and the inner one NULL. A large value that has
    /// not changed is only in the `old` row.
    #[expect(clippy::option_option, reason = "the two mean different things")]
    fn value<'r>(&self, row: &'r TupleData, old: Option<&'r TupleData>) -> Option<Option<&'r str>> {
        let is_sent = |data: &&ColumnData| !data.is_unchanged();
        let in_old = || old?.get_column(self.position).filter(is_sent);
        let data = row.get_column(self.position).filter(is_sent).or_else(in_old)?;
        if data.is_null() {
            return Some(None);
        }
        Some(Some(match str::from_utf8(data.as_bytes()).ok()? {
            "t" if self.is_bool => "true",
            "f" if self.is_bool => "false",
            text => text,
        }))
    }
}
