//! Runs without faults, in which every hit is audited: racing writes must raise no alarm, and a
//! commit that the cache is never told of must raise one.

use std::{sync::Arc, time::Duration};

use cocache_core::Audit;

use crate::{
    rule::Rule,
    units::{Millis, Row},
    world::World,
};

/// Far below the default, or no key of this busy fleet would ever stay quiet for that long.
const SETTLING_TIME: Millis = 200;

pub fn of_every_hit(world: &Arc<World>) -> Audit<Row> {
    let settling_time = if world.keeps(Rule::Settling) { SETTLING_TIME } else { 1 };
    let world = Arc::clone(world);
    Audit::with_comparison(1.0, |cached: &Row, current| cached.version == current.version)
        .settling_time(Duration::from_millis(settling_time))
        .max_loads_per_second(1000)
        .on_stale(move |stale| world.state().history.alarms.push(stale.to_string()))
}
