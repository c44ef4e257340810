use std::{fmt, sync::Arc};

use cocache_core::{Error, ErrorKind};
use tokio_postgres::types::Type;

use super::{
    PostgresCounters, PostgresSink,
    pool::{Pool, Statements},
};
use crate::{
    invalid,
    server::{Address, Connection, explain, in_time},
};

/// Builds a [`PostgresSink`]. Each setting names its default.
#[derive(Clone)]
#[must_use = "call `connect`"]
pub struct PostgresSinkBuilder {
    address: String,
    statement: String,
    table: String,
    connections: usize,
}

impl PostgresSinkBuilder {
    pub(super) fn new(address: String, statement: String) -> Self {
        Self { address, statement, table: "journal_positions".to_owned(), connections: 8 }
    }

    /// Names the table for the positions, as it is written in SQL. Any number of journals can share one.
    ///
    /// Default: `journal_positions`.
    pub fn positions_table(mut self, name: impl Into<String>) -> Self {
        self.table = name.into();
        self
    }

    /// Limits how many connections the sink opens.
    ///
    /// Default: 8.
    pub fn max_connections(mut self, most: usize) -> Self {
        self.connections = most;
        self
    }

    /// The statement that makes the table for the positions, for a migration. The sink's role then needs
    /// `SELECT`, `INSERT` and `UPDATE` on it.
    pub fn setup_sql(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (stream text PRIMARY KEY, reached text NOT NULL);",
            self.table
        )
    }

    /// Makes the table for the positions if it is missing, and has the server check the statement.
    ///
    /// # Errors
    ///
    /// If PostgreSQL cannot be reached or refuses the statement, or the table cannot be made.
    pub async fn connect(self) -> Result<PostgresSink, Error> {
        self.open(None).await
    }

    /// [`connect`](Self::connect) for a counter. `total` is a query for one key's total, such as
    /// `SELECT total FROM views WHERE id = $1`. Where it finds no row, the total is 0.
    ///
    /// If the statement changes no row, that increment becomes a dead letter.
    ///
    /// # Errors
    ///
    /// As for `connect`.
    pub async fn connect_counters(self, total: &str) -> Result<PostgresCounters, Error> {
        self.open(Some(total)).await.map(PostgresCounters)
    }

    async fn open(self, total: Option<&str>) -> Result<PostgresSink, Error> {
        if self.connections == 0 {
            return Err(invalid("`max_connections` must be at least 1"));
        }
        let address = Address::parse(&self.address, "cocache_sink")?;
        in_time(self.make_table(&Box::pin(Connection::open(&address, "")).await?)).await?;
        let statements = Statements::new(self.statement, total, &self.table);
        let pool = Pool::new(address, statements, self.connections);
        pool.take().await?.give_back();
        Ok(PostgresSink(Arc::new(pool)))
    }

    /// Even `IF NOT EXISTS` needs the right to create, and can fail beside another instance's.
    async fn make_table(&self, connection: &Connection) -> Result<(), Error> {
        let exists = || async move {
            let query = "SELECT pg_catalog.to_regclass($1) IS NOT NULL";
            let row = connection.query_typed_one(query, &[(&self.table, Type::TEXT)]).await;
            Ok::<bool, Error>(row.map_err(explain)?.get(0))
        };
        if exists().await? {
            return Ok(());
        }
        match connection.batch_execute(&self.setup_sql()).await.map_err(explain) {
            Err(error) if error.kind() == ErrorKind::Denied => {
                let cause =
                    format!("{}. Have an administrator run: {}", error.cause(), self.setup_sql());
                Err(Error::new(ErrorKind::Denied, cause))
            }
            Err(error) if !exists().await? => Err(error),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for PostgresSinkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresSinkBuilder")
            .field("statement", &self.statement)
            .finish_non_exhaustive()
    }
}
