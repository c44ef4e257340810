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

pub(crate) struct ValueReader {
    router: Arc<Router>,
    /// Set once the server has turned out not to allow `GETRANGE`.
    reads_whole: AtomicBool,
}

impl ValueReader {
    pub(crate) fn new(router: Arc<Router>) -> Self {
        Self { router, reads_whole: AtomicBool::new(false) }
    }

    pub(super) async fn read(&self, keys: &[Arc<str>], timeout: Timeout) -> Vec<Stored> {
        let whole = self.reads_whole.load(Relaxed);
        let mut values = self.send(keys, whole, Delivery::new(Lane::Reads, timeout)).await;
        if !whole && values.iter().any(needs_second_read) {
            Box::pin(self.read_again(keys, &mut values, timeout)).await;
        }
        values
    }

    /// A request of its own for each, so that one slow value holds up as few others as possible.
    pub(super) async fn read_large(&self, key: &Arc<str>, timeout: Timeout) -> Stored {
        let delivery = Delivery::new(Lane::LargeReads, timeout);
        let value = self.send(std::slice::from_ref(key), true, delivery).await.pop();
        value.unwrap_or(Ok(None)).map_err(of_large_read)
    }

    async fn read_again(&self, keys: &[Arc<str>], values: &mut [Stored], timeout: Timeout) {
        let again = keys.iter().zip(values).filter(|(_, value)| needs_second_read(value));
        join_all(again.map(|(key, value)| async move {
            if value.is_err() && !self.reads_whole.swap(true, Relaxed) {
                tracing::warn!(
                    "Redis does not allow GETRANGE (the right `+getrange`), so small reads can wait behind large ones"
                );
            }
            *value = match value {
                Ok(Some((head, _))) if !head.is_empty() => self.read_large(key, timeout).await,
                _ => {
                    let delivery = Delivery::new(Lane::Reads, timeout);
                    self.send(std::slice::from_ref(key), true, delivery).await.pop().unwrap_or(Ok(None))
                }
            };
        }))
        .await;
    }

    async fn send(&self, keys: &[Arc<str>], whole: bool, delivery: Delivery<'_>) -> Vec<Stored> {
        let reads: Vec<_> = keys.iter().map(|key| Read { key, whole }).collect();
        let stored = |replies: Result<[Reply; 2], Error>| match replies? {
            // A PTTL of -2 means that the key is empty, or went between the two commands.
            [Reply::Null, _] | [_, Reply::Integer(-2 | 0)] => Ok(None),
            [Reply::BulkString(bytes), Reply::Integer(pttl)] => Ok(Some((bytes, pttl))),
            _ => Err(unexpected("GET")),
        };
        self.router.send(delivery, &reads).await.into_iter().map(stored).collect()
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
