//! How a write gets into the history.

use std::sync::Arc;

use cocache_api::CacheStore;
use cocache_core::Tag;
use futures_util::FutureExt;

use crate::{
    history::{Ending, Write},
    link::Link,
    units::{Key, Version},
    world::{PREFIX, World},
};

/// The history's records of one write, one for each of its keys.
#[derive(Clone)]
pub struct Attempt {
    world: Arc<World>,
    records: std::ops::Range<usize>,
}

impl Attempt {
    pub fn new(world: &Arc<World>, link: &Link, keys: impl Iterator<Item = Key>) -> Self {
        let writes = &mut world.state().history.writes;
        let first = writes.len();
        writes.extend(keys.map(|key| Write { instance: link.id, key, ..Write::default() }));
        Self { world: Arc::clone(world), records: first..writes.len() }
    }

    pub fn each(&self, edit: impl FnMut(&mut Write)) {
        self.world.state().history.writes[self.records.clone()].iter_mut().for_each(edit);
    }

    /// Returns the last key's version.
    pub fn commit(&self, exists: bool) -> Version {
        let mut version = 0;
        for record in self.records.clone() {
            let key = self.world.state().history.writes[record].key;
            version = self.world.commit(key, exists);
            self.world.state().history.writes[record].commit = Some((version, self.world.millis()));
        }
        version
    }

    /// Notes whether the store has a token for the write's `tag` right now, or else for which keys it
    /// has an entry.
    pub fn note_exposure(&self, tag: Option<&Tag>) {
        let store = self.world.store();
        let has_token = tag.map(|tag| {
            self.world.state().server.tokens.contains_key(&*format!("cocache::tag:{tag}"))
        });
        self.each(|write| {
            let key = format!("{PREFIX}{}", write.key);
            let has_entry = matches!(store.get(&key).now_or_never(), Some(Ok(Some(_))));
            write.exposed = has_token.unwrap_or(has_entry);
        });
    }

    pub fn end(&self, ending: Ending) {
        self.each(|write| write.ending = Some((ending, self.world.millis())));
    }

    pub fn returned(&self, applied: bool) {
        let now = self.world.now();
        self.each(|write| write.returned = Some(now));
        self.end(if applied { Ending::Applied } else { Ending::Queued });
    }
}

/// Records the moment at which a fenced write failed or was dropped.
pub struct UnknownFate<'a>(pub Option<&'a Attempt>);

impl UnknownFate<'_> {
    pub fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for UnknownFate<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.0 {
            attempt.end(Ending::UnknownFate);
        }
    }
}
