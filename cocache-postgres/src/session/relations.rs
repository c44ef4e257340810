//! Applies the rules to the rows of the stream. Where a row cannot give its keys, their target is cleared.

use std::{borrow::Cow, collections::HashMap};

use bytes::{Buf, Bytes};
use cocache_core::Error;
use pg_walstream::{ColumnData, LogicalReplicationMessage as Message, TupleData};
use tokio_postgres::types::Type;

use super::state::State;
use crate::rules::Changes;

/// A table and all that it is a partition of. There is no row if this connection cannot see it.
const ANCESTORS: &str = "
    WITH RECURSIVE tree AS (SELECT oid FROM pg_class WHERE oid = $1 UNION SELECT inhparent FROM pg_inherits JOIN tree ON inhrelid = oid)
    SELECT oid FROM tree";

const PARTITIONED: &str = "SELECT oid FROM pg_class WHERE oid = ANY ($1) AND relkind = 'p'";

/// For each type, with domains resolved: whether it is `bool`, an enum, or prints as its Rust type does.
const TYPES: &str = "
    WITH RECURSIVE types AS (
        SELECT oid AS named, oid FROM pg_type WHERE oid = ANY ($1)
        UNION SELECT named, typbasetype FROM pg_type JOIN types USING (oid) WHERE typtype = 'd')
    SELECT named, oid = 'bool'::regtype, typtype = 'e', oid = ANY ('{int2,int4,int8,text,varchar,uuid}'::regtype[])
    FROM types JOIN pg_type USING (oid) WHERE typtype <> 'd'";

/// The tables that the stream has described.
pub(super) struct Relations<'s> {
    state: &'s State<'s>,
    known: HashMap<u32, Relation>,
}

struct Relation {
    columns: Vec<Definition>,
    bindings: Vec<Binding>,
    /// That of the coverage under which the rules were bound, once they have been.
    generation: Option<u64>,
    /// Set while the catalog lacks the table or a type: to the transaction in which it was last asked.
    unknown_in: Option<u32>,
}

/// A column, as the stream describes it.
struct Definition {
    name: Option<String>,
    is_in_identity: bool,
    type_id: u32,
}

/// One rule on one table.
struct Binding {
    rule: usize,
    /// Each of the rule's columns, or why the table's rows cannot give the keys.
    columns: Result<Vec<Column>, &'static str>,
}

struct Column {
    position: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    Enum,
    /// Its text is that of the Rust type.
    Plain,
    Other,
}

impl<'s> Relations<'s> {
    pub(super) fn new(state: &'s State<'s>) -> Self {
        Self { state, known: HashMap::new() }
    }

    /// Takes note of a `Relation` message, which comes without its tag.
    pub(super) async fn define(&mut self, message: Bytes) -> Result<(), Error> {
        let malformed =
            || Error::unavailable("PostgreSQL has sent a malformed description of a table");
        let (table, described) = parse_relation(message).ok_or_else(malformed)?;
        let mut columns = Vec::new();
        for (name, is_in_identity, type_id) in described {
            columns.push(Definition {
                name: self.state.control.text(&name).await?,
                is_in_identity,
                type_id,
            });
        }
        self.known.insert(
            table,
            Relation { columns, bindings: Vec::new(), generation: None, unknown_in: None },
        );
        Ok(())
    }

