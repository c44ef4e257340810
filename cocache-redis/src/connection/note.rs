//! Judges a server by its data, since a proxy can hide who it is.
//!
//! An instance keeps a *note* on each master: a counter that it raises after each of its changes, on the
//! same connection, and with each heartbeat. A replica gets writes in their order. So a note that has
//! gone back means that writes were lost, and one that a plain read finds too low means that reads come
//! from a replica.
//!
//! Whoever notices a loss gives the server's *history* a new number. That is a part of the server's name,
//! so markers, journals and followers take the server for a new one, as after a failover in plain view.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
};

use cocache_api::Error;
use parking_lot::Mutex;

use crate::{
    format::{marker, namespace::Namespace},
    wire::{Commands, Connection, Reply},
};

/// In ms. A note has to outlast an outage, and a history the longest pause of a whole fleet.
pub(super) const NOTE_LIFE: &str = "3600000";
const HISTORY_LIFE: &str = "2592000000";

/// A way to send commands during an examination.
pub(super) trait Ask: Send {
    fn ask(&mut self, commands: Commands)
    -> impl Future<Output = Result<Vec<Reply>, Error>> + Send;
}

impl Ask for Connection {
    async fn ask(&mut self, commands: Commands) -> Result<Vec<Reply>, Error> {
        Self::ask(self, commands).await
    }
}

pub(super) struct Note {
    pub(super) namespace: Namespace,
    /// The hash tag that puts its keys on their master.
    pub(super) tag: u32,
    pub(super) key: String,
    /// One on the same master that is never set.
    pub(super) unused_key: String,
    /// The highest count that the server has acknowledged.
    highest: AtomicI64,
    fate: Mutex<Fate>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Intact,
    /// Its key has vanished: with other writes, or because a full server has made room.
    Gone,
    Lost,
}

/// What the script is told. See `note.lua`.
#[derive(Default)]
pub(super) struct Expectation {
    pub(super) highest: i64,
    pub(super) history: i64,
    pub(super) has_lost: bool,
    pub(super) uptime: Option<u32>,
}

impl Note {
    /// With a key of its own, so that replies about an earlier note cannot be taken for this one's.
    pub(super) fn new(namespace: Namespace, tag: u32) -> Arc<Self> {
        let name = format!("note:{:016x}", RandomState::new().hash_one(()));
        let key = namespace.apply(&marker::key(tag, &name)).into_owned();
        let unused_key = namespace.apply(&marker::unused_key(tag)).into_owned();
        let (highest, fate) = (0.into(), Fate::Intact.into());
        Arc::new(Self { namespace, tag, key, unused_key, highest, fate })
    }

    pub(super) fn successor(&self) -> Arc<Self> {
        Self::new(self.namespace.clone(), self.tag)
    }

    /// Any count that is asked for from now on has to be higher.
    pub(super) fn highest(&self) -> i64 {
        self.highest.load(SeqCst)
    }

    pub(super) fn fate(&self) -> Fate {
        *self.fate.lock()
    }

    pub(super) fn set_lost(&self) {
        *self.fate.lock() = Fate::Lost;
    }

    /// Takes a count that was asked for when the highest was `before`. Returns whether it is the first to
    /// show a loss.
    pub(super) fn record(&self, before: i64, count: i64) -> bool {
        self.highest.fetch_max(count, SeqCst);
        let mut fate = self.fate.lock();
        let is_news = count <= before && *fate == Fate::Intact;
        if is_news {
            *fate = if count == 1 { Fate::Gone } else { Fate::Lost };
        }
        is_news && count > 1
    }

    /// Runs `note.lua` on the server that calls itself `process`.
    pub(super) fn script(&self, process: &str, expected: &Expectation) -> Commands {
        let history = marker::key(self.tag, &format!("history:{process}"));
        let history = self.namespace.apply(&history);
        Commands::of(&[&[
            "EVAL",
            include_str!("note.lua"),
            "2",
            &self.key,
            &history,
            NOTE_LIFE,
            HISTORY_LIFE,
            &expected.highest.to_string(),
            &expected.history.to_string(),
            if expected.has_lost { "1" } else { "0" },
            &expected.uptime.map(|uptime| uptime.to_string()).unwrap_or_default(),
        ]])
    }
}

/// The count and the history in the script's reply.
pub(super) fn read_reply(reply: &Reply) -> Option<(i64, i64)> {
    let Reply::Array(parts) = reply else { return None };
    let [Reply::Int(count), Reply::Int(history)] = parts[..] else { return None };
    Some((count, history))
}
