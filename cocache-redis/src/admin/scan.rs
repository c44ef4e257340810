//! A cache's keys, page by page.

use cocache_api::Error;

use super::Admin;
use crate::store::scan::Cursor;

pub struct Scan<'a> {
    admin: &'a Admin,
    prefix: &'a str,
    masters: usize,
    /// `None` at the end.
    cursor: Option<Cursor>,
}

impl Admin {
    pub async fn scan<'a>(&'a self, prefix: &'a str) -> Result<Scan<'a>, Error> {
        let masters = self.masters().await?.len();
        Ok(Scan { admin: self, prefix, masters, cursor: Some(Cursor::default()) })
    }

    /// Evicts keys from a scan as a clear does: the fence of a write under way stays.
    pub async fn evict(&self, full_keys: &[Vec<u8>]) -> Result<(), Error> {
        self.0.evict_scanned(full_keys).await
    }
}

impl Scan<'_> {
    /// Some keys with their namespace, which may be none even before the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let (keys, next) = self.admin.0.scan_entries(self.prefix, cursor).await?;
        self.cursor = next;
        Ok(Some(keys))
    }

    /// SCAN counts through its hash table with the bits of its cursor reversed.
    pub fn percent_done(&self) -> u64 {
        let Some(Cursor { shard, position }) = self.cursor else { return 100 };
        let of_this_master = position.reverse_bits() / (u64::MAX / 100);
        (shard as u64 * 100 + of_this_master) / self.masters as u64
    }
}
