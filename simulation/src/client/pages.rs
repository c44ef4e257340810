//! What a client does in a run with pages.

use std::io;

use cocache_core::transaction;

use super::Client;
use crate::{
    attempt::{Attempt, UnknownFate},
    history::Ending,
    pages::Pages,
    rule::Rule,
    units::Key,
    world::{KEYS, pause, row_tag},
};

impl Client {
    pub(super) async fn operate_on_pages(&self, pages: &Pages) {
        let (world, key) = (&self.world, self.world.pick(KEYS));
        match world.roll(0..=99) {
            0..15 => self.write_row_and_page(pages, key).await,
            // Only the row's TTL sees to this one, and through that to its page.
            15 if world.setup.short_ttl && !world.setup.grace && world.keeps(Rule::FreshInputs) => {
                let attempt = Attempt::new(world, &self.link, [key].into_iter());
                attempt.commit(true);
                attempt.end(Ending::Untold);
            }
            15..50 => self.read(&[key]).await,
            _ => self.read_page(pages, key).await,
        }
    }

    pub async fn read_page(&self, pages: &Pages, key: Key) {
        let began = self.world.now();
        self.record(&[key], began, pages.get(&key).await.map(|page| vec![page]));
    }

    async fn write_row_and_page(&self, pages: &Pages, key: Key) {
        let (world, attempt) =
            (&self.world, Attempt::new(&self.world, &self.link, [key].into_iter()));
        let unknown_fate = UnknownFate(Some(&attempt));
        let scope = transaction(async {
            let by_row = async {
                match self.tags.as_ref().filter(|_| world.one_in(2)) {
                    Some(tags) => tags.evict([row_tag(key)]).await,
                    None => self.cache.evict(&key).await,
                }
            };
            let (row, page) = tokio::join!(biased; by_row, pages.evict(&key));
            row.and(page).map_err(io::Error::other)?;
            pause(world.roll(0..=1) * world.latency(1000)).await;
            io::Result::Ok(attempt.commit(world.keeps_row()))
        });
        if scope.await.is_ok() {
            unknown_fate.dismiss();
            attempt.returned(true);
        }
    }
}
