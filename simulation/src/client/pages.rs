//! Pages whose loads read the rows' cache. A page is a copy of its row, so the checker holds a read
//! of either to the same promises.

use std::{io, sync::Arc, time::Duration};

use cocache_core::{BoxError, CoherentCache, Error, transaction};

use super::Client;
use crate::{
    attempt::{Attempt, UnknownFate},
    history::{Ending, Key},
    link::Link,
    rule::Rule,
    world::{FENCE_TTL, KEYS, Row, World, pause, row_tag},
};

pub(super) type Pages = CoherentCache<Key, Row>;

pub(super) async fn start(
    world: &Arc<World>,
    link: &Link,
    rows: &CoherentCache<Key, Row>,
) -> Result<Pages, Error> {
    let shared = (Arc::clone(world), rows.clone());
    CoherentCache::builder("page")
        .store(Arc::new(link.clone()))
        .bus(Arc::new(link.clone()))
        .source(move |key| render(Arc::clone(&shared.0), shared.1.clone(), key))
        .clock(world.clock)
        .seed(world.roll(0..=u64::MAX))
        .fence_ttl(Duration::from_millis(FENCE_TTL))
        .build()
        .await
}

/// Without either rule, the row is read in a task of its own, which is outside the load.
async fn render(
    world: Arc<World>,
    rows: CoherentCache<Key, Row>,
    key: Key,
) -> Result<Option<Row>, BoxError> {
    // This makes the read fresh from outside, so that only the limits are taken out.
    if !world.keeps(Rule::InputLimits) {
        rows.clear_local();
    }
    let read = async move { rows.get(&key).await };
    let is_inside = world.keeps(Rule::FreshInputs) && world.keeps(Rule::InputLimits);
    let row = if is_inside { read.await } else { tokio::spawn(read).await? };
    Ok(row?.map(Arc::unwrap_or_clone))
}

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
