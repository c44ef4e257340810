//! Reads the usual record with plain commands, which cost Redis a quarter of a script.
//!
//! That leaves to the script what they cannot do: a key of another type, a damaged record, and keeping a
//! large value off the connection for small ones.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use cocache_api::{Error, ErrorKind};

use super::read::SMALL;
use crate::{
    topology::{Request, Script},
    wire::{Commands, Reply, outcome},
};

/// Where one key has needed the script, others are likely to. So many reads then go straight to it.
const AFTER_A_PLAIN_ENTRY: u32 = 32;
const AFTER_A_LARGE_RECORD: u32 = 10_000;

pub(super) struct ReadRecord<'a>(pub(super) &'a str);

impl Request<3> for ReadRecord<'_> {
    fn key(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn write(&self, command: usize, _: Script, commands: &mut Commands) {
        let key = self.0;
        match command {
            0 => commands.push(&[
                "HMGET",
                key,
                "id",
                "value",
                "version",
                "tags",
                "fresh_until",
                "stored_at",
            ]),
            1 => commands.push(&["PTTL", key]),
            _ => commands.push(&["TIME"]),
        }
    }
}

/// How many of a cache's next reads go straight to the script.
#[derive(Default)]
pub(crate) struct ScriptReads {
    left: AtomicU32,
    has_warned: AtomicBool,
}

impl ScriptReads {
    pub(super) fn take_one(&self) -> bool {
        self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub(super) fn warn_of_hstrlen(&self) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "Redis does not allow HSTRLEN (the right `+hstrlen`), so a large record holds up the server while it is read"
            );
        }
    }

    /// A record that is too large to arrive looks like an outage. The script tells the two apart.
    pub(super) fn learn_from_failure(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Denied) {
            self.left.fetch_max(AFTER_A_LARGE_RECORD, Relaxed);
        }
    }

    pub(super) fn learn_from(&self, reply: &Reply) {
        let reads = match outcome(reply) {
            Some(("large", _)) => AFTER_A_LARGE_RECORD,
            Some(("record", [Reply::BulkString(value), Reply::BulkString(tags), ..]))
                if value.len() + tags.len() > SMALL =>
            {
                AFTER_A_LARGE_RECORD
            }
            Some(("plain", _)) => AFTER_A_PLAIN_ENTRY,
            _ => return,
        };
        self.left.fetch_max(reads, Relaxed);
    }
}
