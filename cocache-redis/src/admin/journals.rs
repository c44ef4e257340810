//! The journals in Redis, their flushers and their dead letters.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{DistributedCache, Error, ErrorKind, JournalStream, Position, StreamId};

use super::Admin;
use crate::{
    format::journal,
    store::scan::{self, Cursor},
    wire::{Reply, field, parsed, text, unexpected},
};

const LETTERS_PER_PAGE: &str = "100";

/// The holder of a stream's lease, which it has only while it writes a batch.
pub struct Flusher {
    pub token: String,
    pub lease_left: Duration,
}

pub struct DeadLetter {
    pub position: Position,
    /// The key and the update, as the codec wrote them.
    pub update: Vec<u8>,
    /// Whether it adds to a shared counter, and so cannot overwrite anything.
    pub is_increment: bool,
    pub reason: String,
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
        let [_, meta, _] = journal::keys(&self.0.namespace, id);
        let Reply::Array(lease) = self.ask(&["HMGET", &meta, "holder", "until"]).await? else {
            return Err(unexpected("HMGET"));
        };
        let Some((token, until)) = lease.first().and_then(text).zip(lease.get(1).and_then(parsed))
        else {
            return Ok(None);
        };
        let now = self.master_of(&meta).await?.time().await?;
        let lease_left = Duration::from_micros(until).checked_sub(now);
        Ok(lease_left.map(|lease_left| Flusher { token: token.to_owned(), lease_left }))
    }

    /// Some of those after a position, which is none only at the end.
    pub async fn dead_letters(
        &self,
        id: &StreamId,
        after: Position,
    ) -> Result<Vec<DeadLetter>, Error> {
        let [_, _, dead] = journal::keys(&self.0.namespace, id);
        let range = ["XRANGE", &dead, &format!("({after}"), "+", "COUNT", LETTERS_PER_PAGE];
        let letters = match self.ask(&range).await? {
            Reply::Array(page) => page.iter().map(dead_letter).collect(),
            _ => None,
        };
        letters.ok_or_else(|| unexpected("XRANGE"))
    }
}

fn dead_letter(reply: &Reply) -> Option<DeadLetter> {
    let Reply::Array(parts) = reply else { return None };
    let [position, fields] = &parts[..] else { return None };
    Some(DeadLetter {
        position: parsed(position)?,
        update: match field(fields, "u") {
            Some(Reply::BulkString(bytes)) => bytes.clone(),
            _ => Vec::new(),
        },
        is_increment: field(fields, "k").is_some(),
        reason: field(fields, "r").and_then(text).unwrap_or_default().to_owned(),
    })
}
