//! A cache's keys, page by page.

use cocache_api::Error;

use super::Admin;
use crate::store::{clear::Progress, scan::Cursor};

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

    pub async fn clear<'a>(&'a self, prefix: &'a str) -> Result<Clear<'a>, Error> {
        Ok(Clear { scan: self.scan(prefix).await?, progress: None })
    }
}

/// A clear in the shared tier, which the caller has to announce at its end.
pub struct Clear<'a> {
    scan: Scan<'a>,
    progress: Option<Progress>,
}

impl Clear<'_> {
    /// Evicts some keys, and says how many. `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<usize>, Error> {
        let Scan { admin, prefix, cursor: Some(_), .. } = self.scan else { return Ok(None) };
        let (count, next) = admin.0.clear_page(&[prefix], self.progress).await?;
        (self.progress, self.scan.cursor) = (next, next.map(|progress| progress.cursor));
        Ok(Some(count))
    }

    pub fn percent_done(&self) -> u64 {
        self.scan.percent_done()
    }
}

impl Scan<'_> {
    /// Some keys with their namespace, which may be none even before the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let (keys, next) = self.admin.0.scan_entries(&[self.prefix], cursor).await?;
        self.cursor = next;
        Ok(Some(keys))
    }

    /// SCAN counts through its hash table with the bits of its cursor reversed.
    pub fn percent_done(&self) -> u64 {
        let Some(Cursor { shard, position, .. }) = self.cursor else { return 100 };
        let of_this_master = position.reverse_bits() / (u64::MAX / 100);
        (shard as u64 * 100 + of_this_master) / self.masters as u64
    }
}
