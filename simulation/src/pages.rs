//! Pages whose loads read the rows' cache. A page is a copy of its row, so the checker holds a read
//! of either to the same promises.

use std::{sync::Arc, time::Duration};

use cocache_core::{BoxError, CoherentCache, Error};

use crate::{
    link::Link,
    rule::Rule,
    units::{Key, Row},
    world::{FENCE_TTL, World},
};

pub type Pages = CoherentCache<Key, Row>;

pub async fn start_pages(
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
