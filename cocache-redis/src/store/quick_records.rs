//! Reads the usual record with plain commands, which cost Redis a quarter of a script.
//!
//! That leaves to the script what they cannot do: a key of another type, a damaged record, and keeping a
//! large value off the connection for small ones.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use cocache_api::{Error, ErrorKind};

use super::read::SMALL;
use crate::{
    topology::{Request, Script},
    wire::{Commands, Reply, outcome, parsed},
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

/// What the script would have answered, unless it is needed.
pub(super) fn as_from_script(replies: [Reply; 3]) -> Option<Reply> {
    let [Reply::Array(fields), pttl, Reply::Array(time)] = replies else { return None };
    let [id, value, version, tags, fresh_until, stored_at] = fields.try_into().ok()?;
    if id == Reply::Nil {
        return Some(Reply::Array(vec![word("nothing")]));
    }
    let [seconds, micros] = &time[..] else { return None };
    let number = |reply| i64::try_from(parsed::<u64>(reply)?).ok();
    let now = number(seconds)?.checked_mul(1000)?.checked_add(number(micros)? / 1000)?;
    let fresh_for = match number(&fresh_until)? {
        0 => word("ever"),
        until => Reply::Int(until - now),
    };
    let age = Reply::Int(now - number(&stored_at)?);
    let is_whole = [&value, &version, &tags].iter().all(|it| matches!(it, Reply::BulkString(_)))
        && matches!(&id, Reply::BulkString(id) if is_token(id));
    is_whole
        .then(|| Reply::Array(vec![word("record"), value, tags, id, version, fresh_for, pttl, age]))
}

/// The same for a plain entry's value and `PTTL`.
pub(super) fn plain_as_from_script((value, pttl): (Vec<u8>, i64)) -> Reply {
    Reply::Array(vec![word("plain"), Reply::BulkString(value), Reply::Int(pttl)])
}

fn word(word: &str) -> Reply {
    Reply::SimpleString(word.to_owned())
}

fn is_token(text: &[u8]) -> bool {
    text.len() == 32 && text.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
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
