//! The check of a table's replica identity: the columns whose old values are in the log.

use super::plan::{Faults, Remedy};

pub(super) struct Identity {
    /// Whether it is the whole row.
    pub(super) is_full: bool,
    pub(super) columns: Vec<String>,
    /// The table's columns that it must not have once the table is published.
    pub(super) generated: Vec<String>,
}

impl Identity {
    /// A rule needs the old values of its `needed` columns.
    pub(super) fn check(&self, table: &str, needed: &[&String], faults: &mut Faults) {
        const WOULD_FAIL: &str = "so once it is published, its every UPDATE and DELETE would fail";
        let forbidden =
            self.generated.iter().find(|column| self.is_full || self.columns.contains(column));
        let cause = match (forbidden, needed.iter().find(|column| !self.columns.contains(column))) {
            (Some(column), _) => {
                format!(
                    "the replica identity of {table} has the generated column {column:?}, {WOULD_FAIL}"
                )
            }
            _ if self.is_full => return,
            _ if self.columns.is_empty() => {
                format!("{table} has no replica identity, {WOULD_FAIL}")
            }
            (_, Some(column)) => {
                format!(
                    "the log lacks the old value of {column:?}, which is not in the replica identity of {table}"
                )
            }
            (None, None) => return,
        };
        let remedy = if self.generated.is_empty() {
            Remedy::Sql(format!("ALTER TABLE {table} REPLICA IDENTITY FULL"))
        } else {
            Remedy::Advice(format!(
                "Make a unique index on the key and the rules' columns, and run ALTER TABLE {table} REPLICA IDENTITY USING INDEX with it"
            ))
        };
        if forbidden.is_none() && !self.columns.is_empty() {
            faults.refuse_keys(cause, remedy);
        } else {
            faults.refuse(cause, remedy);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::plan::Plan, *};

    #[test]
    fn a_generated_column_rules_out_the_full_identity() {
        for is_full in [false, true] {
            let identity =
                Identity { is_full, columns: vec!["id".into()], generated: vec!["search".into()] };
            let mut plan = Plan::default();
            identity.check("t", &[&"seller_id".into()], &mut plan.faults);
            assert!(plan.script().unwrap_err().to_string().contains("USING INDEX"));
        }
    }
}
