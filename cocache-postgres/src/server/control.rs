//! The connection on which a follower asks about the catalog, its slot and what is visible.

use cocache_core::Error;
use tokio_postgres::{
    Row,
    types::{ToSql, Type},
};

use super::{Address, Connection, explain, in_time};

/// Its own commits wait for no standby, and its changes to a publication wait only briefly for a lock.
const OPTIONS: &str = "-c synchronous_commit=local -c lock_timeout=2s -c statement_timeout=0";

const SESSION: &str = "
    SELECT pg_catalog.current_schemas(false)::pg_catalog.text[], pg_catalog.current_setting('server_encoding'),
        pg_catalog.current_setting('server_version_num')::pg_catalog.int4";

pub(crate) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub(crate) struct Control {
    pub(super) connection: Connection,
    /// The role's own `search_path`, by which the names of tables are read.
    pub(crate) schemas: Vec<String>,
    /// Such as 15.
    pub(crate) version: i32,
    encoding: String,
}

impl Control {
    pub(crate) async fn connect(address: &Address) -> Result<Self, Error> {
        let connection = Box::pin(Connection::open(address, OPTIONS)).await?;
        let row = in_time(async {
            let row = connection.query_typed_one(SESSION, &[]).await.map_err(explain)?;
            // Or whoever may create a function in one of those schemas could have it run with our rights.
            connection.batch_execute("SET search_path = pg_catalog").await.map_err(explain)?;
            Ok(row)
        });
        let row = row.await?;
        let version = row.get::<_, i32>(2) / 10_000;
        Ok(Self { connection, schemas: row.get(0), version, encoding: row.get(1) })
    }

    pub(crate) fn is_standby(&self) -> bool {
        self.connection.is_standby
    }

    /// In one round trip.
    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Error> {
        in_time(async { self.connection.query_typed(sql, parameters).await.map_err(explain) }).await
    }

    pub(crate) async fn query_one(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Row, Error> {
        let row = self.query(sql, parameters).await?.pop();
        row.ok_or_else(|| Error::unavailable("PostgreSQL gave no row where there is always one"))
    }

    pub(crate) async fn execute(&self, statement: &str) -> Result<(), Error> {
        self.query(statement, &[]).await.map(drop)
    }

    /// Whether `bytes`, in the database's own encoding, mean something else in UTF-8.
    pub(crate) fn needs_converting(&self, bytes: &[u8]) -> bool {
        !matches!(&*self.encoding, "UTF8" | "SQL_ASCII") && !bytes.is_ascii()
    }

    /// The text that a client in UTF-8 reads for `bytes`, or `None` if it would get an error.
    pub(crate) async fn text(&self, bytes: &[u8]) -> Result<Option<String>, Error> {
        if !self.needs_converting(bytes) {
            return Ok(String::from_utf8(bytes.to_vec()).ok());
        }
        let parameters: Parameters<'_> = &[(&bytes, Type::BYTEA), (&self.encoding, Type::NAME)];
        in_time(async {
            match self.connection.query_typed_one("SELECT convert_from($1, $2)", parameters).await {
                // The class for faults in data.
                Err(error) if error.code().is_some_and(|it| it.code().starts_with("22")) => {
                    Ok(None)
                }
                row => Ok(row.map_err(explain)?.get(0)),
            }
        })
        .await
    }
}
