//! What a client does in a run with derived values.

use std::sync::Arc;

use cocache_api::{CacheEvictedEventBus, Tick};
use cocache_core::{CoherentCache, Error, fresh};
use futures_util::future::join_all;

use super::{Client, SLOW, Strategy};
use crate::{
    derived::Derived,
    rule::Rule,
    units::{Key, Row},
    world::{KEYS, pause},
};

impl Client {
    /// Mostly a read. The two races are too narrow for chance alone to arrange often.
    pub(super) async fn operate_on_derived(&self, derived: &Derived, key: Key) {
        match self.world.pick(8) {
            0 => self.write_during_a_check(derived, key).await,
            1 | 2 if self.world.setup.fresh => self.read_during_a_write(derived, key).await,
            _ => self.read_derived(derived, key).await,
        }
    }

    /// Changes a row while the store is asked whether its stored page still counts.
    async fn write_during_a_check(&self, derived: &Derived, key: Key) {
        let read = async || {
            let began = self.world.now();
            self.record_as(true, &[key], began, derived.pages.get_many(&[key]).await);
        };
        read().await;
        pause(30).await;
        self.cache.clear_local();
        derived.pages.clear_local();
        let write = async {
            self.world.pause(0..=40).await;
            self.change(&[key], async |_| self.cache.evict(&key).await).await;
        };
        tokio::join!(biased; read(), write);
        read().await;
    }

    /// Loads a row slowly behind its fence, and reads its page once the write has committed.
    async fn read_during_a_write(&self, derived: &Derived, key: Key) {
        let read_row = async |_| {
            self.world.pause(0..=60).await;
            self.read_with_loader(key, SLOW).await;
        };
        let read_page = async |_| {
            self.world.pause(60..=100).await;
            self.read_derived(derived, key).await;
        };
        let (keys, rows, pages) = ([key], (0..3).map(read_row), (0..4).map(read_page));
        tokio::join!(biased; self.fenced(&keys, Strategy::SlowUpdate), join_all(rows), join_all(pages));
    }

    async fn read_derived(&self, derived: &Derived, key: Key) {
        let (world, began) = (&self.world, self.world.now());
        let cache = if world.one_in(3) { &derived.books } else { &derived.pages };
        if world.setup.fresh && world.one_in(2) {
            let Some(read) = self.read_fresh_page(derived, cache, key).await else { return };
            let rows = read.map(|row| vec![row]);
            self.record_fresh(&[key], began, &rows);
            return self.record_as(true, &[key], began, rows);
        }
        // With only the flag of its second read, a load that has yet to take that looks current to all.
        let shares = !world.keeps(Rule::WaitersCheckFlags)
            || (!world.keeps(Rule::EveryFlag)
                && (derived.is_between_reads(key) || !self.has_shared_read(KEYS + key)))
            || (!world.keeps(Rule::UncachedHasFlags) && world.state().fenced.contains(&key));
        let is_joined =
            shares || (!world.keeps(Rule::UncachedHasFlags) && self.has_shared_read(KEYS + key));
        let keys =
            if is_joined || !world.one_in(6) { vec![key] } else { vec![key, (key + 1) % KEYS] };
        let rows = if is_joined {
            self.shared_read(KEYS + key, &derived.pages, key).await.map(|row| vec![row])
        } else {
            cache.get_many(&keys).await
        };
        self.record_as(true, &keys, began, rows);
    }

    pub async fn read_all_derived(&self, derived: &Derived) {
        for cache in [&derived.books, &derived.pages] {
            let (keys, began): (Vec<_>, _) = ((0..KEYS).collect(), self.world.now());
            self.record_as(true, &keys, began, cache.get_many(&keys).await);
        }
    }

    /// Without either rule, it catches up and lets the running render pass, as a fresh read does. `None` if that fails.
    async fn read_fresh_page(
        &self,
        derived: &Derived,
        cache: &CoherentCache<Key, Row>,
        key: Key,
    ) -> Option<Result<Option<Arc<Row>>, Error>> {
        let world = &self.world;
        if world.keeps(Rule::FreshSpreads) && world.keeps(Rule::NextLoadSpreads) {
            return Some(fresh(cache.get(&key)).await);
        }
        let running = derived.render_of(key);
        self.link.catch_up("page", Tick::now()).await.ok()?;
        while running.as_ref().is_some_and(|render| render.strong_count() > 0) {
            pause(1).await;
        }
        let is_plain = !world.keeps(Rule::FreshSpreads) || derived.render_of(key).is_some();
        Some(if is_plain {
            derived.pages.get(&key).await
        } else {
            fresh(derived.pages.get(&key)).await
        })
    }
}
