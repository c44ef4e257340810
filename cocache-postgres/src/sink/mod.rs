//! A journal's sink for PostgreSQL.

mod builder;
mod parameters;
mod pool;

use std::{fmt, sync::Arc};

use cocache_core::{Batch, BoxError, CounterSource, Position, Sink, SinkError};
use futures_util::future::{join, join_all, join3};
use serde::Serialize;
use tokio_postgres::types::Type;

pub use self::builder::PostgresSinkBuilder;
use self::{
    parameters::{Parameter, of_key, of_update},
    pool::{Pool, Taken},
};

/// A commit is acknowledged only once it is on disk. And a flusher that freezes in a transaction must
/// not keep its locks from its successor.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT pg_catalog.set_config('synchronous_commit', 'on', true) WHERE pg_catalog.current_setting('synchronous_commit') = 'off'";

/// Writes a [`Journal`](cocache_core::Journal)'s updates to PostgreSQL, each exactly once.
///
/// You give the statement for one row. The sink runs it for each row of a batch, and stores the batch's
/// position in the same transaction, in three round trips. Clones share their connections.
///
/// ```no_run
/// # use cocache_core::{CoherentCache, Error, Journal};
/// # use cocache_postgres::PostgresSink;
/// # async fn example(places: &CoherentCache<i64, String>, redis: &cocache_redis::Redis) -> Result<(), Error> {
/// let statement = "UPDATE couriers SET place = $2 WHERE id = $1";
/// let sink = PostgresSink::builder("postgres://app@db/shop", statement).connect().await?;
/// let journal = Journal::<_, _, String>::latest(places).start(redis, sink).await?;
/// # Ok(())
/// # }
/// ```
///
/// The statement's parameters are the parts of the key, and then those of the update. A tuple or a
/// struct has one part for each field, in order, and anything else is one part. An update whose only
/// parameter is of the type `json` or `jsonb` is given to that whole, which is the way for lists, maps and
/// enums with data.
///
/// A row becomes a dead letter if it does not fit the parameters or has a float that is not finite, the server refuses it for its data or
/// for a constraint, or a trigger raises an exception. After any other error the batch is tried again.
#[derive(Clone)]
pub struct PostgresSink(Arc<Pool>);

/// A [`PostgresSink`] that also reads totals, as a [`SharedCounter`](cocache_core::SharedCounter)
/// needs. [`PostgresSinkBuilder::connect_counters`] makes one.
#[derive(Clone, Debug)]
pub struct PostgresCounters(PostgresSink);

impl PostgresSink {
    /// Starts to build one for the database at `address`, which is [as for psql](crate#addresses).
    pub fn builder(
        address: impl Into<String>,
        statement: impl Into<String>,
    ) -> PostgresSinkBuilder {
        PostgresSinkBuilder::new(address.into(), statement.into())
    }

    /// Runs the statement for one row. Requests that are made together share a round trip, and the
    /// server runs them in the order in which they were first polled.
    async fn apply(&self, connection: &Taken<'_>, row: &Row) -> Result<(), SinkError> {
        let parameters = row.as_ref().map_err(|cause| SinkError::refused(cause.to_string()))?;
        match connection.execute_raw(&connection.prepared.row, parameters).await {
            Ok(0) if self.0.statements.needs_a_row => {
                Err(SinkError::refused("the statement has changed no row for the counter"))
            }
            applied => applied.map(drop).map_err(classify),
        }
    }

    /// Runs the statement for each row in a transaction that the caller has to end, and undoes each row
    /// that fails.
    async fn try_rows(&self, connection: &Taken<'_>, rows: &[Row]) -> Vec<Result<(), SinkError>> {
        // The savepoint moves only past a row that has worked, so the rollback undoes just one that has
        // failed. No request has to wait for the outcome of the one before.
        let trial = |row| {
            let keep = connection.batch_execute("RELEASE row; SAVEPOINT row");
            join3(self.apply(connection, row), keep, connection.batch_execute("ROLLBACK TO row"))
        };
        let trials = join_all(rows.iter().map(trial).collect::<Vec<_>>()).await;
        trials.into_iter().map(|(applied, _, _)| applied).collect()
    }
}

/// The statement's parameters, or why a key and its update do not fit them.
type Row = Result<Vec<Parameter>, BoxError>;

fn rows<K: Serialize, U: Serialize>(connection: &Taken<'_>, updates: &[(K, U)]) -> Vec<Row> {
    updates
        .iter()
        .map(|(key, update)| of_update(key, update, connection.prepared.row.params()))
        .collect()
}

/// By the SQLSTATE. A row is at fault for too many or too few matches, bad data, a violated constraint or
/// view, a value that is too large, and an exception in a function. It is not for a sequence at its end.
fn classify(error: tokio_postgres::Error) -> SinkError {
    let code = error.code().map_or("", |code| code.code());
    let is_refusal =
        ["21", "22", "23", "44", "54000", "P0"].iter().any(|class| code.starts_with(class));
    if is_refusal && code != "2200H" {
        SinkError::refused(error)
    } else {
        SinkError::unavailable(error)
    }
}

