//! Reads values, so that a small one never waits behind a large one.
//!
//! The size of a value is not known until it is read. So a read asks for its first 64 KiB, and a
//! value that turns out longer is read again, whole, on a connection for large replies.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use cocache_api::{Error, ErrorKind};
use futures_util::future::join_all;
use smallvec::SmallVec;

use super::script::Lua;
use crate::{
    connection::{Delivery, Lane, Timeout},
    topology::{Request, Router, Script},
    wire::{Commands, Reply, unexpected},
};

/// The size of the largest value that counts as small. `key.lua` has it too.
pub(super) const SMALL: usize = 64 << 10;
/// As an index, so that one byte more than that is read.
const LAST_INDEX: &str = "65536";

/// A value and its `PTTL`, unless the key is empty.
pub(super) type Stored = Result<Option<(Vec<u8>, i64)>, Error>;

/// Two plain commands, which cost far less than a script or a transaction. If the key changes
/// between them, its event follows.
struct Read<'a> {
    key: &'a str,
    whole: bool,
}

impl Request<2> for Read<'_> {
    fn key(&self) -> &[u8] {
        self.key.as_bytes()
    }

    fn write(&self, command: usize, _: Script, commands: &mut Commands) {
        match (command, self.whole) {
            (0, true) => commands.push(&["GET", self.key]),
            (0, false) => commands.push(&["GETRANGE", self.key, "0", LAST_INDEX]),
            _ => commands.push(&["PTTL", self.key]),
        }
    }
}

/// Lua copies and hashes each string that it is given, so it takes a large value only if it has to.
static READ: Lua = Lua::new(
    "local value = ARGV[1] and redis.pcall('GETRANGE', KEYS[1], 0, ARGV[1])
    if type(value) ~= 'string' then
      value = redis.call('GET', KEYS[1])
      value = value and ARGV[1] and string.sub(value, 1, ARGV[1] + 1) or value
    end
    return { value, redis.call('PTTL', KEYS[1]) }",
);

/// The same in a script, which a proxy does not send to a replica.
struct ReadByScript<'a>(Read<'a>);

impl Request<1> for ReadByScript<'_> {
    fn key(&self) -> &[u8] {
        self.0.key()
    }

    fn write(&self, _: usize, script: Script, commands: &mut Commands) {
        let last = (!self.0.whole).then_some(LAST_INDEX.as_bytes());
        READ.call(script, &[self.key()], last, commands);
    }
}

/// How a store reads.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) timeout: Timeout,
    pub(super) by_script: bool,
}

pub(crate) struct ValueReader {
    pub(super) router: Arc<Router>,
    /// Set once the server has turned out not to allow `GETRANGE`.
    reads_whole: AtomicBool,
}

impl ValueReader {
    pub(crate) fn new(router: Arc<Router>) -> Self {
        Self { router, reads_whole: AtomicBool::new(false) }
    }

    pub(super) async fn read(&self, keys: &[Arc<str>], how: Reading) -> Vec<Stored> {
        let whole = self.reads_whole.load(Relaxed);
        let mut values = self.send(keys, whole, Lane::Reads, how).await;
        if !whole && values.iter().any(needs_second_read) {
            Box::pin(self.read_again(keys, &mut values, how)).await;
        }
        values
    }

    /// A request of its own for each, so that one slow value holds up as few others as possible.
    pub(super) async fn read_large(&self, key: &Arc<str>, how: Reading) -> Stored {
        let value = self.send(std::slice::from_ref(key), true, Lane::LargeReads, how).await.pop();
        value.unwrap_or(Ok(None)).map_err(of_large_read)
    }

    async fn read_again(&self, keys: &[Arc<str>], values: &mut [Stored], how: Reading) {
        let again = keys.iter().zip(values).filter(|(_, value)| needs_second_read(value));
        join_all(again.map(|(key, value)| async move {
            if value.is_err() && !self.reads_whole.swap(true, Relaxed) {
                tracing::warn!(
                    "Redis does not allow GETRANGE (the right `+getrange`), so small reads can wait behind large ones"
                );
            }
            *value = match value {
                Ok(Some((head, _))) if !head.is_empty() => self.read_large(key, how).await,
                _ => {
                    self.send(std::slice::from_ref(key), true, Lane::Reads, how).await.pop().unwrap_or(Ok(None))
                }
            };
        }))
        .await;
    }

    async fn send(&self, keys: &[Arc<str>], whole: bool, lane: Lane, how: Reading) -> Vec<Stored> {
        let delivery = Delivery::new(lane, how.timeout);
        let reads = keys.iter().map(|key| Read { key, whole });
        if !how.by_script {
            let reads: SmallVec<[_; 1]> = reads.collect();
            let replies = self.router.send(delivery, &reads).await;
            return replies.into_iter().map(|replies| stored(replies?)).collect();
        }
        let reads: Vec<_> = reads.map(ReadByScript).collect();
        let replies = Box::pin(self.router.send(delivery, &reads)).await;
        let both = |reply: Result<[Reply; 1], Error>| match reply? {
            [Reply::Array(both)] => stored(both.try_into().map_err(|_| unexpected("GET"))?),
            _ => Err(unexpected("GET")),
        };
        replies.into_iter().map(both).collect()
    }
}

pub(super) fn stored(replies: [Reply; 2]) -> Stored {
    match replies {
        // A PTTL of -2 means that the key is empty, or went between the two commands.
        [Reply::Nil, _] | [_, Reply::Int(-2 | 0)] => Ok(None),
        [Reply::BulkString(bytes), Reply::Int(pttl)] => Ok(Some((bytes, pttl))),
        _ => Err(unexpected("GET")),
    }
}

/// The server has just answered on another connection, so a timeout is no outage.
pub(super) fn of_large_read(error: Error) -> Error {
    if error.kind() != ErrorKind::Timeout {
        return error;
    }
    Error::new(ErrorKind::TooLarge, format!("a large value did not arrive: {}", error.cause()))
}

fn needs_second_read(head: &Stored) -> bool {
    match head {
        // `GETRANGE` gives no bytes for an empty key too, and that may have been set since.
        Ok(value) => value.as_ref().is_some_and(|(head, _)| head.is_empty() || head.len() > SMALL),
        Err(error) => {
            matches!(error.kind(), ErrorKind::Denied | ErrorKind::Refused)
                && error.cause().to_string().to_lowercase().contains("getrange")
        }
    }
}
