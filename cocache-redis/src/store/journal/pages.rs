//! Reads entries and dead letters with plain commands, since a script would copy each of them twice. Only
//! behind a proxy that may read from a replica is that worth it.

use cocache_api::{Epoch, Error, JournalEntry, Position, ReadLimits};

use super::{RedisStream, replies};
use crate::{
    Codec,
    connection::{Delivery, Lane},
    store::scan::RELAY,
    topology::{Request, Script},
    wire::{Commands, Reply, parsed, unexpected},
};

/// A reply of this many entries holds up its connection only briefly.
const LARGEST_PAGE: usize = 500;
const LANES: u16 = 2;
/// Before the size of any entry is known.
const FIRST_PAGE: usize = 16;

/// `XRANGE`, and then the id of an epoch, which shows what server the entries came from.
struct Page<'a> {
    key: &'a str,
    meta: &'a str,
    after: Position,
    /// `None` for all.
    epoch: Option<Epoch>,
    count: usize,
    /// Whether a plain read could reach a replica that is behind.
    by_script: bool,
}

impl Request<2> for Page<'_> {
    fn key(&self) -> &[u8] {
        self.key.as_bytes()
    }

    fn write(&self, command: usize, _: Script, commands: &mut Commands) {
        let end = self.epoch.map_or_else(|| "+".to_owned(), |epoch| epoch.number.to_string());
        let script: &[&str] =
            if self.by_script { &["EVAL", RELAY, "2", self.key, self.meta] } else { &[] };
        let mut push = |words: &[&str]| commands.push(&[script, words].concat());
        if command == 0 {
            let (start, count) = (format!("({}", self.after), self.count.to_string());
            push(&["XRANGE", self.key, &start, &end, "COUNT", &count]);
        } else {
            push(&["HGET", self.meta, &format!("epoch:{end}")]);
        }
    }
}

impl<C: Send + Sync> RedisStream<C> {
    /// What the stream at `key` has after a position, up to the end of `epoch` if one is given.
    pub(super) async fn range<V>(
        &self,
        key: &str,
        mut after: Position,
        epoch: Option<Epoch>,
        limits: ReadLimits,
    ) -> Result<Vec<JournalEntry<V>>, Error>
    where
        C: Codec<V>,
    {
        let (mut entries, mut bytes, mut largest, mut count) = (Vec::new(), 0, 1, FIRST_PAGE);
        let by_script = self.router.context.doubts_reads();
        while entries.len() < limits.count && bytes < limits.bytes {
            count = count.min(limits.count - entries.len());
            let request = [Page { key, meta: &self.keys.meta, after, epoch, count, by_script }];
            let delivery = Delivery::new(Lane::Pages(self.index % LANES), self.timeout);
            let Some([Reply::Array(page), id]) =
                self.router.send(delivery, &request).await.pop().transpose()?
            else {
                return Err(unexpected("XRANGE"));
            };
            if epoch.is_some_and(|epoch| epoch.id != parsed(&id)) {
                break;
            }
            for reply in &page {
                if bytes < limits.bytes {
                    let (entry, size) =
                        replies::entry(reply, &self.format).ok_or_else(|| unexpected("XRANGE"))?;
                    (after, bytes, largest) = (entry.position, bytes + size, largest.max(size));
                    entries.push(entry);
                }
            }
            if page.len() < count {
                break;
            }
            let fitting = limits.bytes.saturating_sub(bytes) / largest + 1;
            count = usize::try_from(fitting).unwrap_or(usize::MAX).min(LARGEST_PAGE);
        }
        Ok(entries)
    }
}
