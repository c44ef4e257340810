//! Between rows and the cache's types.

use std::time::{Duration, SystemTime};

use cocache_api::{CacheValue, Error, ErrorKind, Token, TtlAt};
use rusqlite::{Connection, OptionalExtension};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) enum Row {
    Entry(Encoded),
    Lease { token: Token, age: Duration },
}

pub(crate) struct Encoded {
    pub(crate) json: Option<String>,
    pub(crate) expires_at: i64,
}

impl Row {
    /// What `key` holds, unless that has expired.
    pub(crate) fn read(connection: &Connection, key: &str) -> rusqlite::Result<Option<Self>> {
        let query = "SELECT json, expires_at, token, ?2 - granted_at FROM entries WHERE key = ?1 AND expires_at > ?2";
        let parse = |row: &rusqlite::Row<'_>| {
            Ok(match row.get::<_, Option<String>>(2)?.and_then(|token| token.parse().ok()) {
                Some(token) => {
                    Self::Lease { token, age: Duration::from_millis(row.get(3).unwrap_or(0)) }
                }
                None => Self::Entry(Encoded { json: row.get(0)?, expires_at: row.get(1)? }),
            })
        };
        connection.query_row(query, (key, now()), parse).optional()
    }
}

impl Encoded {
    pub(crate) fn new<V: Serialize>(entry: &CacheValue<V>) -> Result<Self, Error> {
        let json = entry.value().map(serde_json::to_string).transpose();
        let json = json.map_err(|cause| Error::new(ErrorKind::Unencodable, cause))?;
        Ok(Self { json, expires_at: millis(entry.ttl_at()) })
    }

    pub(crate) fn decode<V: DeserializeOwned>(&self) -> Result<CacheValue<V>, Error> {
        // Errors are logged, and serde's message would quote the value.
        let value = self.json.as_deref().map(serde_json::from_str).transpose();
        let value = value.map_err(|_| Error::undecodable("not JSON of this type"))?;
        let ttl_at = match self.expires_at {
            i64::MAX => TtlAt::FOREVER,
            millis => TtlAt::from_epoch_millis(millis.unsigned_abs()),
        };
        Ok(CacheValue::new(value, ttl_at))
    }
}

/// SQLite's integers are signed, so the largest stands for `FOREVER`.
pub(crate) fn millis(at: TtlAt) -> i64 {
    at.epoch_millis().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn now() -> i64 {
    millis(SystemTime::now().into())
}
