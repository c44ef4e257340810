//! The journals in Redis, and their flushers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{DistributedCache, Error, ErrorKind, JournalStream, StreamId, Token};

use super::Admin;
use crate::{
    format::journal,
    store::scan::{self, Cursor},
    wire::{Reply, parsed, unexpected},
};

/// The holder of a stream's lease, which it has only while it writes a batch.
pub struct Flusher {
    pub token: Token,
    pub lease_left: Duration,
}

impl Admin {
    /// The streams of every journal that has been written, by its name.
    pub async fn journals(&self) -> Result<BTreeMap<String, Vec<StreamId>>, Error> {
        let start = self.full_key(&format!("{}{{", journal::PREFIX));
        let pattern = scan::starting_with(&start) + "}:meta";
        let (mut journals, mut next) = (BTreeMap::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let keys;
            (keys, next) = scan::step(&self.0.router, self.0.timeout, &pattern, cursor).await?;
            for key in keys.iter().filter_map(|key| str::from_utf8(key).ok()) {
                // A counter's key can end in the same way, but only after its stream's brace.
                let Some((stream, ":meta")) = key[start.len()..].split_once('}') else { continue };
                let Some((name, _)) = stream.rsplit_once(':') else { continue };
                if !journals.contains_key(name)
                    && let Some(count) = parsed::<u16>(&self.ask(&["HGET", key, "streams"]).await?)
                {
                    let streams = (0..count).map(|index| StreamId::new(name, index, count));
                    journals.insert(name.to_owned(), streams.collect());
                }
            }
        }
        Ok(journals)
    }

    pub fn stream(&self, id: &StreamId) -> Result<Arc<dyn JournalStream<Vec<u8>>>, Error> {
        self.0
            .journal(id.clone())
            .ok_or_else(|| Error::new(ErrorKind::Unsupported, "journals need leases"))
    }

    pub async fn flusher(&self, id: &StreamId) -> Result<Option<Flusher>, Error> {
        let meta = journal::Keys::new(&self.0.namespace, id).meta;
        let Reply::Array(lease) = self.ask(&["HMGET", &meta, "holder", "until"]).await? else {
            return Err(unexpected("HMGET"));
        };
        // What is no token only keeps flushers of format 2 off.
        let Some((token, until)) =
            lease.first().and_then(parsed).zip(lease.get(1).and_then(parsed))
        else {
            return Ok(None);
        };
        let now = self.master_of(&meta).await?.time().await?;
        let lease_left = Duration::from_micros(until).checked_sub(now);
        Ok(lease_left.map(|lease_left| Flusher { token, lease_left }))
    }
}
