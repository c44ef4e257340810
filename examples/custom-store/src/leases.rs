//! Leases keep a slow load from storing an old value. One lives in its entry's own row, so `set` and
//! `evict` revoke it without knowing of it.

use std::time::Duration;

use async_trait::async_trait;
use cocache_api::{CacheValue, Capabilities, Claim, DistributedCache, Error, Token, TtlAt};
use rusqlite::TransactionBehavior;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    SqliteStore,
    row::{Encoded, Row, millis, now},
};

#[async_trait]
impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> DistributedCache<V> for SqliteStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC.with_leases()
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<V>, Error> {
        self.run(key, move |db, key| {
            // Looking and granting are one step, for other processes too.
            let step = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let claim = match Row::read(&step, key)? {
                Some(Row::Lease { token, age }) => return Ok(Claim::Held { token, age }),
                Some(Row::Entry(entry)) => match entry.decode() {
                    Ok(entry) => return Ok(Claim::Filled(entry)),
                    Err(_) => Claim::Replaced,
                },
                None => Claim::Granted,
            };
            step.execute("DELETE FROM entries WHERE expires_at <= ?1", [now()])?;
            let grant =
                "REPLACE INTO entries (key, token, granted_at, expires_at) VALUES (?1, ?2, ?3, ?4)";
            step.execute(grant, (key, token.to_string(), now(), millis(TtlAt::after(ttl))))?;
            step.commit().map(|()| claim)
        })
        .await
    }

    async fn fill(&self, key: &str, token: Token, entry: CacheValue<V>) -> Result<bool, Error> {
        let Encoded { json, expires_at } = Encoded::new(&entry)?;
        let fill = "UPDATE entries SET json = ?3, expires_at = ?4, token = NULL
                    WHERE key = ?1 AND token = ?2 AND expires_at > ?5";
        let filled = self.run(key, move |db, key| {
            db.execute(fill, (key, token.to_string(), json, expires_at, now()))
        });
        Ok(filled.await? == 1)
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        let release = "DELETE FROM entries WHERE key = ?1 AND token = ?2";
        self.run(key, move |db, key| db.execute(release, (key, token.to_string()))).await.map(drop)
    }
}
