//! The three methods that every store needs.

use async_trait::async_trait;
use cocache_api::{CacheStore, CacheValue, Error, Lookup};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    SqliteStore,
    row::{Encoded, Row, now},
};

#[async_trait]
impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> CacheStore<V> for SqliteStore {
    async fn get(&self, key: &str) -> Lookup<V> {
        match self.run(key, |db, key| Row::read(db, key)).await? {
            Some(Row::Entry(entry)) => entry.decode().map(Some),
            _ => Ok(None),
        }
    }

    /// Reads skip what has expired, so an expired entry needs no case of its own.
    async fn set(&self, key: &str, entry: CacheValue<V>) -> Result<(), Error> {
        let Encoded { json, expires_at } = Encoded::new(&entry)?;
        let set = "REPLACE INTO entries (key, json, expires_at) VALUES (?1, ?2, ?3)";
        self.run(key, move |db, key| db.execute(set, (key, json, expires_at))).await.map(drop)
    }

    /// Takes expired rows along.
    async fn evict(&self, key: &str) -> Result<(), Error> {
        let evict = "DELETE FROM entries WHERE key = ?1 OR expires_at <= ?2";
        self.run(key, |db, key| db.execute(evict, (key, now()))).await.map(drop)
    }
}
