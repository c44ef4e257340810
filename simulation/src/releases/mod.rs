//! Two releases whose value types differ, on one store of JSON.
//!
//! Every field of a profile follows from its version. So however old an answer is, the checker can
//! tell whether the source ever had it.

mod profile;
mod store;

use std::{io, sync::Arc};

use cocache_core::{CoherentCache, Error};

use self::{
    profile::{New, Old, Profile},
    store::JsonLink,
};
use crate::{
    history::ProfileRead,
    link::Link,
    units::Key,
    world::{KEYS, World},
};

#[derive(Clone)]
pub enum Profiles {
    Old(CoherentCache<Key, Old>),
    New(CoherentCache<Key, New>),
}

impl Profiles {
    /// Every other instance is of the newer release.
    pub async fn start(world: &Arc<World>, link: &Link) -> Result<Self, Error> {
        Ok(match link.id % 2 {
            0 => Self::Old(build(world, link).await?),
            _ => Self::New(build(world, link).await?),
        })
    }

    pub async fn operate(&self, world: &World) {
        match self {
            Self::Old(cache) => operate(world, cache).await,
            Self::New(cache) => operate(world, cache).await,
        }
    }
}

async fn build<P: Profile>(
    world: &Arc<World>,
    link: &Link,
) -> Result<CoherentCache<Key, P>, Error> {
    let source = Arc::clone(world);
    CoherentCache::builder("profile")
        .store(Arc::new(JsonLink::new(world, link)))
        .bus(Arc::new(link.clone()))
        .source(move |key| std::future::ready(io::Result::Ok(Some(P::of(source.latest(key))))))
        .clock(world.clock)
        .seed(world.roll(0..=u64::MAX))
        .build()
        .await
}

async fn operate<P: Profile>(world: &World, cache: &CoherentCache<Key, P>) {
    let key = world.pick(KEYS);
    match world.pick(6) {
        0 => drop(cache.evict(&key).await),
        1 => drop(cache.set(&key, P::of(world.latest(key))).await),
        _ => match cache.get(&key).await {
            Ok(Some(got)) => {
                let source = format!("{:?}", P::of(got.version()));
                world
                    .state()
                    .history
                    .profiles
                    .push(ProfileRead { got: format!("{got:?}"), source });
            }
            other => world.state().history.failures.push(format!("a profile that is {other:?}")),
        },
    }
}