    /// Adds what `message`, of the transaction `xid`, makes stale. Returns how many rows it had.
    pub(super) async fn read(
        &mut self,
        xid: u32,
        message: Message,
        changes: &mut Changes,
    ) -> Result<u64, Error> {
        let state = self.state;
        let (table, old, new) = match message {
            Message::Truncate { relation_ids, .. } => {
                for table in relation_ids {
                    for binding in self.bindings(table, xid).await? {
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
        for binding in self.bindings(table, xid).await? {
            for row in [&old, &new].into_iter().flatten() {
                binding.apply(state, row, old.as_ref(), changes).await?;
            }
        }
        Ok(1)
    }

    async fn bindings(&mut self, table: u32, xid: u32) -> Result<&[Binding], Error> {
        let undescribed =
            || Error::unavailable("PostgreSQL sent a row of a table that it has not described");
        let relation = self.known.get_mut(&table).ok_or_else(undescribed)?;
        let generation = Some(self.state.coverage.lock().generation());
        if relation.generation != generation
            || relation.unknown_in.is_some_and(|asked| asked != xid)
        {
            let is_known = Box::pin(relation.bind(self.state, table)).await?;
            (relation.generation, relation.unknown_in) = (generation, (!is_known).then_some(xid));
        }
        Ok(&relation.bindings)
    }
}

/// The table's id, and for each column its name, whether it is in the replica identity, and its type.
#[expect(clippy::type_complexity, reason = "it has one caller")]
fn parse_relation(mut message: Bytes) -> Option<(u32, Vec<(Bytes, bool, u32)>)> {
    fn name(message: &mut Bytes) -> Option<Bytes> {
        let name = message.split_to(message.iter().position(|byte| *byte == 0)?);
        message.advance(1);
        Some(name)
    }
    let table = message.try_get_u32().ok()?;
    let (_schema, _name, _identity) =
        (name(&mut message)?, name(&mut message)?, message.try_get_u8().ok()?);
    let count = message.try_get_u16().ok()?;
    let column = |_| {
        let (flags, name) = (message.try_get_u8().ok()?, name(&mut message)?);
        let (type_id, _modifier) = (message.try_get_u32().ok()?, message.try_get_u32().ok()?);
        Some((name, flags & 1 == 1, type_id))
    };
    Some((table, (0..count).map(column).collect::<Option<_>>()?))
}

impl Relation {
    /// Finds the rules on `table`. Returns whether the catalog had all that they need.
    async fn bind(&mut self, state: &State<'_>, table: u32) -> Result<bool, Error> {
        let oids = async |sql, parameters| -> Result<Vec<u32>, Error> {
            Ok(state.control.query(sql, parameters).await?.iter().map(|row| row.get(0)).collect())
        };
        let tables: Vec<_> =
            state.coverage.lock().memberships().iter().map(|it| it.table).collect();
        let rules_on = |oids: Vec<u32>| {
            let tables = &tables;
            (0..tables.len()).filter(move |&rule| tables[rule].is_some_and(|it| oids.contains(&it)))
        };
        let (of_table, of_tables) = ([(&table as _, Type::OID)], [(&tables as _, Type::OID_ARRAY)]);
        let ancestors = oids(ANCESTORS, &of_table).await?;
        // It has been dropped since, or is not visible yet. So it may be anyone's partition.
        if ancestors.is_empty() {
            let columns_unknown = |rule| Binding { rule, columns: Err("a partition came or went") };
            self.bindings =
                rules_on(oids(PARTITIONED, &of_tables).await?).map(columns_unknown).collect();
            return Ok(false);
        }
        let (kinds, mut is_known) = (self.kinds(state).await?, true);
        let mut bind = |number: usize| {
            let rule = &state.context.rules[number];
            let column = |name: &String| {
                let position = self.columns.iter().position(|it| it.name.as_ref() == Some(name));
                let position = position.ok_or("a rule's column is gone")?;
                let Definition { is_in_identity, type_id, .. } = &self.columns[position];
                is_known &= kinds.contains_key(type_id);
                match kinds.get(type_id).copied().unwrap_or(Kind::Other) {
                    _ if !is_in_identity => Err("a rule's column has left the replica identity"),
                    Kind::Other if rule.template().is_some() => {
                        Err("a rule's column has changed its type")
                    }
                    kind => Ok(Column { position, kind }),
                }
            };
            Binding { rule: number, columns: rule.columns.iter().map(column).collect() }
        };
        self.bindings = rules_on(ancestors).map(&mut bind).collect();
        Ok(is_known)
    }

    async fn kinds(&self, state: &State<'_>) -> Result<HashMap<u32, Kind>, Error> {
        let types: Vec<_> = self.columns.iter().map(|column| column.type_id).collect();
        let kind = |row: &tokio_postgres::Row| match (row.get(1), row.get(2), row.get(3)) {
            (true, _, _) => Kind::Bool,
            (_, true, _) => Kind::Enum,
            (_, _, true) => Kind::Plain,
            _ => Kind::Other,
        };
        let rows = state.control.query(TYPES, &[(&types, Type::OID_ARRAY)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), kind(row))).collect())
    }
}

impl Binding {
    async fn apply(
        &self,
        state: &State<'_>,
        row: &TupleData,
        old: Option<&TupleData>,
        changes: &mut Changes,
    ) -> Result<(), Error> {
        let target = state.context.targets.of_rule(self.rule);
        if !changes.clears(target) {
            match self.keys(state, row, old).await? {
                Ok(keys) => keys.into_iter().for_each(|key| changes.evict(target, key)),
                Err(reason) => changes.clear(target, reason),
            }
        }
        Ok(())
    }

    /// The inner error says why the row gives no keys.
    async fn keys(
        &self,
        state: &State<'_>,
        row: &TupleData,
        old: Option<&TupleData>,
    ) -> Result<Result<Vec<String>, &'static str>, Error> {
        let columns = match &self.columns {
            Ok(columns) => columns,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut values = Vec::with_capacity(columns.len());
        for column in columns {
            let Some(data) = column.data(row, old) else {
                return Ok(Err("the log lacks the value of a rule's column"));
            };
            let text = match data.as_bytes() {
                b"t" if column.kind == Kind::Bool => Some(Cow::Borrowed("true")),
                b"f" if column.kind == Kind::Bool => Some(Cow::Borrowed("false")),
                bytes if state.control.needs_converting(bytes) => {
                    Box::pin(state.control.text(bytes)).await?.map(Cow::Owned)
                }
                bytes => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            };
            let Some(text) = text else {
                return Ok(Err("a rule's column holds bytes that are no text"));
            };
            values.push((!data.is_null()).then_some(text));
        }
        let values: Vec<_> = values.iter().map(Option::as_deref).collect();
        let keys =
            state.context.rules[self.rule].texts(&values, |at| columns[at].kind == Kind::Enum);
        Ok(keys.ok_or("a rule's closure has failed"))
    }
}

impl Column {
    /// A large value that has not changed is only in the `old` row.
    fn data<'r>(&self, row: &'r TupleData, old: Option<&'r TupleData>) -> Option<&'r ColumnData> {
        let is_sent = |data: &&ColumnData| !data.is_unchanged();
        let in_old = || old?.get_column(self.position).filter(is_sent);
        row.get_column(self.position).filter(is_sent).or_else(in_old)
    }
}
