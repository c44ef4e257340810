//! Runs without faults, in which every hit is audited: racing writes must raise no alarm, and a
//! commit that the cache is never told of must raise one.

use std::{sync::Arc, time::Duration};

use cocache_core::Audit;

use crate::{
    client::Client,
    history::Millis,
    rule::Rule,
    world::{KEYS, Row, World, pause},
};

/// Far below the default, or no key of this busy fleet would ever stay quiet for that long.
const SETTLING_TIME: Millis = 200;
/// Enough for several tries, since a load can be slow or fail.
const PATIENCE: Millis = 60_000;

pub fn of_every_hit(world: &Arc<World>) -> Audit<Row> {
    let settling_time = if world.keeps(Rule::Settling) { SETTLING_TIME } else { 1 };
    let world = Arc::clone(world);
    Audit::with_comparison(1.0, |cached: &Row, current| cached.version == current.version)
        .settling_time(Duration::from_millis(settling_time))
        .max_loads_per_second(1000)
        .on_stale(move |stale| world.state().history.alarms.push(stale.to_string()))
}

/// Takes the alarm that this raises out of the history, so that only false ones are left.
pub async fn forget_an_eviction(world: &World, client: &Client) {
    let (key, earlier) = (world.pick(KEYS), world.state().history.alarms.len());
    let hits = client.cache.stats().local_hits;
    while client.cache.stats().local_hits == hits {
        client.read(&[key]).await;
    }
    world.commit(key, true);
    let deadline = world.millis() + PATIENCE;
    while world.state().history.alarms.len() == earlier && world.millis() < deadline {
        client.read(&[key]).await;
        pause(100).await;
    }
    let history = &mut world.state().history;
    if history.alarms.drain(earlier..).count() == 0 {
        history.failures.push(format!("an audit that missed a forgotten eviction of {key}"));
    }
}