fn position(stored: Option<&str>) -> Result<Position, BoxError> {
    Ok(stored.map_or(Ok(Position::START), str::parse)?)
}

impl<K, U> Sink<K, U> for PostgresSink
where
    K: Serialize + Send + Sync + 'static,
    U: Serialize + Send + Sync + 'static,
{
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        let connection = self.0.take().await?;
        let read = &self.0.statements.read_position;
        let row = connection.query_typed_one(read, &[(&stream, Type::TEXT)]).await?;
        connection.give_back();
        position(row.try_get(0)?).map(Some)
    }

    async fn write(&self, batch: Batch<K, U>) -> Result<(), SinkError> {
        let connection = self.0.take().await?;
        let rows = rows(&connection, &batch.updates);
        let (from, to) = (batch.from.to_string(), batch.to.to_string());
        let advance = self.0.statements.advance(batch.from);
        let positions: crate::server::Parameters<'_> =
            &[(&batch.stream, Type::TEXT), (&from, Type::TEXT), (&to, Type::TEXT)];
        // The position comes first: its lock keeps any other flusher of the stream out.
        let (begun, advanced) =
            join(connection.batch_execute(BEGIN), connection.execute_typed(advance, positions))
                .await;
        begun?;
        let applied: Result<(), SinkError> = if advanced? == 0 {
            Err(SinkError::moved())
        } else {
            // After the first error, the others only say that the transaction has failed.
            join_all(rows.iter().map(|row| self.apply(&connection, row)))
                .await
                .into_iter()
                .collect()
        };
        // A deferred constraint is checked only now.
        let end = if applied.is_ok() { "COMMIT" } else { "ROLLBACK" };
        let outcome = applied.and(connection.batch_execute(end).await.map_err(classify));
        if outcome.as_ref().err().is_none_or(|error| error.is_refused() || error.is_moved()) {
            connection.give_back();
        }
        outcome
    }

    async fn dry_run(&self, updates: Vec<(K, U)>) -> Result<Vec<(usize, BoxError)>, BoxError> {
        let connection = self.0.take().await?;
        let rows = rows(&connection, &updates);
        connection.batch_execute(&format!("{BEGIN}; SAVEPOINT row")).await?;
        let mut trials = self.try_rows(&connection, &rows).await;
        // Rows can be valid together and not one by one, so deferred constraints stay deferred unless
        // one of them is violated.
        if connection.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await.is_err() {
            connection.batch_execute("ROLLBACK").await?;
            connection
                .batch_execute(&format!("{BEGIN}; SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT row"))
                .await?;
            trials = self.try_rows(&connection, &rows).await;
        }
        connection.batch_execute("ROLLBACK").await?;
        let mut refusals = Vec::new();
        for (index, applied) in trials.into_iter().enumerate() {
            match applied {
                Err(error) if error.is_refused() => refusals.push((index, error.into_cause())),
                applied => applied.map_err(SinkError::into_cause)?,
            }
        }
        connection.give_back();
        Ok(refusals)
    }
}

impl<K: Serialize + Send + Sync + 'static> Sink<K, i64> for PostgresCounters {
    async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
        Sink::<K, i64>::position(&self.0, stream).await
    }

    async fn write(&self, batch: Batch<K, i64>) -> Result<(), SinkError> {
        self.0.write(batch).await
    }

    async fn dry_run(&self, updates: Vec<(K, i64)>) -> Result<Vec<(usize, BoxError)>, BoxError> {
        self.0.dry_run(updates).await
    }
}

impl<K: Serialize + Send + Sync + 'static> CounterSource<K> for PostgresCounters {
    async fn total(&self, key: &K, stream: &str) -> Result<(i64, Position), BoxError> {
        let connection = self.0.0.take().await?;
        let query = connection.prepared.total.as_ref().ok_or("the sink has no query for totals")?;
        let parameters = of_key(key, stream, query.params())?;
        let parameters: Vec<_> = parameters.iter().map(|parameter| parameter as _).collect();
        let row = connection.query_one(query, &parameters).await?;
        connection.give_back();
        Ok((row.try_get::<_, Option<i64>>(0)?.unwrap_or(0), position(row.try_get(1)?)?))
    }

    async fn positions(&self, prefix: &str) -> Result<Vec<(String, Position)>, BoxError> {
        let connection = self.0.0.take().await?;
        let list = &self.0.0.statements.list_positions;
        let rows = connection.query_typed(list, &[(&prefix, Type::TEXT)]).await?;
        connection.give_back();
        rows.iter().map(|row| Ok((row.try_get(0)?, position(row.try_get(1)?)?))).collect()
    }
}

impl fmt::Debug for PostgresSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresSink")
            .field("statement", &self.0.statements.row)
            .finish_non_exhaustive()
    }
}
