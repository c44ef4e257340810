//! What the `cocache` program needs to look into Redis. It is here so that one crate knows the
//! format. None of it is public API.
#![allow(missing_debug_implementations, missing_docs, clippy::missing_errors_doc)]

mod entry;
mod journals;
mod master;
mod scan;
mod timeout;

use std::collections::BTreeSet;

use cocache_api::{CatalogEntry, CatalogStore, Error};

use self::timeout::delivery;
pub use self::{
    entry::{Content, Entry, InputState, RecordInfo, TagState},
    journals::Flusher,
    master::{Master, ServerInfo},
    scan::{Clear, Scan},
    timeout::TIMEOUT,
};
use crate::{
    RawBytes, Redis,
    connection::Timeout,
    store::RedisStore,
    topology::{Request, Script},
    wire::{Commands, RedisUrl, Reply, unexpected},
};

pub const CLEAR_CHANNEL: &str = crate::format::event::CLEAR_CHANNEL;
/// What the keys of tags start with.
pub const TAG_PREFIX: &str = "cocache::tag:";
/// What the keys of a test lease or a test event start with. No entry is ever stored there.
pub const PROBE_PREFIX: &str = "cocache::probe:";

/// Whether `url` names a user or a password, in whichever of its parts.
pub fn has_login(url: &str) -> Result<bool, Error> {
    Ok(RedisUrl::parse(url)?.credentials.is_some())
}

pub struct Admin(RedisStore<RawBytes>);

impl Admin {
    pub fn new(redis: &Redis) -> Self {
        Self(redis.with_codec(RawBytes).store_with(Timeout::store(TIMEOUT)))
    }

    pub async fn masters(&self) -> Result<Vec<Master>, Error> {
        let layout = self.0.router.layout_within(delivery()).await?;
        Ok(layout.masters().iter().map(|node| Master::new(node, &self.0.namespace)).collect())
    }

    pub async fn catalog(&self) -> Result<Vec<CatalogEntry>, Error> {
        self.0.catalog_entries().await
    }

    pub async fn announce(
        &self,
        entry: CatalogEntry,
        ttl: std::time::Duration,
    ) -> Result<(), Error> {
        self.0.announce(entry, ttl).await
    }

    /// The channels that anyone listens on, in any namespace. There are none if Redis does not say.
    pub async fn channels(&self) -> Result<BTreeSet<String>, Error> {
        let mut channels = BTreeSet::new();
        for master in self.masters().await? {
            channels.extend(master.channels().await?);
        }
        Ok(channels)
    }

    async fn master_of(&self, full_key: &str) -> Result<Master, Error> {
        let layout = self.0.router.layout_within(delivery()).await?;
        Ok(Master::new(layout.master(full_key.as_bytes()), &self.0.namespace))
    }

    /// Sends a command whose second word is its key.
    async fn ask(&self, words: &[&str]) -> Result<Reply, Error> {
        let reply = self.0.router.send(delivery(), &[Command(words)]).await.pop();
        reply.unwrap_or_else(|| Err(unexpected(words[0]))).map(|[reply]| reply)
    }
}

struct Command<'a>(&'a [&'a str]);

impl Request<1> for Command<'_> {
    fn key(&self) -> &[u8] {
        self.0[1].as_bytes()
    }

    fn write(&self, _: usize, _: Script, commands: &mut Commands) {
        commands.push(self.0);
    }
}
