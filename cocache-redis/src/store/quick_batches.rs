//! Reads a batch with one `MGET`, which halves its commands.
//!
//! `MGET` cannot bound the size of its reply. So a cache uses it only after its batches have brought small
//! values, and not for a long while after it has read a large one.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use cocache_api::ErrorKind;

use super::read::{Reading, SMALL, Stored, ValueReader, stored};
use crate::{
    connection::{Delivery, Lane},
    topology::{Request, Router, Script},
    wire::{Commands, Reply},
};

/// With fewer keys there is little to gain.
const SMALLEST_BATCH: usize = 8;
/// How many small values batches have to bring before `MGET` is used: at first, and after a large one.
const AT_FIRST: usize = 64;
const AFTER_A_LARGE_VALUE: usize = 100_000;

/// One command of a batch.
enum Part<'a> {
    Values(&'a [Arc<str>]),
    Ttl(&'a str),
}

impl Request<1> for Part<'_> {
    fn key(&self) -> &[u8] {
        match self {
            Self::Values(keys) => keys[0].as_bytes(),
            Self::Ttl(key) => key.as_bytes(),
        }
    }

    fn write(&self, _: usize, _: Script, commands: &mut Commands) {
        match self {
            Self::Values(keys) => {
                let keys = keys.iter().map(|key| key.as_bytes());
                commands.push_words([&b"MGET"[..]].into_iter().chain(keys));
            }
            Self::Ttl(key) => commands.push(&["PTTL", key]),
        }
    }
}

/// What one cache has learnt from its batches.
pub(crate) struct QuickBatches {
    small_values_needed: AtomicUsize,
    /// The user has no right to `MGET`, or a proxy takes it for the keys of one shard only.
    is_refused: AtomicBool,
}

impl Default for QuickBatches {
    fn default() -> Self {
        Self { small_values_needed: AT_FIRST.into(), is_refused: false.into() }
    }
}

impl QuickBatches {
    pub(super) fn suit(keys: &[Arc<str>], router: &Router, how: Reading) -> bool {
        keys.len() >= SMALLEST_BATCH && !how.by_script && !router.keeps_slots_apart()
    }

    /// [`ValueReader::read`], except that a key of another type reads as empty.
    pub(super) async fn read(
        &self,
        reader: &ValueReader,
        keys: &[Arc<str>],
        how: Reading,
    ) -> Vec<Stored> {
        let is_usable =
            self.small_values_needed.load(Relaxed) == 0 && !self.is_refused.load(Relaxed);
        let values = if is_usable { self.mget(&reader.router, keys, how).await } else { None };
        match values {
            Some(values) => values,
            None => reader.read(keys, how).await,
        }
    }

    /// `None` if the server does not take it.
    async fn mget(&self, router: &Router, keys: &[Arc<str>], how: Reading) -> Option<Vec<Stored>> {
        let ttls = keys.iter().map(|key| Part::Ttl(key));
        let parts: Vec<_> = [Part::Values(keys)].into_iter().chain(ttls).collect();
        let mut replies =
            router.send(Delivery::new(Lane::Reads, how.timeout), &parts).await.into_iter();
        match replies.next()? {
            Ok([Reply::Array(values)]) if values.len() == keys.len() => {
                let both = values.into_iter().zip(replies);
                Some(both.map(|(value, ttl)| ttl.and_then(|[ttl]| stored([value, ttl]))).collect())
            }
            Err(error) if replies.all(|ttl| ttl.is_err()) => Some(vec![Err(error); keys.len()]),
            _ => {
                self.is_refused.store(true, Relaxed);
                None
            }
        }
    }

    /// Call it with the size of each plain entry that the cache reads, in whatever way.
    pub(super) fn note_size(&self, bytes: usize) {
        if bytes > SMALL {
            self.small_values_needed.store(AFTER_A_LARGE_VALUE, Relaxed);
        }
    }

    /// A batch that has failed may have been too large to arrive. An entry that says "missing" shows nothing.
    pub(super) fn learn_from(&self, batch: &[Stored], is_missing: impl Fn(&[u8]) -> bool) {
        let may_be_large = |entry: &Stored| match entry {
            Ok(entry) => entry.as_ref().is_some_and(|(bytes, _)| bytes.len() > SMALL),
            Err(error) => matches!(error.kind(), ErrorKind::Timeout | ErrorKind::TooLarge),
        };
        if batch.iter().any(may_be_large) {
            return self.small_values_needed.store(AFTER_A_LARGE_VALUE, Relaxed);
        }
        let values = || batch.iter().flatten().flatten().filter(|(it, _)| !is_missing(it)).count();
        let fewer = |needed: usize| (needed > 0).then(|| needed.saturating_sub(values()));
        let _ = self.small_values_needed.fetch_update(Relaxed, Relaxed, fewer);
    }
}
