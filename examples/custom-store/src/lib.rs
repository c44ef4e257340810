//! A shared tier in a SQLite file, written as anyone outside this project would write one.
//!
//! `entries` has the three methods that every store needs, and `leases` adds three more.

mod entries;
mod leases;
mod row;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use cocache_api::Error;
use rusqlite::Connection;

const SCHEMA: &str = "
    PRAGMA synchronous = OFF; -- a store may lose any entry
    CREATE TABLE IF NOT EXISTS entries (
        key        TEXT PRIMARY KEY,
        json       TEXT,             -- NULL for a missing entry, so no value can be taken for one
        token      TEXT,             -- not NULL for a lease
        granted_at INTEGER,
        expires_at INTEGER NOT NULL  -- milliseconds since the epoch
    );
    CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires_at);";

/// A store for any value that serde can write as JSON. Processes that open one file share it.
#[derive(Clone, Debug)]
pub struct SqliteStore {
    connection: Arc<Mutex<Connection>>,
}

impl SqliteStore {
    /// Opens the file, and creates it if need be.
    ///
    /// # Errors
    ///
    /// If SQLite cannot open it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let connection = Connection::open(path).map_err(Error::unavailable)?;
        connection.execute_batch(SCHEMA).map_err(Error::unavailable)?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)) })
    }

    /// Runs `work` for one key, away from the runtime's threads.
    async fn run<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&mut Connection, &str) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (connection, key) = (Arc::clone(&self.connection), key.to_owned());
        let work =
            move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner), &key);
        tokio::task::spawn_blocking(work)
            .await
            .map_err(Error::unavailable)?
            .map_err(Error::unavailable)
    }
}
