//! Clears a prefix: it scans for the keys, and evicts each.

use cocache_api::{ClearCursor, Error, ErrorKind};

use super::{
    RedisStore,
    scan::{self, Cursor},
    write::{self, Write},
};
use crate::format::{intent, journal, marker};

impl<C: Send + Sync> RedisStore<C> {
    pub(super) async fn clear_step(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        let cursor = cursor.as_ref().and_then(parse).unwrap_or_default();
        let (keys, next) = self.scan_entries(prefix, cursor).await?;
        self.evict_scanned(&keys).await?;
        Ok(next.map(|Cursor { shard, position }| ClearCursor(format!("{shard} {position}"))))
    }

    /// One step of a scan for a cache's keys, which come with their namespace.
    pub(crate) async fn scan_entries(
        &self,
        prefix: &str,
        cursor: Cursor,
    ) -> Result<(Vec<Vec<u8>>, Option<Cursor>), Error> {
        if prefix.is_empty() {
            return Err(Error::new(
                ErrorKind::Config,
                "an empty prefix matches the whole database",
            ));
        }
        let pattern = scan::starting_with(&self.namespace.apply(prefix));
        let (mut keys, next) = scan::step(&self.router, self.timeout, &pattern, cursor).await?;
        // A short prefix, such as `cocache:`, matches these too. They cannot be loaded again.
        let kept = [marker::PREFIX, journal::PREFIX, intent::PREFIX]
            .map(|prefix| self.namespace.apply(prefix));
        keys.retain(|key| !kept.iter().any(|prefix| key.starts_with(prefix.as_bytes())));
        Ok((keys, next))
    }

    pub(crate) async fn evict_scanned(&self, keys: &[Vec<u8>]) -> Result<(), Error> {
        let evictions: Vec<_> =
            keys.iter().map(|key| Write::new(key, self.set_operation(), None)).collect();
        let evicted = write::send(&self.router, &evictions, self.timeout).await;
        evicted.into_iter().try_for_each(|evicted| evicted.map(drop))
    }
}

fn parse(cursor: &ClearCursor) -> Option<Cursor> {
    let (shard, position) = cursor.0.split_once(' ')?;
    Some(Cursor { shard: shard.parse().ok()?, position: position.parse().ok()? })
}
