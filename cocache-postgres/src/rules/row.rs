use std::{fmt, str::FromStr};

use cocache_core::BoxError;

/// The columns that a rule's closure has asked for, of one row before or after its change.
pub struct Row<'a> {
    pub(super) columns: &'a [String],
    pub(super) values: &'a [Option<&'a str>],
}

impl<'a> Row<'a> {
    /// The column as PostgreSQL prints it, or `None` for NULL. A `bool` is `true` or `false`, and
    /// times are ISO 8601 with a space, in UTC.
    ///
    /// # Errors
    ///
    /// If the rule does not name this column.
    pub fn text(&self, column: &str) -> Result<Option<&'a str>, BoxError> {
        let position = self.columns.iter().position(|name| name == column);
        Ok(self.values
            [position.ok_or_else(|| format!("the rule does not name the column {column:?}"))?])
    }

    /// The column, parsed from its [`text`](Self::text).
    ///
    /// # Errors
    ///
    /// As for `text`, or if it is no `T`.
    pub fn get<T: FromStr<Err: Into<BoxError>>>(
        &self,
        column: &str,
    ) -> Result<Option<T>, BoxError> {
        self.text(column)?.map(str::parse).transpose().map_err(Into::into)
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row").field("columns", &self.columns).finish_non_exhaustive()
    }
}
