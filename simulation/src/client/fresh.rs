//! Reads that have to be linearizable.

use cocache_api::{CacheEvictedEventBus, Tick};
use cocache_core::fresh;

use super::{Client, Rows};
use crate::{
    linearizability::{FreshRead, Returned},
    rule::Rule,
    units::{Key, Moment},
};

impl Client {
    pub(super) async fn read_fresh(&self, keys: &[Key]) {
        self.link.awake().await;
        let (began, read) = (self.world.now(), self.cache.get_many(keys));
        let rows = if self.world.keeps(Rule::NextLoad) {
            fresh(read).await
        } else {
            // It catches up, and is then a read like any other.
            let Ok(_) = self.link.catch_up("row", Tick::now()).await else { return };
            read.await
        };
        self.record_fresh(keys, began, &rows);
        self.record(keys, began, rows);
    }

    pub(super) fn record_fresh(&self, keys: &[Key], began: Moment, rows: &Rows) {
        for (&key, row) in keys.iter().zip(rows.iter().flatten()) {
            let version = row.as_ref().map(|row| row.version);
            let is_missing = version.is_none();
            if let Some(version) = version.or_else(|| self.world.latest_deletion(key)) {
                let returned = Returned { key, at: self.world.now(), version };
                self.world.state().history.fresh_reads.push(FreshRead {
                    began,
                    returned,
                    is_missing,
                });
            }
        }
    }
}
