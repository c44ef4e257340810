//! A store as docs/stores.md has a new user write it: in memory, generic, with leases.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use cocache_api::{
    CacheStore, CacheValue, Capabilities, Claim, DistributedCache, Error, Lookup, Token,
};

enum Row<V> {
    Entry(CacheValue<V>),
    Lease { token: Token, granted_at: Instant, ttl: Duration },
}

#[derive(Clone, Default)]
pub struct MapStore<V>(Arc<Mutex<HashMap<String, Row<V>>>>);

fn live<V>(row: Option<&Row<V>>) -> Option<CacheValue<V>> {
    match row? {
        Row::Entry(entry) if !entry.ttl_at().is_expired(SystemTime::now()) => Some(entry.clone()),
        _ => None,
    }
}

fn holds<V>(row: Option<&Row<V>>, holder: Token) -> bool {
    matches!(row, Some(Row::Lease { token, granted_at, ttl })
        if *token == holder && granted_at.elapsed() < *ttl)
}

#[async_trait]
impl<V: Send + Sync + 'static> CacheStore<V> for MapStore<V> {
    async fn get(&self, key: &str) -> Lookup<V> {
        Ok(live(self.0.lock().unwrap().get(key)))
    }

    async fn set(&self, key: &str, entry: CacheValue<V>) -> Result<(), Error> {
        self.0.lock().unwrap().insert(key.to_owned(), Row::Entry(entry));
        Ok(())
    }

    async fn evict(&self, key: &str) -> Result<(), Error> {
        self.0.lock().unwrap().remove(key);
        Ok(())
    }
}

#[async_trait]
impl<V: Send + Sync + 'static> DistributedCache<V> for MapStore<V> {
    fn capabilities(&self) -> Capabilities {
        Capabilities::BASIC.with_leases()
    }

    async fn lease(&self, key: &str, token: Token, ttl: Duration) -> Result<Claim<V>, Error> {
        let mut rows = self.0.lock().unwrap();
        if let Some(entry) = live(rows.get(key)) {
            return Ok(Claim::Filled(entry));
        }
        if let Some(&Row::Lease { token, granted_at, ttl }) = rows.get(key)
            && granted_at.elapsed() < ttl
        {
            return Ok(Claim::Held { token, age: granted_at.elapsed() });
        }
        rows.insert(key.to_owned(), Row::Lease { token, granted_at: Instant::now(), ttl });
        Ok(Claim::Granted)
    }

    async fn fill(&self, key: &str, token: Token, entry: CacheValue<V>) -> Result<bool, Error> {
        let mut rows = self.0.lock().unwrap();
        let held = holds(rows.get(key), token);
        if held {
            rows.insert(key.to_owned(), Row::Entry(entry));
        }
        Ok(held)
    }

    async fn release(&self, key: &str, token: Token) -> Result<(), Error> {
        let mut rows = self.0.lock().unwrap();
        if holds(rows.get(key), token) {
            rows.remove(key);
        }
        Ok(())
    }
}
